"""A stored network, called with one row at a time, with batching and without."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import probes
from harness import Daemon, RefusedError
from table import Line, microseconds

CLIENTS = 256
ROW = {"inputs": {"x": np.linspace(-1, 1, 16).round(3).reshape(1, -1).tolist()}}
ALONE, BATCHED = (f"/v2/models/{name}/infer" for name in ("alone", "batched"))


def store_networks(daemon: Daemon, width: int) -> None:
    """The models `alone` and `batched`. A baseline that cannot batch gets the first twice."""
    random = np.random.default_rng(0)
    steps: list[dict] = []
    expected = np.array(ROW["inputs"]["x"])
    for i, (inputs, outputs) in enumerate(pairwise([16, width, width, width, width, 4])):
        weight = random.standard_normal((outputs, inputs), np.float32) * (2 / inputs) ** 0.5
        bias = random.standard_normal(outputs, np.float32)
        for name, array in (f"w{i}", weight), (f"b{i}", bias):
            query = f"format=raw&datatype=FP32&shape={','.join(map(str, array.shape))}"
            daemon.send("PUT", f"/v2/tensors/{name}?{query}", array.tobytes())
        if i > 0:
            steps.append({"op": "relu", "inputs": {"x": "y"}})
            expected = np.maximum(expected, 0)
        ports = {"x": "y" if i else "x", "weight": f"w{i}", "bias": f"b{i}"}
        steps.append({"op": "linear", "inputs": ports})
        expected = expected @ weight.T + bias
    definition = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 16]}], "steps": steps}
    daemon.call("PUT", "/v2/models/alone", definition)
    try:
        daemon.call("PUT", "/v2/models/batched", {**definition, "dynamic_batching": {}})
    except RefusedError as error:
        if "unknown key" not in str(error):
            raise
        daemon.call("PUT", "/v2/models/batched", definition)
    for path in ALONE, BATCHED:
        got = daemon.call("POST", path, ROW)["outputs"][0]["data"]
        np.testing.assert_allclose(got, expected[0], atol=1e-3)


def rows_and_runs(daemon: Daemon) -> np.ndarray:
    (model,) = daemon.call("GET", "/v2/models/batched/stats")["model_stats"]
    return np.array([model["inference_count"], model["execution_count"]])


def batching(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    width = 2048 // options.shrink
    store_networks(daemon, width)
    for path in ALONE, BATCHED:
        probes.calls(daemon, CLIENTS, options.seconds / 4, path, ROW)
    alone = probes.calls(daemon, CLIENTS, options.seconds, ALONE, ROW)
    before = rows_and_runs(daemon)
    batched = probes.calls(daemon, CLIENTS, options.seconds, BATCHED, ROW)
    rows, runs = rows_and_runs(daemon) - before
    on_cpu = options.device == "cpu"
    yield Line(
        f"a {width}-wide network, one row from each of {CLIENTS} clients, batched",
        f"{batched['rate']:,.0f} a second",
        f"unbatched: {alone['rate']:,.0f}",
        cost=1 / batched["rate"],
    ).times(batched["rate"] / alone["rate"], None if on_cpu else 4)
    line = Line(
        f"its p99, with {rows / runs:.0f} rows in a batch",
        microseconds(batched["p99"]),
        f"unbatched: {microseconds(alone['p99'])}",
        cost=batched["p99"],
    )
    yield line if on_cpu else line.at_most(batched["p99"], 5e-3, microseconds)


def lone_client(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    width = 2048 // options.shrink
    store_networks(daemon, width)
    off, on = (
        probes.calls(daemon, 1, options.seconds / 2, path, ROW)["median"]
        for path in (ALONE, BATCHED)
    )
    yield Line(f"one client of the {width}-wide network, batching off", microseconds(off), cost=off)
    yield Line(
        "the same, batching on", microseconds(on), f"off: {microseconds(off)}", cost=on
    ).times(off / on, 0.95)


ROWS = {row.__name__: row for row in (batching, lone_client)}
