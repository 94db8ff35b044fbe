"""first_hour.py MODEL [DEVICE]: what a new user does, with only what pip has installed.

It loads MODEL, trains it under a loss of its own, and serves it to tensorctl. Then it prints the
libraries that the daemon has loaded.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import tensord

CHANNELS, SIDE, OUTPUTS = 8, 8, 64


def save_model(path):
    """A convolution and a product. Only this needs the onnx package."""
    import onnx.parser

    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        net (float[batch, {CHANNELS}, {SIDE}, {SIDE}] x) => (float[batch, {OUTPUTS}] y) {{
            features = Conv(x, filters)
            active = Relu(features)
            flat = Flatten(active)
            y = MatMul(flat, head)
        }}""")
    random = np.random.default_rng(0)
    for name, shape in ("filters", (32, CHANNELS, 3, 3)), ("head", (32 * (SIDE - 2) ** 2, OUTPUTS)):
        weight = 0.05 * random.standard_normal(shape, "f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path)
    return path


def by_numpy(td, x):
    patches = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    features = np.einsum("nchwij,ocij->nohw", patches, td.get("net/filters"), optimize=True)
    return np.maximum(features, 0).reshape(len(x), -1) @ td.get("net/head")


def train(td, model, x, target):
    """Returns the loss before and after."""
    p = td.program()
    error = p.model(model, x=td.put(x)) - td.put(target)
    loss = (p.sqrt(error * error + 1) - 1).mean()
    p.minimize(loss, td.adam(model.weights, lr=0.003))
    return p.run(), p.run(repeat=60)


def libraries_of_child():
    (child,) = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    lines = Path(f"/proc/{child}/maps").read_text().splitlines()
    return sorted({line.split()[-1] for line in lines if ".so" in line})


def main(path, device="cpu"):
    random = np.random.default_rng(1)
    x = random.standard_normal((256, CHANNELS, SIDE, SIDE), "f4")
    target = random.standard_normal((len(x), OUTPUTS), "f4")

    with tensord.serve(device=device) as td:
        model = td.load("net", path)
        untrained = by_numpy(td, x)
        np.testing.assert_allclose(model(x), untrained, atol=1e-4)

        before, after = train(td, model, x, target)
        np.testing.assert_allclose(before, np.mean(np.hypot(untrained - target, 1) - 1), rtol=1e-4)
        assert after < before / 4, (before, after)

        assert model.publish() == 2
        call = "tensorctl", "request", "POST", "/v2/models/net/infer", "-", "--url", td.url
        reply = subprocess.check_output(
            call, input=json.dumps({"inputs": {"x": x[:1].tolist()}}).encode()
        )
        served = json.loads(reply)["outputs"][0]["data"]
        np.testing.assert_allclose(served, by_numpy(td, x[:1])[0], atol=1e-4)
        print(*libraries_of_child(), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
