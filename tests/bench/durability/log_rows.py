"""What a synced change costs, beside a deferred one and beside the disk, in $TMPDIR."""

import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

import probes
from harness import Daemon
from table import Line, compared, gigabytes, microseconds, milliseconds

CLIENTS = 32
ROUNDS = 5
RECORD_BYTES = 300
PIECE = 64 << 20
SMALL = 256


@contextmanager
def both_daemons(device: str) -> Iterator[tuple[Daemon, Daemon, Path]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        synced, deferred = (
            stack.enter_context(
                Daemon("--device", device, "--state-dir", folder / kind, "--durability", kind)
            )
            for kind in ("sync", "deferred")
        )
        yield synced, deferred, folder


def medians(*works):
    """Of rounds taken in turn, since a disk's speed drifts."""
    return map(median, zip(*([work() for work in works] for _ in range(ROUNDS)), strict=True))


def append_and_sync(path: Path, seconds: float) -> float:
    times = []
    with path.open("ab", buffering=0) as file:
        while sum(times) < seconds or not times:
            start = time.perf_counter()
            file.write(bytes(RECORD_BYTES))
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - start)
    return median(times)


def small_steps(_, options):
    path, step = "/v2/optimizers/o#/step", {"inputs": {"w#": "g#"}}
    seconds = options.seconds / ROUNDS
    with both_daemons(options.device) as (synced, deferred, folder):
        for daemon in synced, deferred:
            for i in range(CLIENTS):
                daemon.call("PUT", f"/v2/tensors/w{i}?shape={SMALL}&fill=1")
                daemon.call("PUT", f"/v2/tensors/g{i}?shape={SMALL}&fill=0.5")
                daemon.call("PUT", f"/v2/optimizers/o{i}", {"params": [f"w{i}"]})

        def figure(daemon, clients, name):
            return lambda: probes.calls(daemon, clients, seconds, path, step)[name]

        ours, without, disk, one, many, many_deferred = medians(
            figure(synced, 1, "median"),
            figure(deferred, 1, "median"),
            lambda: append_and_sync(folder / "plain", seconds),
            figure(synced, 1, "rate"),
            figure(synced, CLIENTS, "rate"),
            figure(deferred, CLIENTS, "rate"),
        )
    floor = f"deferred {microseconds(without)}, and an append with fdatasync {microseconds(disk)}"
    yield Line(f"a synced Adam step on {SMALL} parameters", microseconds(ours), floor).times(
        (without + disk) / ours, 0.8
    )
    work, rate = f"that step from {CLIENTS} clients", f"{many:,.0f} a second"
    lines = [
        Line(work, rate, f"one client {one:,.0f}").times(many / one, 5),
        Line("the same", rate, f"deferred {many_deferred:,.0f}").times(many / many_deferred, 0.8),
    ]
    # Either is enough.
    for line in lines:
        yield replace(line, missed=all(each.missed for each in lines))


def long_repeat(_, options):
    steps = [
        {"op": "mse_loss", "inputs": {"y_pred": "w", "y_true": "target"}},
        {"op": "minimize", "inputs": {"loss": "loss"}, "parameters": {"optimizer": "o"}},
    ]

    def seconds_each(daemon, runs):
        body = {"steps": steps, "parameters": {"repeat": runs}}
        return probes.median_seconds(lambda: daemon.call("POST", "/v2/run", body), 1) / runs

    with both_daemons(options.device) as (synced, deferred, _):
        for daemon in synced, deferred:
            daemon.call("PUT", "/v2/tensors/w?shape=16384&fill=1")
            daemon.call("PUT", "/v2/tensors/target?shape=16384&fill=-1000")
            daemon.call("PUT", "/v2/optimizers/o", {"params": ["w"]})
            runs = round(options.seconds / 2 / seconds_each(daemon, 2000))
        ours, theirs = medians(
            lambda: seconds_each(synced, runs), lambda: seconds_each(deferred, runs)
        )
    work = f"a run of a `repeat` of {runs:,} small training steps"
    yield compared(work, ours, "deferred", theirs, 0.95, lambda s: f"{s * 1e6:.1f} µs")


def write_rate(path: Path, size: int) -> float:
    piece = os.urandom(PIECE)
    start = time.perf_counter()
    with path.open("wb", buffering=0) as file:
        for _ in range(size // PIECE):
            file.write(piece)
        os.fsync(file.fileno())
    seconds = time.perf_counter() - start
    path.unlink()
    return size / seconds


def large_upload(_, options):
    size = 1 << 30

    def upload_rate(daemon):
        rate = size / probes.run_program("transfers", probes.port_of(daemon), "up", size, 1, 1)[0]
        if daemon:
            daemon.call("DELETE", "/v2/tensors/bulk")
            daemon.call("POST", "/v2/checkpoint")
        return rate

    with both_daemons(options.device) as (synced, deferred, folder):
        ours, without, socket, disk = medians(
            lambda: upload_rate(synced),
            lambda: upload_rate(deferred),
            lambda: upload_rate(probes.PLAIN_SOCKET),
            lambda: write_rate(folder / "plain", size),
        )
    floors = f"plain socket {gigabytes(socket)}, write and fsync {gigabytes(disk)}"
    yield Line(
        "a synced upload of 1 GiB", gigabytes(ours), f"{floors}; deferred {gigabytes(without)}"
    ).times(ours / min(socket, disk), 0.8)


def recovery(_, options):
    step = {"inputs": {"w": "g"}}
    with tempfile.TemporaryDirectory() as folder:
        arguments = "--device", options.device, "--state-dir", folder
        with Daemon(*arguments) as daemon:
            for name in "wg":
                daemon.call("PUT", f"/v2/tensors/{name}?shape={SMALL}&fill=1")
            daemon.call("PUT", "/v2/optimizers/o", {"params": ["w"]})
            start = time.perf_counter()
            probes.calls(daemon, 1, options.seconds, "/v2/optimizers/o/step", step)
            taken = time.perf_counter() - start
            steps = daemon.call("GET", "/v2/optimizers/o")["step"]
            daemon.kill()
        with Daemon(*arguments) as daemon:
            replayed = float(re.search(r"restored .* in (\S+) s", daemon.log())[1])
    work = f"replay {steps:,} of those steps after a crash"
    yield compared(work, replayed, "taking them", taken, 1, milliseconds)
