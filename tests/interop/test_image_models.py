"""Real image models, and two small policies, beside ONNX Runtime."""

import pytest
from real_model_checks import check_model, exporting, files_of

FILES = files_of(
    "discrete_policy", "gaussian_policy", "resnet18", "mobilenetv2", "resnet50", "dinov2", "vit"
)


@pytest.fixture(scope="module", autouse=True)
def exports():
    with exporting(FILES):
        yield


@pytest.mark.parametrize(("name", "exporter"), FILES)
def test_it_matches_onnx_runtime(daemon, name, exporter):
    check_model(daemon, name, exporter)
