"""Real language models beside ONNX Runtime."""

import pytest
from real_model_checks import TAKES_ALL, check_model, exporting, files_of
from real_models import PRETRAINED

FILES = [*files_of("minilm", "distilbert", "distilgpt2", "bert"), ("minilm", "opset23")]
if PRETRAINED:
    FILES.append(("minilm", "hub"))
if TAKES_ALL:
    FILES.append(("distilgpt2", "opset23"))


@pytest.fixture(scope="module", autouse=True)
def exports():
    with exporting(FILES):
        yield


@pytest.mark.parametrize(("name", "exporter"), FILES)
def test_it_matches_onnx_runtime(daemon, name, exporter):
    check_model(daemon, name, exporter)
