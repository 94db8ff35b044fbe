"""Elementwise arithmetic and logic."""

import math

import torch

from .building import evaluate, exact, floats_among, reference
from .case import EVERY_TYPE, EXTREMES, Case, expected, values

INTEGER_TYPES = (torch.uint8, torch.int8, torch.int32, torch.int64)
BROADCASTS = [((), (3,)), ((2, 3), ()), ((2, 1), (3,)), ((2, 1, 8), (3, 8)), ((0, 1), (2,))]


def elementwise(function):
    """A gradient is taken for each element, and S adds up those that a broadcast input shares."""

    def answer(grad_y=None, **given):
        if grad_y is None:
            return {"y": expected(function(**given))}
        floats = floats_among(given)
        spread = {name: tensor.expand_as(grad_y) for name, tensor in floats.items()}
        results = evaluate(function, given | spread, grad_y)
        has_nan = sum(tensor.isnan() for tensor in spread.values()) > 0
        answers = {"y": expected(results["y"])}
        for name, tensor in floats.items():
            terms = results[f"grad_{name}"].masked_fill(has_nan, math.nan)
            total, size = (each.sum_to_size(tensor.shape) for each in (terms, terms.abs()))
            answers[f"grad_{name}"] = expected(total, size.nan_to_num(0, 0), total.isnan())
        return answers

    return answer


def keeping_nan(function):
    def kept(**given):
        result = function(*given.values())
        for tensor in floats_among(given).values():
            result = torch.where(tensor.isnan(), math.nan, result)
        return result

    return kept


def integers(draw, dtype, *shape):
    return (draw.integers(*shape, below=200) - 100).to(dtype)


def unary(function, is_positive=False, takes_integers=False):
    def cases(draw, case):
        x = draw.magnitudes(draw.count)
        yield case("random", {"x": x.abs() if is_positive else x}, types=(), tiles=True)
        yield case("extremes", {"x": values(EXTREMES[EVERY_TYPE])})
        for types, numbers in list(EXTREMES.items())[1:]:
            yield Case("extremes", {"x": values(numbers)}, types=types)
        for shape in [(), (0, 2)]:
            yield case("shapes", {"x": draw.uniform(*shape)})
        for dtype in INTEGER_TYPES * takes_integers:
            yield exact("integers", {"x": torch.tensor([0, 1, -1, 100, -128]).to(dtype)})

    return reference(keeping_nan(function), cases, elementwise)


def binary(function, takes_integers=True, takes_flags=False, more=lambda draw, case: ()):
    def cases(draw, case):
        pair = {name: draw.magnitudes(draw.count) for name in "ab"}
        if function is torch.pow:
            pair = {"a": pair["a"].abs(), "b": pair["b"] / 10}
        yield case("random", pair, types=(), tiles=True)
        extremes = values(EXTREMES[EVERY_TYPE])
        for shift in (0, 3):
            yield case("extremes", {"a": extremes, "b": extremes.roll(shift)})
        for a, b in BROADCASTS:
            yield case("broadcast", {"a": draw.uniform(*a, low=0.5, high=2), "b": draw.normal(*b)})
        for dtype in INTEGER_TYPES * takes_integers:
            yield exact(
                "integers", {"a": integers(draw, dtype, 2, 4), "b": integers(draw, dtype, 4) % 4}
            )
        if takes_flags:
            yield exact(
                "flags", {"a": torch.tensor([[False], [True]]), "b": torch.tensor([False, True])}
            )
        yield from more(draw, case)

    return reference(keeping_nan(function), cases, elementwise)


def edges_of_pow(_, case):
    yield case("edges", {"a": values([[0], [-2], [1], [-0.5]]), "b": values([0, 1, 2, -1, 3, 0.5])})
    yield exact(
        "negative powers", {"a": torch.tensor([[1], [-1], [2]]), "b": torch.tensor([-1, -2])}
    )


def predicate(function, ports="ab"):
    def cases(draw, _):
        special = values([math.nan, -math.inf, -1, -0.0, 0, 2**-24, math.inf])
        kinds = [special, torch.tensor([False, True])]
        for each in kinds + [torch.tensor([0, -1, 100]).to(dtype) for dtype in INTEGER_TYPES]:
            types = EVERY_TYPE if each is special else ("FP32",)
            yield Case("pairs", dict(zip(ports, (each[:, None], each), strict=False)), types=types)
        ties = {port: draw.integers(draw.count, below=3).double() for port in ports}
        yield Case("random", ties, types=EVERY_TYPE, tiles=True)

    return reference(lambda **given: function(*given.values()), cases)


def where_cases(draw, case):
    for a, b in BROADCASTS[:-1]:
        condition = draw.integers(*torch.broadcast_shapes(a, b), below=2).bool()
        yield case(
            "broadcast", {"condition": condition, "a": draw.normal(*a), "b": draw.normal(*b)}
        )
    flags = torch.tensor([[True], [False]])
    yield case("NaN", {"condition": flags, "a": values([math.nan, 1]), "b": values([2, math.inf])})
    yield exact(
        "integers", {"condition": flags.int() * 7, "a": torch.tensor(5), "b": torch.arange(3)}
    )


def clamp(x, **bounds):
    """Versions of PyTorch disagree on the gradient at a bound, so the newest's is spelled out."""
    if not x.is_floating_point():
        return x.clamp(**bounds)
    if not any(map(torch.is_tensor, bounds.values())):
        is_above = x > bounds["min"] if "min" in bounds else True
        is_below = x < bounds["max"] if "max" in bounds else True
        return torch.where(is_above & is_below, x, x.detach().clamp(**bounds))
    low, high = (bounds.get(name, x.new_tensor(math.nan)) for name in ("min", "max"))
    halfway = x / 2 + torch.where(x == low, low, high) / 2
    y = torch.where((x == low) != (x == high), halfway, x)
    y = torch.where((x > high) | (low > high), high, torch.where(x < low, low, y))
    return y + sum(torch.where(each.isnan(), math.nan, 0.0) for each in bounds.values())


def clamp_cases(draw, case):
    yield case(
        "random", {"x": draw.magnitudes(draw.count)}, {"min": -0.3, "max": 2}, types=(), tiles=True
    )
    for parameters in [{"min": 0}, {"max": 1}, {"min": -1, "max": 1}, {"min": 9, "max": 1}]:
        yield case("extremes", {"x": values(EXTREMES[EVERY_TYPE])}, parameters)
    bounds = {"min": draw.normal(5), "max": draw.normal(2, 1)}
    for names in [["min"], ["max"], ["min", "max"]]:
        yield case("bounds", {"x": draw.normal(2, 5)} | {name: bounds[name] for name in names})
    yield case(
        "ties",
        {"x": values([[-1], [0], [1], [2]]), "min": values([0, 1, 1]), "max": values([1, 1, 0])},
    )
    yield Case("NaN", {"x": values([1, 2]), "min": values([math.nan, 0])}, types=EVERY_TYPE)
    for dtype in INTEGER_TYPES:
        x = integers(draw, dtype, 2, 4)
        yield exact("integers", {"x": x}, {"min": 3, "max": 50})
        yield exact("integers", {"x": x, "max": integers(draw, dtype, 4)})


def scale_cases(draw, case):
    yield case("random", {"x": draw.magnitudes(draw.count)}, {"factor": -0.3}, types=(), tiles=True)
    yield case("extremes", {"x": values(EXTREMES[EVERY_TYPE])}, {"factor": 0.5})
    yield case("empty", {"x": draw.normal(0, 2)})
    yield exact("integers", {"x": integers(draw, torch.int8, 5)}, {"factor": -3})


class Expm1(torch.autograd.Function):
    """PyTorch's own gradient is expm1(x) + 1, which cancels."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.expm1()

    @staticmethod
    def backward(context, upstream):
        return upstream * context.saved_tensors[0].exp()


REFERENCES = (
    {name: unary(getattr(torch, name)) for name in ("exp", "sin", "cos", "erf")}
    | {name: unary(getattr(torch, name), True) for name in ("sqrt", "rsqrt", "log", "log1p")}
    | {
        name: unary(getattr(torch, name), takes_integers=True)
        for name in ("neg", "abs", "sign", "square", "floor")
    }
    | {
        name: binary(getattr(torch, name), takes_flags=True)
        for name in ("add", "mul", "minimum", "maximum")
    }
    | {
        name: predicate(getattr(torch, name))
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or")
    }
    | {name: predicate(getattr(torch, name), "x") for name in ("isnan", "logical_not")}
    | {
        "expm1": unary(Expm1.apply),
        "sub": binary(torch.sub),
        "div": binary(torch.div, takes_integers=False),
        "pow": binary(torch.pow, more=edges_of_pow),
        "where": reference(
            lambda condition, a, b: torch.where(condition.bool(), a, b), where_cases
        ),
        "clamp": reference(clamp, clamp_cases, elementwise),
        "scale": reference(lambda x, factor=1.0: factor * x, scale_cases),
    }
)
