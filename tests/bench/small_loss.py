"""The small call that many rows time: a loss on resident tensors."""

import math

import numpy as np
from harness import Server

SMALL = 65536
HINGE = "/v2/models/squared_hinge_loss/infer"
RESIDENT = {"inputs": {"y_pred": "y_pred", "y_true": "y_true"}}


def check_loss(daemon: Server, request: dict, expected: float) -> None:
    loss = daemon.call("POST", HINGE, request)["outputs"][0]["data"][0]
    if not math.isclose(loss, expected, rel_tol=1e-5):
        raise RuntimeError(f"the loss is {loss}, not {expected}")


def upload(daemon: Server, name: str, data: bytes) -> None:
    query = f"format=raw&datatype=FP32&shape={len(data) // 4}"
    daemon.send("PUT", f"/v2/tensors/{name}?{query}", data)


def prepare_hinge(daemon: Server) -> None:
    y_pred, scores = np.random.default_rng(0).standard_normal((2, SMALL), dtype=np.float32)
    upload(daemon, "y_pred", y_pred.tobytes())
    upload(daemon, "y_true", np.sign(scores).tobytes())
    check_loss(daemon, RESIDENT, np.mean(np.maximum(0, 1 - np.sign(scores) * y_pred) ** 2))
