import re
import sys

import linear_onnx
import pytest
from harness import PROGRAM, ROOT, Daemon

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


def test_the_inference_service_serves_its_repository(tmp_path):
    runtime, service = documents("kubernetes/kserve.yaml")
    container, model = runtime["spec"]["containers"][0], service["spec"]["predictor"]["model"]
    variables = [f"{each['name']}={each['value']}" for each in container["env"] + model["env"]]
    variables = [each.replace("/mnt/models", str(tmp_path)) for each in variables]
    options = [each for each in container["args"] if not re.search("listen|device", each)]
    linear_onnx.save(tmp_path / "scorer/1/model.onnx")
    with Daemon(*options, program=["env", *variables, PROGRAM]) as daemon:
        request = {"inputs": {"x": linear_onnx.X.tolist()}}
        reply = daemon.call("POST", "/v2/models/scorer/infer", request)
    assert reply["outputs"][0]["data"] == linear_onnx.expected().ravel().tolist()


def test_a_manifest_asks_for_the_memory_that_its_daemon_can_take(daemon):
    """By the sum in docs/deploying.md, in MiB."""
    connections = re.search(r"--max-connections.*\n.*default: (\d+)", daemon.run(PROGRAM, "--help"))
    for path in DEPLOY.glob("*/*.yaml"):
        limit = 1024 * int(re.search(r"--host-memory-limit=(\d+)G", path.read_text())[1])
        (asked,) = set(re.findall(r"memory: (\d+)G", path.read_text()))
        assert 1024 * int(asked) >= 1.25 * limit + 100 + 2 * int(connections[1]) + 3072, path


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
