"""What the references of the ops that programs are built from share."""

import math

import torch

from .case import EVERY_TYPE, Case, Reference, as_leaf, expected


def floats_among(given):
    return {k: v for k, v in given.items() if torch.is_tensor(v) and v.is_floating_point()}


def evaluate(function, given, upstream):
    """The output, and the gradient by each float input."""
    leaves = {name: as_leaf(tensor) for name, tensor in floats_among(given).items()}
    y = function(**given | leaves)
    y.backward(upstream.to(y.dtype))
    return {"y": y} | {
        f"grad_{name}": leaf.grad for name, leaf in leaves.items() if leaf.grad is not None
    }


def multilinear(function):
    """For an op that is linear in each input, the same function of their magnitudes gives S."""

    def answer(grad_y=None, **given):
        if grad_y is None:
            return {"y": expected(function(**given))}
        magnitudes = {name: tensor.abs() for name, tensor in floats_among(given).items()}
        sizes = evaluate(function, given | magnitudes, grad_y.abs())
        return {
            name: expected(result, sizes[name].abs().nan_to_num(0, posinf=0))
            for name, result in evaluate(function, given, grad_y).items()
        }

    return answer


def composite(function):
    """For an op whose terms are as large as its largest result, or 1, given inputs of about 1."""

    def answer(grad_y=None, **given):
        results = {"y": function(**given)} if grad_y is None else evaluate(function, given, grad_y)
        return {
            name: expected(result, max([1, *result.nan_to_num(0, 0, 0).abs().flatten().tolist()]))
            for name, result in results.items()
        }

    return answer


def with_upstream(function, draw, title, inputs, parameters=None, types=EVERY_TYPE, tiles=False):
    parameters = parameters or {}
    upstream = draw.normal(*function(**inputs, **parameters).shape)
    return Case(title, inputs | {"grad_y": upstream}, parameters, types, tiles)


def reference(function, cases, answer_by=multilinear):
    """`cases` takes a Draw, and a maker of cases that have an upstream gradient."""

    def all_cases(draw):
        return cases(draw, lambda *given, **named: with_upstream(function, draw, *given, **named))

    return Reference(answer_by(function), all_cases)


def exact(title, inputs, parameters=None):
    """A case with no floats in it, which is run once."""
    return Case(title, inputs, parameters or {}, ("FP32",))


def side(draw):
    return math.isqrt(draw.count) + 1
