"""Random inputs for each op, in the order of its ports."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Data:
    """Makes tensors of one type, which by default have the shape of the op's largest input."""

    shape: Shape
    dtype: torch.dtype
    device: str

    def empty(self, shape: Shape | None) -> Tensor:
        return torch.empty(shape or self.shape, dtype=self.dtype, device=self.device)

    def normal(self, shape: Shape | None = None) -> Tensor:
        return self.empty(shape).normal_()

    def uniform(self, low: float, high: float, shape: Shape | None = None) -> Tensor:
        return self.empty(shape).uniform_(low, high)

    def probabilities(self) -> Tensor:
        return self.uniform(0.02, 0.98)

    def labels(self) -> Tensor:
        return self.uniform(0, 1).round_().mul_(2).sub_(1)


Inputs = Callable[[Data], list[Tensor]]


def policy(data: Data) -> list[Tensor]:
    batch = data.shape[:1]
    return [data.uniform(-1, 0, batch), data.uniform(-1, 0, batch), data.uniform(-2, 1, batch)]


def channels(data: Data) -> list[Tensor]:
    return [data.normal(), data.uniform(-0.15, 0.15, data.shape[1:2])]


def classes(data: Data) -> list[Tensor]:
    return [data.normal(), torch.randint(data.shape[1], data.shape[:1], device=data.device)]


def adam(data: Data) -> list[Tensor]:
    return [data.normal(), data.normal(), data.normal(), data.uniform(0.1, 1)]


def even_boundaries(count: int) -> Inputs:
    return lambda data: [
        data.uniform(0, 100),
        torch.linspace(0, 100, count, dtype=data.dtype, device=data.device),
    ]


def quantile_boundaries(count: int) -> Inputs:
    def inputs(data: Data) -> list[Tensor]:
        x = data.normal().exp_()
        sample = x[: 64 * (count + 1)].sort().values
        return [x, sample[64::64].contiguous()]

    return inputs


def log_normal_boundaries(count: int) -> Inputs:
    return lambda data: [data.normal().exp_(), data.normal((count,)).exp_().sort().values]


SPECIAL_INPUTS: dict[str, Inputs] = {
    "trpo_loss": lambda data: [*policy(data), data.probabilities(), data.probabilities()],
    "ppo_loss": policy,
    "soft_exponential": channels,
    "prelu": channels,
    "cross_entropy": classes,
    "nll_loss": classes,
    "adam_step": adam,
    "histogram": even_boundaries(128),
    "squared_hinge_loss": lambda data: [data.normal(), data.labels()],
    "hinge_loss": lambda data: [data.normal(), data.labels()],
    "soft_margin_loss": lambda data: [data.normal(), data.labels()],
    "binary_cross_entropy": lambda data: [data.probabilities(), data.probabilities()],
    "gae": lambda data: [data.normal(), data.normal(), data.normal(), data.normal() > 2],
}


def inputs_of(op: str, is_loss: bool) -> Inputs:
    if op in SPECIAL_INPUTS:
        return SPECIAL_INPUTS[op]
    return lambda data: [data.normal(), data.probabilities()] if is_loss else [data.normal()]
