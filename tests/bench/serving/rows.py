"""The rows. Each gets a fresh daemon, and yields one or more lines of the table."""

import json
import math
import tempfile
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import probes
import pytorch
from harness import Daemon
from probes import PLAIN_SOCKET
from small_loss import HINGE, RESIDENT, SMALL, check_loss, prepare_hinge, upload
from table import Line, gigabytes, mebibytes, microseconds, milliseconds

MIB = 1 << 20
STRIPES = 8

Lines = Iterator[Line]


def rival(options: Namespace, measure: Callable[..., float], *arguments: object) -> float:
    """Beside another commit the table does not show these, which are slow to start."""
    return math.nan if options.take_turns else measure(*arguments)


def latency(daemon: Daemon, options: Namespace) -> Lines:
    prepare_hinge(daemon)
    ours, plain = (
        probes.calls(peer, 1, options.seconds, HINGE, RESIDENT) for peer in (daemon, PLAIN_SOCKET)
    )
    for figure, target in ("median", 65e-6), ("p99", 150e-6):
        yield Line(
            f"squared hinge on {SMALL:,} resident elements, one connection, {figure}",
            microseconds(ours[figure]),
            f"plain socket {microseconds(plain[figure])}",
        ).at_most(ours[figure], target, microseconds)


def clients(daemon: Daemon, options: Namespace) -> Lines:
    prepare_hinge(daemon)
    count, seconds = options.clients, options.seconds
    ours = probes.calls(daemon, count, seconds, HINGE, RESIDENT)["rate"]
    theirs = rival(options, pytorch.total_loss_rate, options.device, count, SMALL, seconds)
    yield Line(
        f"that loss from {count} clients",
        f"{ours:,.0f} a second",
        f"{count} PyTorch processes {theirs:,.0f}",
        cost=1 / ours,
    ).times(ours / theirs, 15)


@contextmanager
def repeating(*actions: Callable[[], object]) -> Iterator[list[int]]:
    """Repeats each action in a thread of its own. The list counts the repeats."""
    done = threading.Event()
    counts = [0] * len(actions)

    def repeat(index: int) -> None:
        while not done.is_set():
            actions[index]()
            counts[index] += 1

    with ThreadPoolExecutor(len(actions)) as pool:
        results = pool.map(repeat, range(len(actions)))
        try:
            yield counts
        finally:
            done.set()
        list(results)


def interference(daemon: Daemon, options: Namespace) -> Lines:
    prepare_hinge(daemon)
    size, parameters = 1024 * MIB // options.shrink, (1 << 26) // options.shrink
    daemon.call("PUT", f"/v2/tensors/w?shape={parameters}&fill=1")
    daemon.call("PUT", f"/v2/tensors/g?shape={parameters}&fill=0.5")
    daemon.call("PUT", "/v2/optimizers/adam", {"params": ["w"]})
    alone = probes.calls(daemon, 1, options.seconds / 2, HINGE, RESIDENT)["p99"]
    step = partial(daemon.call, "POST", "/v2/optimizers/adam/step", {"inputs": {"w": "g"}})
    with repeating(partial(upload, daemon, "bulk", bytes(size)), step) as counts:
        busy = probes.calls(daemon, 1, options.seconds, HINGE, RESIDENT)["p99"]
    yield Line(
        f"that loss's p99 during {counts[0]} uploads of {mebibytes(size)} "
        f"and {counts[1]:,} Adam steps on {parameters:,} parameters",
        microseconds(busy),
        f"alone {microseconds(alone)}",
    ).at_most(busy, 2e-3, microseconds)


def transfers(daemon: Daemon, options: Namespace) -> Lines:
    size = 256 * MIB // options.shrink
    for direction in "up", "down":
        work = f"{mebibytes(size)} {direction}"
        # Its floor is then the disk, beside which the benchmark `durability` times it.
        is_synced = direction == "up" and options.durability == "sync"
        plain = probes.transfer_rate(PLAIN_SOCKET, direction, size, 1)
        one = probes.transfer_rate(daemon, direction, size, 1)
        yield Line(
            f"{work}, one connection",
            gigabytes(one),
            f"plain socket {gigabytes(plain)}",
            cost=1 / one,
        ).times(one / plain, None if is_synced else 0.85)
        striped = probes.transfer_rate(daemon, direction, size, STRIPES)
        yield Line(
            f"{work}, {STRIPES} stripes",
            gigabytes(striped),
            f"one connection {gigabytes(one)}",
            cost=1 / striped,
        ).times(striped / one, None if is_synced else 4)


def shared_memory(daemon: Daemon, options: Namespace) -> Lines:
    size = 256 * MIB // options.shrink
    place = {"shared_memory_region": "input", "shared_memory_byte_size": size}
    y_pred = {"datatype": "FP32", "shape": [size // 4], "parameters": place}
    request = {"inputs": {"y_pred": y_pred, "y_true": "y_true"}}
    daemon.call("PUT", f"/v2/tensors/y_true?shape={size // 4}&fill=1")
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as region:
        np.full(size // 4, 0.5, np.float32).tofile(region.name)
        registration = {"key": f"/{Path(region.name).name}", "offset": 0, "byte_size": size}
        daemon.call("POST", "/v2/systemsharedmemory/region/input/register", registration)
        check_loss(daemon, request, 0.25)
        ours = size / probes.calls(daemon, 1, options.seconds / 2, HINGE, request)["median"]
    copy = size / rival(options, pytorch.copy_seconds, options.device, size)
    yield Line(
        f"a loss on {mebibytes(size)} of system shared memory",
        gigabytes(ours),
        f"{'memcpy' if options.device == 'cpu' else 'pinned cudaMemcpy'} {gigabytes(copy)}",
        cost=1 / ours,
    ).times(ours / copy, 0.85)


def json_numbers(daemon: Daemon, options: Namespace) -> Lines:
    values = np.random.default_rng(0).standard_normal(4_000_000 // options.shrink, np.float32)
    body = f"[{','.join(values.astype(str).tolist())}]".encode()
    daemon.call("PUT", "/v2/tensors/numbers", [0])
    requests = {
        "in": partial(daemon.send, "PUT", "/v2/tensors/numbers", body),
        "out": partial(daemon.send, "GET", "/v2/tensors/numbers"),
    }
    growth = max(probes.memory_growth(daemon, request) for request in requests.values())
    if not np.array_equal(np.float32(json.loads(requests["out"]())["data"]), values):
        raise RuntimeError("the numbers came back changed")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(body)
        jansson = probes.run_program("jansson_alone", file.name)
    for direction, request in requests.items():
        ours = probes.median_seconds(request, 5)
        yield Line(
            f"{len(values):,} numbers as JSON, {direction}",
            milliseconds(ours),
            f"jansson alone {milliseconds(jansson[direction])}",
            cost=ours,
        ).times(jansson[direction] / ours, 8)
    yield Line(
        "host memory's peak growth in either",
        mebibytes(growth),
        f"body {mebibytes(len(body))}, tensor {mebibytes(values.nbytes)}",
    ).at_most(growth, len(body) + 2 * values.nbytes, mebibytes)


def memory(daemon: Daemon, options: Namespace) -> Lines:
    size = 4096 * MIB // options.shrink
    growth = probes.memory_growth(daemon, partial(upload, daemon, "bulk", bytes(size)))
    work = f"host memory's peak growth in an upload of {mebibytes(size)}"
    if options.device == "cpu":
        work, growth = f"{work}, less the tensor", max(0, growth - size)
    yield Line(work, mebibytes(growth)).at_most(growth, 256 * MIB, mebibytes).no_less_than(4 * MIB)


def start(daemon: Daemon, options: Namespace) -> Lines:
    seconds = daemon.start_seconds
    yield Line("start to ready", milliseconds(seconds)).at_most(seconds, 1.5, milliseconds)
    prepare_hinge(daemon)
    before = probes.cpu_seconds(daemon)
    time.sleep(options.seconds)
    share = (probes.cpu_seconds(daemon) - before) / options.seconds
    idle = Line("idle CPU, of one core", f"{share:.2%}")
    yield idle.at_most(share, 0.01, "{:.0%}".format).no_less_than(0.002)


ROWS = {
    row.__name__: row
    for row in (
        latency,
        clients,
        interference,
        transfers,
        shared_memory,
        json_numbers,
        memory,
        start,
    )
}
