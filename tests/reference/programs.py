"""The ops that programs are built from."""

import math

import torch

from .case import (
    DATATYPES,
    EVERY_TYPE,
    EXTREMES,
    Case,
    Reference,
    as_leaf,
    expected,
    values,
)


def answer_by(function):
    """Each op is linear in each input, so the same function of their magnitudes gives S."""

    def evaluate(tensors, others, upstream):
        leaves = {name: as_leaf(tensor) for name, tensor in tensors.items()}
        y = function(**leaves, **others)
        y.backward(upstream.to(y.dtype))
        return {"y": y} | {f"grad_{name}": leaf.grad for name, leaf in leaves.items()}

    def answer(grad_y=None, **given):
        if grad_y is None:
            return {"y": expected(function(**given))}
        tensors = {k: v for k, v in given.items() if torch.is_tensor(v) and v.is_floating_point()}
        others = {name: value for name, value in given.items() if name not in tensors}
        sizes = evaluate({k: v.abs() for k, v in tensors.items()}, others, grad_y.abs())
        return {
            name: expected(result, sizes[name].abs().nan_to_num(0, posinf=0))
            for name, result in evaluate(tensors, others, grad_y).items()
        }

    return answer


def with_upstream(function, draw, title, inputs, parameters=None, types=EVERY_TYPE, tiles=False):
    parameters = parameters or {}
    upstream = draw.normal(*function(**inputs, **parameters).shape)
    return Case(title, inputs | {"grad_y": upstream}, parameters, types, tiles)


def reference(function, cases):
    """`cases` takes a Draw, and a maker of cases that have an upstream gradient."""

    def all_cases(draw):
        return cases(draw, lambda *given, **named: with_upstream(function, draw, *given, **named))

    return Reference(answer_by(function), all_cases)


def side(draw):
    return math.isqrt(draw.count) + 1


def linear(x, weight, bias=None):
    return torch.nn.functional.linear(x, weight, bias)


def linear_cases(draw, case):
    long = side(draw) ** 2 // 6
    for n, i, o in [(3, 5, 2), (8, 8, 8), (1, 1, 1), (long, 2, 3), (2, long, 3), (2, 3, long)]:
        inputs = {"x": draw.normal(n, i), "weight": draw.normal(o, i)}
        yield case("sizes", inputs | {"bias": draw.normal(o)})
    yield case("no bias", {"x": draw.normal(4, 3), "weight": draw.normal(2, 3)}, types=())
    for n, i, o in [(0, 2, 3), (2, 0, 3), (2, 3, 0)]:
        inputs = {"x": draw.normal(n, i), "weight": draw.normal(o, i)}
        yield case("empty", inputs)
        yield case("empty", inputs | {"bias": draw.normal(o)})
    yield case("NaN", {"x": values([[math.nan, 1], [1, 2]]), "weight": values([[0, 1], [2, 3]])})


def arithmetic_cases(draw, case):
    pair = {name: draw.magnitudes(draw.count) for name in "ab"}
    yield case("random", pair, types=(), tiles=True)
    extremes = values(EXTREMES[EVERY_TYPE])
    yield case("extremes", {"a": extremes, "b": extremes.roll(3)})
    for shape in [(), (0,), (2, 3)]:
        yield case("shapes", {name: draw.normal(*shape) for name in "ab"})
    for dtype in (torch.uint8, torch.int8, torch.int32, torch.int64):
        pair = {name: draw.integers(6, below=200).to(dtype) for name in "ab"}
        yield Case("integers", pair, types=("FP32",))


def scale_cases(draw, case):
    yield case("random", {"x": draw.magnitudes(draw.count)}, {"factor": -0.3}, types=(), tiles=True)
    yield case("extremes", {"x": values(EXTREMES[EVERY_TYPE])}, {"factor": 0.5})
    yield case("empty", {"x": draw.normal(0, 2)})


def mean_cases(draw, case):
    for parameters in [{}, {"dim": 0}, {"dim": 1}, {"dim": -1}]:
        yield case("dims", {"x": draw.normal(2, side(draw), 3)}, parameters)
    for shape in [(), (0,), (draw.count,)]:
        yield case("shapes", {"x": draw.normal(*shape)})
    yield case("NaN", {"x": values([[1, math.nan], [2, 3]])}, {"dim": 1})


def reshape(x, shape):
    return x.reshape([int(length) for length in shape.split(",") if length])


def reshape_cases(draw, case):
    for shape in ["6", "3,-1", "-1,1,2"]:
        yield case("shapes", {"x": draw.normal(2, 3)}, {"shape": shape})
    yield case("empty", {"x": draw.normal(0, 3)}, {"shape": "-1,2"})
    yield Case("integers", {"x": draw.integers(4, below=9)}, {"shape": "2,2"}, ("FP32",))


def cast(x, datatype):
    wanted = DATATYPES[datatype]
    return x.double() if wanted.is_floating_point else x.to(wanted)


def cast_cases(draw, case):
    for datatype in EVERY_TYPE:
        parameters = {"datatype": datatype}
        yield Case("floats", {"x": draw.magnitudes(draw.count)}, parameters, EVERY_TYPE)
        yield Case("extremes", {"x": values(EXTREMES[EVERY_TYPE])}, parameters, EVERY_TYPE)
        yield Case("from integers", {"x": draw.integers(5, below=60000)}, parameters, ("FP32",))
        yield case("gradient", {"x": draw.normal(4)}, parameters, types=(datatype,))
    for datatype in ("BOOL", "INT8", "INT32", "INT64"):
        parameters = {"datatype": datatype}
        yield Case("to integers", {"x": values([0, -0.5, 1.75, -2.5, 127])}, parameters, EVERY_TYPE)
        yield Case("integers", {"x": torch.tensor([0, -1, 127, -128])}, parameters, ("FP32",))


def gather_cases(draw, case):
    for dim, shape in [(0, (5, 3, 2)), (1, (2, draw.count, 2)), (-1, (1, 2, 4))]:
        x = draw.normal(2, 3, 2)
        yield case(
            "dims", {"x": x, "index": draw.integers(*shape, below=x.shape[dim])}, {"dim": dim}
        )
    yield case("empty", {"x": draw.normal(3, 2), "index": draw.integers(0, 2, below=1)})
    yield case("scalar", {"x": draw.normal(), "index": torch.tensor(0)})
    integers = {"x": draw.integers(4, below=99).short(), "index": torch.tensor([3, 0, 3])}
    yield Case("integers", integers, types=("FP32",))


def index_select_cases(draw, case):
    for dim in (0, 1, -1):
        x = draw.normal(2, 3, 4)
        index = draw.integers(side(draw), below=x.shape[dim]).int()
        yield case("dims", {"x": x, "index": index}, {"dim": dim})
    for shape in [(), (0,), (draw.count,)]:
        yield case("shapes", {"x": draw.normal(9), "index": draw.integers(*shape, below=9)})
    flags = {"x": torch.tensor([True, False]), "index": torch.tensor([1, 0, 0])}
    yield Case("flags", flags, types=("FP32",))


def argmax_cases(draw, _):
    for dim in (0, 1, -1):
        ties = draw.integers(2, 3, 2 * draw.count, below=20).double()
        yield Case("ties", {"x": ties}, {"dim": dim}, EVERY_TYPE)
    odd = values([[1, math.nan, math.nan], [-math.inf] * 3, [0, math.inf, math.nan]])
    yield Case("NaN", {"x": odd}, types=EVERY_TYPE)
    yield Case("scalar", {"x": values(3)}, types=EVERY_TYPE)
    yield Case("integers", {"x": torch.tensor([-5, 7, 9, 9])}, types=("FP32",))


def detach_cases(draw, _):
    for x in (values(EXTREMES[EVERY_TYPE]), draw.normal(0), draw.integers(2, 2, below=9)):
        yield Case("kinds", {"x": x}, types=EVERY_TYPE)


REFERENCES = {
    "add": reference(lambda a, b: a + b, arithmetic_cases),
    "argmax": reference(lambda x, dim=-1: x.argmax(dim), argmax_cases),
    "cast": reference(cast, cast_cases),
    "detach": reference(lambda x: x, detach_cases),
    "gather": reference(lambda x, index, dim=0: x.gather(dim, index), gather_cases),
    "index_select": reference(
        lambda x, index, dim=0: x.index_select(dim, index), index_select_cases
    ),
    "linear": reference(linear, linear_cases),
    "mean": reference(lambda x, dim=None: x.mean(dim), mean_cases),
    "mul": reference(lambda a, b: a * b, arithmetic_cases),
    "reshape": reference(reshape, reshape_cases),
    "scale": reference(lambda x, factor=1.0: factor * x, scale_cases),
}
