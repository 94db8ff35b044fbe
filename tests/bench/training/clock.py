import time
from collections.abc import Callable
from statistics import median

import torch

ROUNDS = 5


def seconds_each(seconds: float, *works: Callable[[], object]) -> list[float]:
    """Each work's time for a call, the GPU's part included: the median of rounds taken in turn."""
    rounds = [[one_round(work, seconds / ROUNDS) for work in works] for _ in range(ROUNDS + 1)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def one_round(work: Callable[[], object], seconds: float) -> float:
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        work()
        calls += 1
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls
