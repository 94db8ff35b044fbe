"""NVIDIA's load tool, unmodified. It reads each model's metadata, config and statistics."""

import re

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


def measure(daemon, model, options=""):
    """Returns the successes that the tool reports from the server's statistics."""
    # With --request-count, the tool waits for ever if replies come before it starts to count.
    windows = "--measurement-interval 300 --stability-percentage 100000"
    command = f"-m {model} -u {daemon.address} {windows} {options}"
    printed = daemon.run(PROGRAM, *command.split(), timeout=60)
    return int(re.search(r"Successful request count: (\d+)", printed)[1])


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
    reported = measure(daemon, model, f"--concurrency-range 2 {MODELS[model]} {transport}")
    after = statistics()
    assert 0 < reported <= after["success"]["count"] - before["success"]["count"]
    assert after["fail"] == before["fail"]


def test_a_stored_program_is_a_model_like_any_other(daemon):
    definition = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [4, 8]}],
        "steps": [{"op": "relu", "inputs": {"x": "x"}}, {"op": "softmax", "inputs": {"x": "y"}}],
    }
    daemon.call("PUT", "/v2/models/stored", definition)
    reported = measure(daemon, "stored")
    statistics = daemon.call("GET", "/v2/models/stored/stats")["model_stats"][0]
    assert 0 < reported <= statistics["inference_count"]
