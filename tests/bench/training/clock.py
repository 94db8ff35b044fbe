import time
from collections.abc import Callable
from statistics import median

import torch

ROUNDS = 5


def seconds_each(seconds: float, *works: Callable[[], object]) -> list[float]:
    """Each work's time for a call, the GPU's part included: the median of rounds taken in turn."""
    rounds = [[one_round(work, seconds / ROUNDS) for work in works] for _ in range(ROUNDS + 1)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def seconds_after(seconds: float, *pairs: tuple[Callable[[], object], ...]) -> list[float]:
    """Of each (preparation, work), the median time of the work alone, from an idle device on."""
    times: list[list[float]] = [[] for _ in pairs]
    end = time.perf_counter() + seconds * len(pairs)
    while len(times[0]) <= ROUNDS or time.perf_counter() < end:
        for (prepare, work), taken in zip(pairs, times, strict=True):
            prepare()
            wait_for_device()
            start = time.perf_counter()
            work()
            wait_for_device()
            taken.append(time.perf_counter() - start)
    return [median(taken[1:]) for taken in times]


def device_seconds_after(seconds: float, *pairs: tuple[Callable[[], object], ...]) -> list[float]:
    """As seconds_after(), by the GPU's clock, and with no wait between preparation and work."""
    times: list[list[float]] = [[] for _ in pairs]
    before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    end = time.perf_counter() + seconds * len(pairs)
    while len(times[0]) <= ROUNDS or time.perf_counter() < end:
        for (prepare, work), taken in zip(pairs, times, strict=True):
            prepare()
            before.record()
            work()
            after.record()
            wait_for_device()
            taken.append(before.elapsed_time(after) / 1e3)
    return [median(taken[1:]) for taken in times]


def wait_for_device() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def one_round(work: Callable[[], object], seconds: float) -> float:
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        work()
        calls += 1
    wait_for_device()
    return (time.perf_counter() - start) / calls
