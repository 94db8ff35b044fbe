"""NVIDIA's load tool, unmodified. It reads each model's metadata, config and statistics."""

import pytest
from harness import DEVICE, find_program

PROGRAM = find_program("perf_analyzer")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="perf_analyzer is not installed")

# With JSON, the tool takes the first dimension for a batch and sends only one row.
MODELS = {
    "squared_hinge_loss": "--shape y_pred:1,1024 --shape y_true:1,1024",
    "soft_exponential": "--shape x:1,1024 --shape alpha:1",
}
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs TENSORD_TEST_DEVICE=cuda")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "transport",
    [
        "--input-tensor-format binary",
        "--input-tensor-format json --output-tensor-format json",
        "--async",
        "--shared-memory system",
        pytest.param("--shared-memory cuda", marks=needs_gpu),
    ],
)
def test_a_run_completes_with_the_servers_statistics(daemon, model, transport):
    def statistics():
        return daemon.call("GET", f"/v2/models/{model}/stats")["model_stats"][0]["inference_stats"]

    before = statistics()
    options = f"-m {model} -u {daemon.address} --concurrency-range 2 --request-count 200"
    printed = daemon.run(PROGRAM, *f"{options} {MODELS[model]} {transport}".split(), timeout=60)
    assert "Request count: 200" in printed
    assert "Successful request count" in printed
    after = statistics()
    assert after["success"]["count"] == before["success"]["count"] + 200
    assert after["fail"] == before["fail"]


def test_a_stored_program_is_a_model_like_any_other(daemon):
    definition = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [4, 8]}],
        "steps": [{"op": "relu", "inputs": {"x": "x"}}, {"op": "softmax", "inputs": {"x": "y"}}],
    }
    daemon.call("PUT", "/v2/models/stored", definition)
    options = f"-m stored -u {daemon.address} --request-count 20"
    assert "throughput" in daemon.run(PROGRAM, *options.split())
    assert daemon.call("GET", "/v2/models/stored/stats")["model_stats"][0]["inference_count"] >= 20
