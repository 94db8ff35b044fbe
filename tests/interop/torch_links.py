"""tensord.torch's two links, for the fixture `link`, and what its tests share."""

import pytest
import torch
from harness import DEVICE
from simulated_gpu import SimulatedGpu

import tensord.torch


class Link:
    def __init__(self, shares_memory, simulation=None):
        self.shares_memory = shares_memory
        self.simulation = simulation

    def place(self, tensor):
        """A copy in memory of PyTorch's usual allocator."""
        return self.simulation.place(tensor) if self.simulation else tensor.to(DEVICE, copy=True)

    def empty_cache(self):
        if self.simulation:
            self.simulation.reallocate()
        elif DEVICE == "cuda":
            torch.cuda.empty_cache()


def link_of(kind, monkeypatch):
    if kind == "copying":
        monkeypatch.setattr(tensord.torch._cuda, "gpu_of", lambda device: None)
        yield Link(False)
    else:
        yield Link(True, SimulatedGpu(monkeypatch) if DEVICE == "cpu" else None)
    tensord.torch.optimizers._close_all()


def parameter(*values, dtype=torch.float32):
    return torch.nn.Parameter(torch.tensor(values or [1.0], dtype=dtype, device=DEVICE))


def take_steps(optimizer, count=1, gradient=1.0):
    for _ in range(count):
        for group in optimizer.param_groups:
            for param in group["params"]:
                if param.requires_grad:
                    param.grad = torch.full_like(param, gradient)
        optimizer.step()


def near(value):
    return pytest.approx(value, abs=1e-6)
