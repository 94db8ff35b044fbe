import re
import sys

import pytest
from harness import PROGRAM, ROOT

pytest.importorskip("kubernetes_validate")

import kserve
import kubernetes.client
import kubernetes_validate
import yaml

DEPLOY = ROOT / "deploy"


def documents(name):
    return list(yaml.safe_load_all((DEPLOY / name).read_text()))


def test_the_kubernetes_manifests_fit_their_schemas():
    for document in documents("kubernetes/tensord.yaml"):
        assert kubernetes_validate.validate(document, "1.33", strict=True)


def check(value, kind):
    """Against the models that KServe and Kubernetes generate from their schemas."""
    if item := re.fullmatch(r"[lL]ist\[(.*)\]", kind):
        for each in value:
            check(each, item[1])
    elif model := getattr(kserve.models, kind, None) or getattr(kubernetes.client, kind, None):
        attributes = {key: name for name, key in model.attribute_map.items()}
        for key, each in value.items():
            check(each, model.openapi_types[attributes[key]])
    elif kind != "object":
        assert kind.lower().startswith(type(value).__name__)


def test_the_serving_runtime_fits_kserves_schema():
    runtime, service = documents("kubernetes/kserve.yaml")
    check(runtime, "V1alpha1ServingRuntime")
    check(service, "V1beta1InferenceService")
    assert (
        service["spec"]["predictor"]["model"]["protocolVersion"]
        in runtime["spec"]["protocolVersions"]
    )
    with pytest.raises(KeyError):
        check({"spec": {"containers": [{"imagee": "x"}]}}, "V1alpha1ServingRuntime")


def test_the_compose_file_fits_its_schema(daemon):
    checker = sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"
    assert "ok" in daemon.run(*checker, DEPLOY / "container/compose.yaml")
    worker = documents("container/compose.yaml")[0]["services"]["worker"]
    assert "4.41666" in daemon.run(*worker["entrypoint"])


def test_the_manifests_use_options_that_exist(daemon):
    used = {
        option
        for path in DEPLOY.glob("*/*.yaml")
        for option in re.findall(r"--[a-z][a-z-]+", path.read_text())
    }
    assert "--tenants" in used
    assert used <= set(daemon.run(PROGRAM, "--help").split())


def test_a_manifest_that_reserves_a_gpu_demands_it():
    for path in DEPLOY.glob("*/*.yaml"):
        assert re.search(r"--device(=|, )cuda", path.read_text()), path
