"""The baselines that need PyTorch, each in processes of its own. As a program, one such process."""

import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median


def total_loss_rate(device: str, processes: int, elements: int, seconds: float) -> float:
    """Squared hinge losses a second, of processes that share the device and start together."""
    command = [sys.executable, __file__, "losses", device, str(elements), str(seconds)]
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

    for _ in range(100):
        loss()
    print("ready", flush=True)
    sys.stdin.read()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < float(seconds):
        loss()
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
    print({"losses": losses, "copies": copies}[sys.argv[1]](torch, *sys.argv[2:]), flush=True)
