"""Formulas as users write them. Each takes the ops to use: PyTorch's, or a Program's."""

import atexit
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from data import SPECIAL_INPUTS, Data, Inputs, Shape
from harness import Daemon
from torch import Tensor
from torch.nn import functional

import tensord

PYTORCH = SimpleNamespace(
    where=torch.where,
    minimum=torch.minimum,
    softplus=functional.softplus,
    layer_norm=lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
)


def gated(ops, a, b):
    return ((a * b).sigmoid() ** 2 * ops.softplus(a + b) / 4).mean()


def squared_hinge(_, y_pred, y_true):
    return ((1 - y_true * y_pred).clamp(min=0) ** 2).mean()


def soft_exponential(ops, x, alpha):
    below = -(-alpha * (x + alpha)).log1p() / alpha
    above = (alpha * x).expm1() / alpha + alpha
    return ops.where(alpha < 0, below, above)


def trpo(_, log_probs, old_log_probs, advantages, old, new):
    surrogate = -((log_probs - old_log_probs).exp() * advantages).mean()
    return surrogate + 0.01 * (old * (old / new).log()).sum(-1).mean()


def focal(ops, logits, targets):
    p = logits.sigmoid()
    entropy = ops.softplus(logits) - targets * logits
    missed = p + targets - 2 * p * targets
    return ((0.75 - 0.5 * targets) * missed**2 * entropy).mean()


def gaussian_ppo(ops, mean, log_std, actions, old_log_probs, advantages):
    log_probs = (-0.5 * ((actions - mean) / log_std.exp()) ** 2 - log_std).sum(-1)
    ratio = (log_probs - old_log_probs).exp()
    return -ops.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()


def dice(_, logits, targets):
    p = logits.sigmoid()
    return (1 - (2 * (p * targets).sum(-1) + 1) / (p.sum(-1) + targets.sum(-1) + 1)).mean()


def layer_norm(ops, x, weight, bias):
    return ops.layer_norm(x, weight, bias)


def logits_and_targets(data: Data) -> list[Tensor]:
    return [data.normal(), data.uniform(0, 1).round_()]


def sampled_actions(data: Data) -> list[Tensor]:
    """The old policy is near the new one, as in training."""
    batch = data.shape[:1]
    mean, noise, log_std = data.normal(), data.normal(), data.uniform(-0.1, 0.1, data.shape[1:])
    old = (-0.5 * noise**2 - log_std).sum(-1) + data.uniform(-0.1, 0.1, batch)
    return [mean, log_std, mean + noise * log_std.exp(), old, data.uniform(-2, 1, batch)]


def by_channel(data: Data) -> list[Tensor]:
    shape = (data.shape[1], 1)
    return [data.normal(), data.uniform(0.05, 0.12, shape) * data.normal(shape).sign()]


def by_column(data: Data) -> list[Tensor]:
    return [data.normal(), data.normal(data.shape[1:]), data.normal(data.shape[1:])]


@dataclass(frozen=True)
class Program:
    formula: Callable[..., Any]
    shapes: list[Shape]
    inputs: Inputs
    gradients: tuple[int, ...]
    is_loss: bool = True
    backward_reads: int = 1  # of each input, if no gradient can be written until all has been read


FLAT = [(2**26,)]
PROGRAMS = {
    f"program:{program.formula.__name__}": program
    for program in (
        Program(gated, FLAT, lambda data: [data.normal(), data.normal()], (0, 1)),
        Program(squared_hinge, FLAT, SPECIAL_INPUTS["squared_hinge_loss"], (0,)),
        Program(soft_exponential, [(64, 256, 4096)], by_channel, (0, 1), is_loss=False),
        Program(trpo, [(262144, 256)], SPECIAL_INPUTS["trpo_loss"], (0, 4)),
        Program(focal, FLAT, logits_and_targets, (0,)),
        Program(gaussian_ppo, [(2**23, 8), (2**22, 17)], sampled_actions, (0, 1)),
        Program(dice, [(64, 2**20)], logits_and_targets, (0,), backward_reads=2),
        Program(layer_norm, [(65536, 1024)], by_column, (0, 1, 2), is_loss=False),
    )
}


@cache
def client() -> tensord.Client:
    """It only checks the steps as they are written."""
    daemon = Daemon("--device", "cpu").__enter__()
    atexit.register(daemon.__exit__)
    return tensord.connect(daemon.url)


def write(program: Program, tensors: list[Tensor], backward: bool) -> tuple[bytes, list[str]]:
    """The steps, over inputs that are named by their places, and the names of the results."""
    p = client().program()
    inputs = [
        p.input(f"x{index}", str(tensor.dtype).removeprefix("torch."), tensor.shape)
        for index, tensor in enumerate(tensors)
    ]
    has_upstream = backward and not program.is_loss
    y = program.formula(p, *(inputs[:-1] if has_upstream else inputs))
    results = [] if has_upstream else [y]
    if backward:
        loss = (y * inputs[-1]).sum() if has_upstream else y
        results = p.gradients(loss, [inputs[index] for index in program.gradients]) + results
    return b"{%b}" % p._define().members, [result.name for result in results]
