"""cross_entropy and nll_loss."""

import math
from functools import partial

import torch
from torch.nn import functional

from .case import (
    EVERY_TYPE,
    NOISE,
    WIDE_RANGE,
    Case,
    Reference,
    as_leaf,
    at_limits,
    expected,
    expected_gradient,
    values,
)
from .losses import REDUCTIONS


def answer(function, y_pred, y_true, **options):
    targets = as_leaf(y_true) if y_true.is_floating_point() else y_true.long()
    leaf = as_leaf(y_pred)
    loss = function(leaf, targets, **options)
    loss.sum().backward()
    if function is functional.nll_loss:
        scale = -function(y_pred.abs(), targets, **options)
        return {"loss": expected(loss, scale), "grad_y_pred": expected_gradient(leaf)}
    classes = min(y_pred.dim() - 1, 1)
    mass = mass_of(y_pred, targets.detach(), classes, **options)
    total = mass.sum(classes, keepdim=True)
    noise = NOISE * total.sum_to_size(total.shape if loss.dim() else ()).reshape(loss.shape)
    results = {
        "loss": expected(loss, loss.abs() + noise),
        "grad_y_pred": expected_gradient(leaf, y_pred.softmax(classes) * total + mass),
    }
    if targets.is_floating_point():
        targets.grad.masked_fill_((targets == 0) & targets.grad.isinf(), 0)
        results["grad_y_true"] = expected_gradient(targets, targets.grad.abs() + NOISE)
    return results


def answer_or_limit(function, y_pred, **others):
    """A row whose peak is infinite is NaN, as in PyTorch."""
    direct = partial(answer, function)
    has_limit = y_pred.numel() and y_pred.amax(min(y_pred.dim() - 1, 1)).isfinite().all()
    return (at_limits(direct) if has_limit else direct)(y_pred=y_pred, **others)


def mass_of(
    y_pred, targets, classes, label_smoothing=0, weight=None, reduction="mean", ignore_index=-100
):
    """What the loss multiplies each log-probability by."""
    count = y_pred.shape[classes]
    weight = torch.ones(count) if weight is None else weight
    if targets.is_floating_point():
        probabilities, counted = targets.movedim(classes, -1), 1
        divisor = targets.numel() / count
    else:
        counted = (targets != ignore_index)[..., None]
        probabilities = (targets[..., None] == torch.arange(count)) * counted
        divisor = (probabilities * weight).sum()
    mass = counted * weight * ((1 - label_smoothing) * probabilities + label_smoothing / count)
    return mass.movedim(-1, classes) / (divisor if reduction == "mean" else 1)


def index_cases(draw, variants):
    n = max(draw.count // 16, 2)
    for shape in [(5,), (n, 4), (2, 8 * n + 9), (2, 3, n), (2, 2, 1, 3), (3, 1), (0, 3), (2, 3, 0)]:
        rows = shape[:1] + shape[2:] if len(shape) > 1 else ()
        classes = shape[min(len(shape) - 1, 1)]
        for turn, variant in enumerate(variants * 3):
            inputs = {
                "y_pred": draw.normal(*shape, spread=3),
                "y_true": draw.integers(*rows, below=classes),
            }
            if (turn + len(shape)) % 2:
                inputs["weight"] = draw.uniform(classes, low=0.25, high=2)
            yield Case("indices", inputs, variant | REDUCTIONS[turn // len(variants)], EVERY_TYPE)
    for dtype in (torch.uint8, torch.int8, torch.int16, torch.int32):
        inputs = {
            "y_pred": draw.normal(n, 7, spread=3),
            "y_true": draw.integers(n, below=7).to(dtype),
        }
        yield Case("index types", inputs, {"reduction": "none"})


def extreme_cases(variants):
    inf = math.inf
    for title, rows, targets, types in [
        ("masked", [[-inf, 0, 1], [-inf, 2, -inf]], [1, 1], EVERY_TYPE),
        ("infinite", [[-inf, 0, 1], [-inf, -inf, -inf], [inf, 0, 1]], [0, 1, 2], EVERY_TYPE),
        ("NaN", [[0, math.nan, 1], [1, 2, 3]], [1, 2], EVERY_TYPE),
        ("ignored", [[0, 2, 1], [1, 2, 3]], [-100, 2], EVERY_TYPE),
        ("all ignored", [[0, 2, 1], [1, 2, 3]], [-100, -100], EVERY_TYPE),
        ("huge", [[1e37, -1e37, 0], [1e30, 1e30, 1e30], [-200, -100, 0]], [1, 0, 2], WIDE_RANGE),
    ]:
        for variant in variants:
            for reduction in REDUCTIONS:
                inputs = {"y_pred": values(rows), "y_true": torch.tensor(targets)}
                yield Case(title, inputs, variant | reduction, types)
    weightless = {
        "y_pred": values([[-inf, 0, 1], [-inf, 2, 1]]),
        "y_true": torch.tensor([0, 1]),
        "weight": values([0, 1, 2]),
    }
    for variant in variants:
        yield Case("masked and weightless", weightless, variant, EVERY_TYPE)


def nll_loss_cases(draw):
    yield from index_cases(draw, [{}, {"ignore_index": 1}])
    yield from extreme_cases([{}])


def cross_entropy_cases(draw):
    smooth = {"label_smoothing": 0.1}
    yield from index_cases(draw, [{}, {"ignore_index": 1}, {"ignore_index": 0, **smooth}])
    yield from extreme_cases([{}, smooth])
    n = max(draw.count // 16, 2)
    for shape in [(5,), (n, 4), (2, 8 * n + 9), (2, 3, n), (0, 3)]:
        classes = min(len(shape) - 1, 1)
        for reduction, variant in zip(
            REDUCTIONS, [smooth, {}, {"label_smoothing": 1}], strict=True
        ):
            inputs = {
                "y_pred": draw.normal(*shape, spread=3),
                "y_true": draw.normal(*shape).softmax(classes),
            }
            yield Case("probabilities", inputs, reduction, EVERY_TYPE)
            weighted = inputs | {"weight": draw.uniform(shape[classes], low=0.25, high=2)}
            yield Case("weighted probabilities", weighted, variant | reduction, EVERY_TYPE)
    scores = values([[-math.inf, 0, 0], [-math.inf, 0, 0], [math.nan, 0, 0]])
    targets = values([[0, 1, 0], [0.5, 0.5, 0], [0, 1, 0]])
    for repeats in (1, 16):
        for rows in (slice(2), slice(2, 3)):
            inputs = {
                "y_pred": scores[rows].repeat(1, repeats),
                "y_true": targets[rows].repeat(1, repeats),
            }
            yield Case("masked probabilities", inputs, {"reduction": "none"}, EVERY_TYPE)


REFERENCES = {
    "cross_entropy": Reference(
        partial(answer_or_limit, functional.cross_entropy), cross_entropy_cases
    ),
    "nll_loss": Reference(partial(answer_or_limit, functional.nll_loss), nll_loss_cases),
}
