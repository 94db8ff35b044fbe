"""More threads than OpenBLAS has buffers for."""

from harness import Daemon


def test_a_product_of_more_tiles_than_openblas_allows_callers():
    steps = [
        {"op": "linear", "inputs": {"x": "x", "weight": "x"}},
        {"op": "mean", "inputs": {"x": "y"}},
    ]
    with Daemon("--threads", "192") as daemon:
        daemon.call("PUT", "/v2/tensors/x?shape=8192,512&fill=1")
        reply = daemon.call("POST", "/v2/run", {"steps": steps, "parameters": {"repeat": 2}})
    assert reply["outputs"][0]["data"] == [512]
    # It warns when it runs out, and only sometimes crashes.
    assert "OpenBLAS" not in daemon.last_log
