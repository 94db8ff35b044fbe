"""A checkpoint of 1 GiB, in $TMPDIR. Reads start with the files out of the page cache."""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from harness import Daemon
from table import compared, milliseconds

import tensord

TENSORS = 16
TENSOR_BYTES = 64 << 20
ROUNDS = 3


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def forget(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_plainly(path, data):
    with path.open("wb", buffering=0) as file:
        for _ in range(TENSORS):
            file.write(data)
        os.fsync(file.fileno())


def read_plainly(path):
    with path.open("rb", buffering=0) as file:
        file.readinto(np.empty(TENSORS * TENSOR_BYTES, "u1"))


def one_round(device, data, folder):
    options = "--device", device, "--state-dir", folder / "state", "--durability", "deferred"
    with Daemon(*options) as daemon, tensord.connect(daemon.url) as td:
        for index in range(TENSORS):
            td.put(str(index), data)
        writes = timed(td.checkpoint), timed(write_plainly, folder / "plain", data)
        empty_start = daemon.start_seconds
    forget(folder)
    with Daemon(*options) as daemon:
        return *writes, daemon.start_seconds - empty_start, timed(read_plainly, folder / "plain")


def checkpoint_and_restore(_, options):
    data = np.random.default_rng(0).integers(0, 256, TENSOR_BYTES, "u1")
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append(one_round(options.device, data, Path(folder)))
    save, write, restore, read = map(median, zip(*rounds, strict=True))
    yield compared("checkpoint 1 GiB", save, "write and fsync", write, 0.67, milliseconds)
    yield compared("restore it, beyond an empty start", restore, "read", read, 0.67, milliseconds)
