"""Runs the C load generators, and reads what the kernel knows of the daemon's process."""

import ctypes
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from harness import Daemon, Server

PROGRAMS = Path(os.environ["BUILD"]) / "tests/bench"
PLAIN_SOCKET = None
TRANSFER_REPEATS = 7
LONGEST_LOAD = 300


def run_program(name: str, *arguments: object):
    command = [PROGRAMS / name, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{name} ended with {result.returncode}: {result.stderr}")
    return json.loads(result.stdout)


def port_of(daemon: Server | None) -> int:
    return daemon.port if daemon else 0


def call_arguments(
    daemon: Server | None, clients: int, seconds: float, path: str, body: object, threads: int = 0
) -> list[str]:
    token = [daemon.token] if daemon and daemon.token else []
    return [
        *map(str, (port_of(daemon), clients, threads or clients, round(seconds * 1000))),
        path,
        f"@{body}" if isinstance(body, Path) else json.dumps(body),
        *token,
    ]


def calls(
    daemon: Server | None, clients: int, seconds: float, path: str, body: object, threads: int = 0
) -> dict:
    """The `rate` of all clients together, and the `median`, `p99` and `longest` latency in seconds.

    A `body` that is a path has one on each line, and each call takes one at random. Each client has
    a thread, unless they share `threads`.
    """
    return run_program("calls", *call_arguments(daemon, clients, seconds, path, body, threads))


@contextmanager
def calling(daemon: Server, clients: int, path: str, body: object) -> Iterator[None]:
    """Keeps those clients calling, and then cuts them off."""
    command = [PROGRAMS / "calls", *call_arguments(daemon, clients, LONGEST_LOAD, path, body)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield
            if process.poll() is not None:
                raise RuntimeError(
                    f"calls ended with {process.returncode}: {process.stderr.read()}"
                )
        finally:
            process.kill()


def transfer_rate(daemon: Daemon | None, direction: str, size: int, stripes: int) -> float:
    arguments = port_of(daemon), direction, size, stripes, TRANSFER_REPEATS
    return size / median(run_program("transfers", *arguments))


def median_seconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return median(times)


def memory_growth(daemon: Daemon, action: Callable[[], object]) -> int:
    """How far the daemon's resident memory rose above its level at the start, at the most."""
    Path(f"/proc/{daemon.process.pid}/clear_refs").write_text("5")  # resets the peak
    before = daemon.memory()
    action()
    return daemon.memory("VmHWM") - before


def cpu_seconds(daemon: Daemon) -> float:
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(daemon.process.pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)
