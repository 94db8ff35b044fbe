"""The ways in which PyTorch can do a row's work."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from formulas import Formula, adam_in_place, checked_adam_in_place, formula_of
from programs import PROGRAMS, PYTORCH
from rows import Row
from timing import synchronize
from torch import Tensor

Variant = Callable[[], Any]

# An op's gradient starts from x. PyTorch's for these start from what the forward pass saved.
NEED_FORWARD = ("sigmoid", "tanh", "logsigmoid", "softmax", "log_softmax")


@dataclass(frozen=True)
class Operands:
    inputs: list[Tensor]
    upstream: Tensor | None

    @property
    def tensors(self) -> list[Tensor]:
        return self.inputs if self.upstream is None else [*self.inputs, self.upstream]


def make_operands(row: Row) -> Operands:
    torch.manual_seed(0)
    inputs = row.inputs(row.data)
    upstream = None
    if row.op and row.backward and not row.op.is_loss:
        *outer, last = row.data.shape
        upstream = row.data.normal((*outer, last // 2 if row.op.name == "glu" else last))
    synchronize(row.data.device)
    return Operands(inputs, upstream)


def row_formula(row: Row) -> Formula:
    assert row.op
    if row.op.name in PROGRAMS:
        return partial(PROGRAMS[row.op.name].formula, PYTORCH)
    return partial(formula_of(row.op.name), **row.parameters)


def eager(row: Row, operands: Operands) -> Variant:
    """A gradient is timed with its forward pass only if it needs that, or returns a loss."""
    assert row.op
    formula = row_formula(row)
    if not row.backward:
        return lambda: formula(*operands.inputs)
    inputs = [tensor.detach() for tensor in operands.inputs]
    wanted = [inputs[index].requires_grad_() for index in row.op.gradients]
    if row.op.is_loss or row.op.name in NEED_FORWARD:
        return lambda: torch.autograd.grad(formula(*inputs), wanted, operands.upstream)
    y = formula(*inputs)
    return lambda: torch.autograd.grad(y, wanted, operands.upstream, retain_graph=True)


def adam_variants(row: Row, operands: Operands) -> dict[str, Variant]:
    """A gradient's norm is the cheapest way that PyTorch has to see whether it is finite."""
    params, grads, m, v = (list(tensor.unbind()) for tensor in operands.inputs)
    steps = list(torch.ones(len(params), device=row.data.device).unbind())
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    settings: dict[str, Any] = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
    settings |= {"weight_decay": 0, "amsgrad": False, "maximize": False}
    variants: dict[str, Variant] = {
        "fused": lambda: torch._fused_adam_(params, grads, m, v, [], steps, **settings),
        "foreach": torch.optim.Adam(params, foreach=True).step,
    }

    def checked(step: Variant) -> Variant:
        return lambda: (torch._foreach_norm(grads), step())

    return {name: checked(step) if row.check_finite else step for name, step in variants.items()}


def uncompiled_variants(row: Row, operands: Operands) -> dict[str, Variant]:
    return {"eager": eager(row, operands)} if row.op else adam_variants(row, operands)


def whole_graph(row: Row) -> Callable[..., Any]:
    """A function of the operands' tensors that does all the row's work, for torch.compile."""
    op = row.op
    if op is None:
        return checked_adam_in_place if row.check_finite else adam_in_place
    formula = row_formula(row)
    if not row.backward:
        return lambda *inputs: formula(*inputs)  # noqa: PLW0108 - traced like any user's function

    def gradients(*tensors: Tensor) -> Any:
        def of_wanted(*wanted: Tensor) -> Tensor:
            inputs = list(tensors if op.is_loss else tensors[:-1])
            for position, index in enumerate(op.gradients):
                inputs[index] = wanted[position]
            return formula(*inputs)

        y, pull_back = torch.func.vjp(of_wanted, *[tensors[i] for i in op.gradients])[:2]
        return (pull_back(torch.ones_like(y)), y) if op.is_loss else pull_back(tensors[-1])

    return gradients
