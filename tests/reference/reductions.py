"""Reductions, and the other ops that work along a dimension."""

import math
import warnings

import torch

from .building import composite, evaluate, exact, reference, side
from .case import EVERY_TYPE, Case, Reference, expected, values

DIMS = [
    {},
    {"dim": 0},
    {"dim": -1, "keepdim": True},
    {"dim": [1, 2]},
    {"dim": [2, 0], "keepdim": True},
]
SPECIAL = [[1, math.nan, 2], [-math.inf] * 3, [0, math.inf, -1], [-math.inf, 2, 2]]


def over_dims(function):
    def reduce(x, dim=None, **others):
        return function(x, list(range(x.dim())) if dim is None else dim, **others)

    return reduce


def reduction_cases(may_be_empty=True, takes_integers=False):
    def cases(draw, case):
        for parameters in DIMS:
            yield case("dims", {"x": draw.normal(2, side(draw), 3)}, parameters)
        # A long one is cut into parts.
        for shape in [(), (max(draw.count, 131),)] + [(0,)] * may_be_empty:
            yield case("shapes", {"x": draw.normal(*shape)})
        yield case("empty", {"x": draw.normal(0, 2)}, {"dim": 1})
        yield Case("special", {"x": values(SPECIAL)}, {"dim": 1}, EVERY_TYPE)
        for dtype in (torch.bool, torch.int8, torch.int64) * takes_integers:
            x = (draw.integers(2, 2, max(draw.count // 4, 65), below=9) - 4).to(dtype)
            yield exact("integers", {"x": x}, {"dim": [0, 2]})

    return cases


def by_own_size(function):
    def answer(grad_y=None, **given):
        results = {"y": function(**given)} if grad_y is None else evaluate(function, given, grad_y)
        return {name: expected(result) for name, result in results.items()}

    return answer


def extreme_cases(draw, case):
    yield from reduction_cases(may_be_empty=False, takes_integers=True)(draw, case)
    yield case("ties", {"x": draw.integers(3, 7, below=3).double()}, {"dim": 1})


def var(x, dim, **others):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of too few elements
        return x.var(dim, **others)


def var_cases(draw, case):
    yield from reduction_cases()(draw, case)
    for correction in (0, 0.5):
        yield case("corrections", {"x": draw.normal(3, 4)}, {"dim": 1, "correction": correction})
    yield Case("no freedom", {"x": draw.normal(3)}, {"correction": 4}, EVERY_TYPE)
    yield Case("far from 0", {"x": 1000 + draw.normal(9)}, types=("FP32", "FP64"))


def logsumexp_cases(draw, case):
    yield from reduction_cases()(draw, case)
    yield case("large", {"x": values([[1000, 1000, -math.inf], [-1000, -1004, -1000]])}, {"dim": 1})


def cumsum(x, dim, reverse=False):
    return x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)


def cumsum_cases(draw, case):
    for parameters in [{"dim": 0}, {"dim": 1, "reverse": True}, {"dim": -1}]:
        yield case("dims", {"x": draw.normal(2, side(draw), 3)}, parameters)
    yield case("parts", {"x": draw.normal(max(draw.count, 131), 2)}, {"dim": 0})
    for shape in [(), (0,)]:
        yield case("shapes", {"x": draw.normal(*shape)}, {"dim": 0})
    yield Case("special", {"x": values(SPECIAL)}, {"dim": 1}, EVERY_TYPE)
    for dtype in (torch.bool, torch.int8):
        x = draw.integers(max(draw.count, 259), below=99).to(dtype)
        yield exact("integers", {"x": x}, {"dim": 0, "reverse": True})


def topk(x, k, dim=-1, largest=True):
    """Unlike torch.topk, a stable sort says which of equal elements comes first."""
    return [
        each.narrow(dim, 0, k) if x.dim() else each
        for each in x.sort(stable=True, dim=dim, descending=largest)
    ]


def topk_answer(grad_y=None, **given):
    answers = dict(zip(("values", "indices"), map(expected, topk(**given)), strict=True))
    if grad_y is not None:
        answers["grad_x"] = expected(
            evaluate(lambda **named: topk(**named)[0], given, grad_y)["grad_x"]
        )
    return answers


def topk_cases(draw):
    def case(title, x, **parameters):
        upstream = draw.normal(*topk(x, **parameters)[0].shape)
        return Case(title, {"x": x, "grad_y": upstream}, parameters, EVERY_TYPE)

    ties = draw.integers(2, draw.count, 2, below=draw.count).double()
    for k in (0, 1, 7, 18, draw.count):
        yield case("ties", ties, k=k, dim=1, largest=k != 7)
    yield case("runs", draw.integers(max(draw.count, 515), below=300).double(), k=5)
    for largest in (True, False):
        yield case("special", values(SPECIAL), k=2, largest=largest)
    yield case("scalar", values(3), k=1)
    yield exact("integers", {"x": torch.tensor([-5, 7, 9, -9, 0], dtype=torch.int8)}, {"k": 4})


def peak_cases(draw, _):
    for dim in (0, 1, -1):
        ties = draw.integers(2, 3, 2 * draw.count, below=20).double()
        yield Case("ties", {"x": ties}, {"dim": dim}, EVERY_TYPE)
    odd = values([[1, math.nan, math.nan], [-math.inf] * 3, [0, math.inf, math.nan]])
    yield Case("NaN", {"x": odd}, types=EVERY_TYPE)
    yield Case("scalar", {"x": values(3)}, types=EVERY_TYPE)
    yield Case("integers", {"x": torch.tensor([-5, 7, 9, 9])}, types=("FP32",))
    yield Case("keepdim", {"x": draw.normal(2, 3)}, {"dim": 0, "keepdim": True}, EVERY_TYPE)


REFERENCES = {
    "sum": reference(over_dims(torch.sum), reduction_cases(takes_integers=True)),
    "mean": reference(over_dims(torch.mean), reduction_cases()),
    "amax": reference(over_dims(torch.amax), extreme_cases, by_own_size),
    "amin": reference(over_dims(torch.amin), extreme_cases, by_own_size),
    "var": reference(over_dims(var), var_cases, composite),
    "logsumexp": reference(over_dims(torch.logsumexp), logsumexp_cases, composite),
    "argmax": reference(lambda x, dim=-1, keepdim=False: x.argmax(dim, keepdim), peak_cases),
    "argmin": reference(lambda x, dim=-1, keepdim=False: x.argmin(dim, keepdim), peak_cases),
    "cumsum": reference(cumsum, cumsum_cases),
    "topk": Reference(topk_answer, topk_cases),
}
