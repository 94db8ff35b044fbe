"""PyTorch's way to compute each op. A loss's formula returns only the loss."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Formula = Callable[..., Tensor]


def trpo_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, old: Tensor, new: Tensor
) -> Tensor:
    surrogate = -(torch.exp(log_probs - old_log_probs) * advantages).mean()
    terms = torch.where(old != 0, old * (old.log() - new.log()), 0)
    return surrogate + 0.01 * terms.sum() / len(advantages)


def hinge_loss(y_pred: Tensor, y_true: Tensor) -> Tensor:
    return (1 - y_true * y_pred).clamp_min(0).mean()


def squared_hinge_loss(y_pred: Tensor, y_true: Tensor) -> Tensor:
    return (1 - y_true * y_pred).clamp_min(0).square().mean()


def ppo_loss(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor) -> Tensor:
    ratio = torch.exp(log_probs - old_log_probs)
    return -torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()


def soft_exponential(x: Tensor, alpha: Tensor) -> Tensor:
    alpha = alpha.view(-1, *[1] * (x.dim() - 2))
    shift = -alpha * (x + alpha)
    grown = torch.expm1(alpha * x) / alpha + alpha
    shrunk = -torch.log1p(torch.where(shift > -1, shift, 0)) / alpha
    return torch.where(alpha > 0, grown, torch.where(alpha < 0, shrunk, x))


def histogram(x: Tensor, boundaries: Tensor) -> Tensor:
    return torch.bincount(torch.bucketize(x, boundaries), minlength=len(boundaries) + 1)


def quantile_boundaries(x: Tensor) -> Tensor:
    return torch.nanquantile(x.float(), torch.arange(1, 129, device=x.device) / 129).to(x.dtype)


def gae(
    rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor
) -> tuple[Tensor, ...]:
    alive = ~terminated
    advantages = rewards + 0.99 * next_values * alive - values
    for step in reversed(range(len(rewards) - 1)):
        advantages[step].addcmul_(advantages[step + 1], alive[step], value=0.99 * 0.95)
    return advantages, advantages + values


def adam_step(params: Tensor, grad: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    m = m.lerp(grad, 0.1)
    v = (0.999 * v).addcmul(grad, grad, value=0.001)
    return params.addcdiv(m, v.sqrt() / 0.001**0.5 + 1e-8, value=-0.001 / 0.1), m, v


def adam_in_place(params: Tensor, grad: Tensor, m: Tensor, v: Tensor) -> None:
    for tensor, value in zip((params, m, v), adam_step(params, grad, m, v), strict=True):
        tensor.copy_(value)


def checked_adam_in_place(params: Tensor, grad: Tensor, m: Tensor, v: Tensor) -> None:
    finite = grad.isfinite().all()
    for tensor, value in zip((params, m, v), adam_step(params, grad, m, v), strict=True):
        tensor.copy_(torch.where(finite, value, tensor))


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def log_softmax(x: Tensor) -> Tensor:
    return x.log_softmax(-1)


digitize = torch.bucketize


def formula_of(op: str) -> Formula:
    """The function of that name in this file, or else in torch.nn.functional."""
    formula: Formula = globals().get(op) or getattr(functional, op)
    return formula
