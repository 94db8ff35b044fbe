"""The one way that everything is timed."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

BATCHES = 3
BATCH_SECONDS = 0.012  # long enough that the first launch and the last wait do not count

# Makes that many calls back to back, and waits until the device has done them.
Batch = Callable[[int], object]


@dataclass
class Clock:
    """On a busy machine, work on one CPU thread is better timed by the processor time it takes."""

    read: Callable[[], float] = time.perf_counter


clock = Clock()


def synchronize(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize(device)


def torch_batch(call: Callable[[], object], device: str) -> Batch:
    def batch(calls: int) -> None:
        for _ in range(calls):
            call()
        synchronize(device)

    return batch


def seconds_per_call(batch: Batch) -> float:
    """The median of a few batches, after a call to warm up and one to size them."""

    def timed(calls: int) -> float:
        start = clock.read()
        batch(calls)
        return (clock.read() - start) / calls

    batch(1)
    estimate = timed(1)
    calls = math.ceil(BATCH_SECONDS / estimate)
    return statistics.median(timed(calls) for _ in range(BATCHES))
