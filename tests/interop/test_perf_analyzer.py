"""NVIDIA's load tool, unmodified. It reads each model's metadata, config and statistics."""

import pytest
from harness import DEVICE, find_program
from measuring_gate import measuring_gate

PROGRAM = find_program("perf_analyzer")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="perf_analyzer is not installed")

# With JSON, the tool takes the first dimension for a batch and sends only one row.
MODELS = {
    "squared_hinge_loss": "--shape y_pred:1,1024 --shape y_true:1,1024",
    "soft_exponential": "--shape x:1,1024 --shape alpha:1",
}
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs TENSORD_TEST_DEVICE=cuda")


def send_requests(daemon, model, count, options=""):
    """Checks that the tool and the daemon count just that many, and returns what was printed."""

    def statistics():
        return daemon.call("GET", f"/v2/models/{model}/stats")["model_stats"][0]["inference_stats"]

    before = statistics()
    with measuring_gate(daemon) as gate:
        command = f"-m {model} -u {gate.address} --request-count {count} {options}"
        printed = daemon.run(PROGRAM, *command.split(), timeout=60)
    after = statistics()
    assert after["success"]["count"] == before["success"]["count"] + count
    assert after["fail"] == before["fail"]
    assert f"Request count: {count}\n" in printed
    assert f"Successful request count: {count}\n" in printed
    return printed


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
    send_requests(daemon, model, 200, f"--concurrency-range 2 {MODELS[model]} {transport}")


def test_a_stored_program_is_a_model_like_any_other(daemon):
    definition = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [4, 8]}],
        "steps": [{"op": "relu", "inputs": {"x": "x"}}, {"op": "softmax", "inputs": {"x": "y"}}],
    }
    daemon.call("PUT", "/v2/models/stored", definition)
    assert "throughput" in send_requests(daemon, "stored", 20)
    assert daemon.call("GET", "/v2/models/stored/stats")["model_stats"][0]["inference_count"] == 20


def test_it_reads_a_batched_programs_configuration(daemon):
    definition = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 8]}],
        "steps": [{"op": "softmax", "inputs": {"x": "x"}}],
        "dynamic_batching": {},
    }
    daemon.call("PUT", "/v2/models/batched", definition)
    assert "Inference count: 60\n" in send_requests(daemon, "batched", 20, "-b 3")


def test_it_drives_an_onnx_model(daemon):
    file = pytest.importorskip("linear_onnx").model().SerializeToString()
    daemon.send("PUT", "/v2/models/imported?format=onnx", file)
    printed = send_requests(daemon, "imported", 40, "-b 3 --concurrency-range 4")
    assert "Inference count: 120\n" in printed
