"""The ops that move elements, or convert them."""

import torch

from .building import exact, reference, side
from .case import DATATYPES, EVERY_TYPE, EXTREMES, Case, values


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


def index_select(x, index, dim=0):
    return x[(slice(None),) * (dim % x.dim()) + (torch.atleast_1d(index).long(),)]


def index_select_cases(draw, case):
    for dim in (0, 1, -1):
        x = draw.normal(2, 3, 4)
        index = draw.integers(side(draw), below=x.shape[dim]).int()
        yield case("dims", {"x": x, "index": index}, {"dim": dim})
    for shape in [(), (0,), (draw.count,)]:
        yield case("shapes", {"x": draw.normal(9), "index": draw.integers(*shape, below=9)})
    flags = {"x": torch.tensor([True, False]), "index": torch.tensor([1, 0, 0])}
    yield Case("flags", flags, types=("FP32",))
    yield case(
        "a table", {"x": draw.normal(2, 4, 2), "index": draw.integers(2, 3, below=4)}, {"dim": 1}
    )


def detach_cases(draw, _):
    for x in (values(EXTREMES[EVERY_TYPE]), draw.normal(0), draw.integers(2, 2, below=9)):
        yield Case("kinds", {"x": x}, types=EVERY_TYPE)


def moving(function, *uses):
    """Each use is a shape and parameters. The first is also tried with integers."""

    def cases(draw, case):
        for shape, parameters in uses:
            lengths = [side(draw) if length is None else length for length in shape]
            yield case("shapes", {"x": draw.normal(*lengths)}, parameters)
        for dtype in (torch.bool, torch.int16):
            x = draw.integers(*uses[0][0], below=3).to(dtype)
            yield exact("integers", {"x": x}, uses[0][1])

    return reference(function, cases)


def slice_along(x, dim=0, start=0, end=None, step=1):
    return x[(slice(None),) * (dim % x.dim()) + (slice(start, end, step),)]


def squeeze(x, dim=None):
    return x.squeeze() if dim is None else x.squeeze(dim)


def unsqueeze(x, dim):
    added = dim if isinstance(dim, list) else [dim]
    for each in sorted(each % (x.dim() + len(added)) for each in added):
        x = x.unsqueeze(each)
    return x


def concat(dim=0, **pieces):
    return torch.cat([pieces[name] for name in sorted(pieces)], dim)


def concat_cases(draw, case):
    for dim in (0, 1, -1):
        shapes = [[2, 3, 2] for _ in range(5)]
        for shape, length in zip(shapes, (1, 0, side(draw) // 2, 2, 1), strict=True):
            shape[dim] = length
        yield case(
            "dims", {f"x{i}": draw.normal(*shape) for i, shape in enumerate(shapes)}, {"dim": dim}
        )
    yield case("one", {"x0": draw.normal(3)})
    yield exact("integers", {"x0": torch.arange(2).short(), "x1": torch.arange(3).short()})


def arange(end, start=0, step=1, datatype=None):
    """Floats are left in float64, for the test to round."""
    numbers = torch.arange(start, end, step, dtype=torch.float64)
    return numbers if datatype in EVERY_TYPE or numbers.frac().any() else numbers.long()


def arange_cases(draw, _):
    for datatype in EVERY_TYPE:
        parameters = {"start": -1, "end": 2, "step": 3 / draw.count, "datatype": datatype}
        yield Case("floats", {}, parameters, (datatype,))
    for parameters in [
        {"end": draw.count},
        {"end": 0},
        {"start": 5, "end": -2, "step": -3},
        {"end": 2, "step": 0.5},
        {"start": 250, "end": 256, "datatype": "UINT8"},
    ]:
        yield exact("types", {}, parameters)


def index_copy_cases(draw, case):
    for dim, shape in [(0, (2, 3, side(draw))), (1, (3, 2, side(draw)))]:
        inputs = {"x": draw.normal(3, 3, side(draw)), "index": torch.tensor([2, 0])}
        yield case("dims", inputs | {"source": draw.normal(*shape)}, {"dim": dim})
    yield case(
        "empty", {"x": draw.normal(3), "index": draw.integers(0, below=1), "source": draw.normal(0)}
    )
    twice = {"index": torch.tensor([1, 3, 1]), "source": torch.tensor([7, 8, 9])}
    yield exact("the last wins", {"x": torch.arange(4)} | twice)


def scatter_add_cases(draw, case):
    for dim, shape in [(0, (5, 3, 2)), (1, (2, draw.count, 2)), (-1, (1, 2, 4))]:
        x = draw.normal(2, 3, 2)
        index = draw.integers(*shape, below=x.shape[dim])
        yield case("dims", {"x": x, "index": index, "src": draw.normal(*shape)}, {"dim": dim})
    yield case("scalar", {"x": draw.normal(), "index": torch.tensor(0), "src": draw.normal()})
    wrapping = {"index": torch.tensor([1, 1, 1]), "src": torch.tensor([100] * 3, dtype=torch.int8)}
    yield exact("integers", {"x": torch.ones(2, dtype=torch.int8)} | wrapping)


REFERENCES = {
    "arange": reference(arange, arange_cases),
    "cast": reference(cast, cast_cases),
    "concat": reference(concat, concat_cases),
    "detach": reference(lambda x: x, detach_cases),
    "expand": moving(
        lambda x, shape: x.expand(shape),
        ((2, 1), {"shape": [3, -1, 2]}),
        ((1, None), {"shape": [3, -1]}),
        ((), {"shape": [2, 2]}),
        ((1,), {"shape": [0]}),
    ),
    "gather": reference(lambda x, index, dim=0: x.gather(dim, index), gather_cases),
    "index_copy": reference(
        lambda x, index, source, dim=0: x.index_copy(dim, index, source), index_copy_cases
    ),
    "index_select": reference(index_select, index_select_cases),
    "permute": moving(
        lambda x, dims: x.permute(dims),
        ((2, 3), {"dims": [1, 0]}),
        ((2, None, 3), {"dims": [-1, 0, 1]}),
        ((2, 2, 1, None), {"dims": [1, 2, 0, 3]}),
        ((0, 2), {"dims": [1, 0]}),
        ((), {"dims": []}),
    ),
    "reshape": reference(reshape, reshape_cases),
    "scatter_add": reference(
        lambda x, index, src, dim=0: x.scatter_add(dim, index, src), scatter_add_cases
    ),
    "slice": moving(
        slice_along,
        ((5, 2), {"start": 1, "end": -1}),
        ((2, None, 2), {"dim": 1, "start": -5, "step": 2}),
        ((2, None), {"dim": -1, "start": -(10**9), "end": 10**9, "step": 4}),
        ((3,), {"start": 2, "end": 1}),
        ((1, 2), {"start": 1}),
    ),
    "squeeze": moving(squeeze, ((1, 2, 1), {}), ((1, 2, 1), {"dim": [1, -1]}), ((), {"dim": 0})),
    "unsqueeze": moving(
        unsqueeze, ((2,), {"dim": -1}), ((2, 3), {"dim": [-1, 1]}), ((), {"dim": 0})
    ),
}
