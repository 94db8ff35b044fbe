"""The baselines that need PyTorch, each in processes of its own. As a program, one such process."""

import random
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median


def total_loss_rate(device: str, processes: int, elements: int, seconds: float) -> float:
    """Squared hinge losses a second."""
    return total_rate(processes, "losses", device, elements, seconds)


def total_sentence_rate(device: str, processes: int, lengths: range, seconds: float) -> float:
    """Sentences of those lengths that MiniLM embeds in a second, one at a time."""
    return total_rate(processes, "sentences", device, lengths.start, lengths.stop, seconds)


def total_rate(processes: int, *arguments: object) -> float:
    """Of processes that share the device and start together."""
    command = [sys.executable, __file__, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        workers = []
        for _ in range(processes):
            workers.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            stack.callback(workers[-1].kill)
        if any(worker.stdout.readline() != "ready\n" for worker in workers):
            raise RuntimeError("PyTorch did not start")
        for worker in workers:
            worker.stdin.close()
        return sum(float(worker.stdout.readline()) for worker in workers)


def copy_seconds(device: str, size: int) -> float:
    """A cudaMemcpy from pinned memory, or for the CPU a memcpy."""
    return float(subprocess.check_output([sys.executable, __file__, "copies", device, str(size)]))


def losses(torch, device: str, elements: str, seconds: str) -> float:
    y_pred = torch.randn(int(elements), device=device)
    y_true = torch.randn_like(y_pred).sign()

    def loss() -> float:
        return (1 - y_true * y_pred).clamp_min(0).square().mean().item()

    return rate_once_ready(loss, 100, seconds)


def sentences(torch, device: str, start: str, stop: str, seconds: str) -> float:
    import real_models

    datatype = torch.float32 if device == "cpu" else torch.float16
    module = real_models.module("minilm", pretrained=False).to(device, datatype)
    calls = [real_models.feeds("minilm", 1, length) for length in range(int(start), int(stop))]

    @torch.inference_mode()
    def embed(feeds: dict | None = None) -> object:
        arrays = (feeds or random.choice(calls)).values()
        ids, mask, types = (torch.from_numpy(each).to(device) for each in arrays)
        total = (module(ids, mask, types).float() * mask.unsqueeze(2)).sum(1)
        return (total / mask.sum(1, keepdim=True)).cpu()

    for each in calls:
        embed(each)
    return rate_once_ready(embed, 10, seconds)


def rate_once_ready(call: Callable[[], object], warm_ups: int, seconds: str) -> float:
    for _ in range(warm_ups):
        call()
    print("ready", flush=True)
    sys.stdin.read()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < float(seconds):
        call()
        calls += 1
    return calls / elapsed


def copies(torch, device: str, size: str) -> float:
    source = torch.ones(int(size), dtype=torch.uint8, pin_memory=device != "cpu")
    target = torch.empty_like(source, device=device)
    times = []
    for _ in range(21):
        start = time.perf_counter()
        target.copy_(source)  # returns once the copy is done
        times.append(time.perf_counter() - start)
    return median(times)


if __name__ == "__main__":
    import torch

    torch.set_num_threads(1)
    work = {each.__name__: each for each in (losses, sentences, copies)}[sys.argv[1]]
    print(work(torch, *sys.argv[2:]), flush=True)
