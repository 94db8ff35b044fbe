"""Loads ONNX models into a daemon and calls them, by HTTP alone and with tensors of any type."""

import json
import urllib.error
import urllib.request

import ml_dtypes
import numpy as np
from harness import RefusedError

DTYPES = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}


def load(server, name, model, query=""):
    """The model is a ModelProto, or a file's bytes."""
    body = model if isinstance(model, bytes) else model.SerializeToString()
    server.send("PUT", f"/v2/models/{name}?format=onnx&{query}", body)


def delete(server, name):
    server.send("DELETE", f"/v2/models/{name}")


def infer(server, name, feeds):
    """Returns the outputs by name."""
    return _call(server, f"/v2/models/{name}/infer", feeds)


def run(server, steps, feeds):
    """The same for a program."""
    return _call(server, "/v2/run", feeds, steps=steps)


def _call(server, path, feeds, **fields):
    inputs = [
        {
            "name": key,
            "datatype": DATATYPES[array.dtype],
            "shape": array.shape,
            "parameters": {"binary_data_size": array.nbytes},
        }
        for key, array in feeds.items()
    ]
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}, **fields})
    request = urllib.request.Request(
        server.url + path,
        header.encode() + b"".join(array.tobytes() for array in feeds.values()),
        {"Inference-Header-Content-Length": len(header)},
    )
    try:
        with server._opener.open(request, timeout=120) as reply:
            body = reply.read()
            at = int(reply.headers.get("Inference-Header-Content-Length", len(body)))
    except urllib.error.HTTPError as error:
        with error:
            raise RefusedError(error.code, json.load(error)) from None
    outputs = {}
    for each in json.loads(body[:at])["outputs"]:
        size = each["parameters"]["binary_data_size"]
        array = np.frombuffer(body[at : at + size], DTYPES[each["datatype"]])
        outputs[each["name"]] = array.reshape(each["shape"])
        at += size
    return outputs
