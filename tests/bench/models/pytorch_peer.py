"""A model in PyTorch on the GPU, in FP16, in each of the ways that people run it.

Compiling takes many seconds, so each case has a process, and they all compile at once.
"""

import os
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from statistics import median

import real_models
import torch

Work = Callable[[], object]


def in_a_graph(work: Work) -> Work:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def on_device(array: object) -> torch.Tensor:
    tensor = torch.as_tensor(array).cuda()
    if not tensor.is_floating_point():
        return tensor
    return tensor.half().contiguous(memory_format=torch.channels_last)


@cache
def variants(name: str, batch: int, length: int) -> dict[str, Work]:
    warnings.simplefilter("ignore")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    module = real_models.module(name, pretrained=False).cuda().half()
    module = module.to(memory_format=torch.channels_last)
    inputs = [on_device(each) for each in real_models.feeds(name, batch, length, True).values()]
    eager = partial(module, *inputs)
    compiled = partial(torch.compile(module, dynamic=False), *inputs)
    # The graphs read what `compiled` keeps alive.
    return {
        "eager": eager,
        "compiled": compiled,
        "a CUDA graph": in_a_graph(eager),
        "compiled, in a CUDA graph": in_a_graph(compiled),
    }


def prepare(name: str, batch: int, length: int) -> None:
    variants(name, batch, length)


def device_seconds(work: Work, in_a_row: int, seconds: float) -> float:
    before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        before.record()
        for _ in range(in_a_row):
            work()
        after.record()
        after.synchronize()
        times.append(before.elapsed_time(after) / 1e3 / in_a_row)
    return median(times)


def fastest(name: str, batch: int, length: int, seconds: float) -> tuple[float, str]:
    """Calls in a row hide their launches, and single ones let the card cool. It gets the better."""
    works = variants(name, batch, length)
    return min(
        (device_seconds(work, in_a_row, seconds / len(works)), label)
        for label, work in works.items()
        for in_a_row in (1, 8)
    )
