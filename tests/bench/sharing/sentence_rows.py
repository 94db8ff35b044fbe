"""MiniLM, pooled on the device, for clients that each send one sentence at a time."""

import json
import math
import re
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import probes
import pytorch
import real_models
from harness import Daemon
from table import Line, microseconds

import tensord

CLIENTS = 64
LENGTHS = range(8, 65)
EMBED = "/v2/models/embed/infer"
# Plans are made, and then recorded, for each size of batch that the load brings.
MOST_WARM_UPS = 4


def store_models(daemon: Daemon, precision: str) -> None:
    with tensord.connect(daemon.address) as td:
        td.load("minilm", real_models.onnx_file("minilm", pretrained=False), precision=precision)
    definition = {**real_models.pooling("minilm", "minilm"), "dynamic_batching": {}}
    daemon.call("PUT", "/v2/models/embed", definition)
    found = daemon.call("GET", "/v2/models/embed/config")["parameters"]
    if found["batching"]["string_value"] != "unequal_lengths":
        raise RuntimeError(found)


def write_bodies(path: Path) -> None:
    """Tokens go as JSON, and the embedding comes back as bytes."""
    with path.open("w") as file:
        for length in LENGTHS:
            feeds = real_models.feeds("minilm", 1, length, seed=length)
            inputs = {name: array.tolist() for name, array in feeds.items()}
            print(
                json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}),
                file=file,
            )


def plans_made(daemon: Daemon) -> int:
    metrics = daemon.send("GET", "/metrics").decode()
    return int(re.search(r"^tensord_plans_made_total\S* (\d+)", metrics, re.MULTILINE)[1])


def counts(daemon: Daemon) -> np.ndarray:
    """Sentences, runs, and the seconds of the device and of the host."""
    (model,) = daemon.call("GET", "/v2/models/embed/stats")["model_stats"]
    device = sum(size["compute_infer"]["ns"] for size in model["batch_stats"]) / 1e9
    return np.array(
        [model["inference_count"], model["execution_count"], device, probes.cpu_seconds(daemon)]
    )


def warm_up(daemon: Daemon, seconds: float, bodies: Path) -> None:
    probes.calls(daemon, CLIENTS, seconds, EMBED, bodies)
    for _ in range(MOST_WARM_UPS):
        plans = plans_made(daemon)
        probes.calls(daemon, CLIENTS, seconds, EMBED, bodies)
        if plans_made(daemon) == plans:
            return


def sentences(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    on_cpu = options.device == "cpu"
    precision = "fp32" if on_cpu else "fp16"
    store_models(daemon, precision)
    with tempfile.TemporaryDirectory() as folder:
        bodies = Path(folder) / "bodies"
        write_bodies(bodies)
        warm_up(daemon, options.seconds / 2, bodies)
        before = counts(daemon)
        ours = probes.calls(daemon, CLIENTS, options.seconds, EMBED, bodies)
        calls, runs, device, host = counts(daemon) - before
    theirs = math.nan
    if options.clients > 0 and not options.take_turns:
        theirs = pytorch.total_sentence_rate(
            options.device, options.clients, LENGTHS, options.seconds
        )
    yield Line(
        f"MiniLM in {precision}, pooled; {CLIENTS} clients, {LENGTHS[0]} to {LENGTHS[-1]} tokens",
        f"{ours['rate']:,.0f} a second",
        f"{options.clients} eager PyTorch processes: {theirs:,.0f}",
        cost=1 / ours["rate"],
    ).times(ours["rate"] / theirs, None if on_cpu else 30)
    yield Line("its p99", microseconds(ours["p99"]), cost=ours["p99"])
    yield Line(
        f"a run, of {calls / runs:.0f} sentences and one of {plans_made(daemon)} plans",
        microseconds(device / runs),
        cost=device / runs,
    )
    yield Line(
        "the daemon's CPU time for a sentence", microseconds(host / calls), cost=host / calls
    )


ROWS = {"sentences": sentences}
