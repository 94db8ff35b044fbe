"""The layers of convolutional networks."""

import math

from torch.nn import functional

from .building import composite, multilinear, reference, side
from .case import values


def conv2d(x, weight, bias=None, **parameters):
    return functional.conv2d(x, weight, bias, **parameters)


def conv2d_cases(draw, case):
    def inputs(x, weight):
        given = {"x": draw.normal(*x), "weight": draw.normal(*weight)}
        return given | {"bias": draw.normal(weight[0])}

    few = side(draw) // 6
    yield case("plain", inputs((2, 2, 3, 4), (3, 2, 2, 3)), types=())
    yield case("no bias", {"x": draw.normal(1, 3, 3, 3), "weight": draw.normal(2, 3, 2, 2)})
    yield case("one image", inputs((2, 3, 3), (2, 2, 3, 3)), {"padding": 1})
    yield case("no images", inputs((0, 2, 3, 3), (2, 2, 2, 2)))
    for x, weight, parameters in [
        ((1, 3, 5, 4 + few), (8 * few, 3, 3, 3), {"stride": 2, "padding": 1}),
        ((2, 1, 5, 6), (2, 1, 2, 3), {"stride": [1, 2], "padding": [0, 2], "dilation": [3, 2]}),
        ((1, 2, 2, 1), (1, 2, 1, 2), {"padding": [2, 3], "stride": [3, 1]}),
        ((1, 3, 4, 4 * few), (2 * few, 3, 2, 2), {"stride": 2}),
        ((few, 8 * few, 1, 3), (8 * few, 8 * few, 1, 1), {"stride": [1, 2]}),
        ((2, 4, 3, 2), (6 * few, 2, 2, 1), {"groups": 2}),
        ((1, 2, 3, 3), (4, 1, 2, 2), {"groups": 2, "padding": 1}),
        ((2, 3, 4, 3), (3, 1, 3, 2), {"groups": 3, "padding": 1, "stride": [2, 1]}),
        ((1, 8 * few, 2, 3), (8 * few, 1, 3, 3), {"groups": 8 * few, "padding": 1}),
    ]:
        yield case("sizes", inputs(x, weight), parameters)
    if few > 1:
        for x, weight, parameters in [
            ((3, 64, 9, 13), (128, 64, 3, 3), {"padding": 1}),
            ((2, 128, 8, 7), (72, 128, 3, 3), {"padding": 2, "stride": 2, "dilation": 2}),
            ((1, 304, 3, 5), (40, 304, 1, 1), {}),
            ((2, 3, 96, 90), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
            ((2, 3, 32, 48), (24, 3, 16, 16), {"stride": 16}),
            ((2, 128, 9, 9), (20, 128, 3, 3), {"padding": 1}),
            ((1, 70, 6, 5), (36, 70, 5, 5), {"padding": 2}),
            ((2, 128, 5, 5), (128, 64, 3, 3), {"groups": 2}),
            ((1, 8, 70, 70), (8, 1, 3, 3), {"groups": 8, "padding": 1}),
        ]:
            yield case("a network's", inputs(x, weight), parameters)
    x = values([[[[math.nan, 1, 2, 3]]]])
    yield case("NaN", {"x": x, "weight": values([[[[0, 1]]], [[[2, 3]]]])})


def max_pool2d(x, kernel_size, **parameters):
    return functional.max_pool2d(x, kernel_size, **parameters)


def avg_pool2d(x, kernel_size, **parameters):
    return functional.avg_pool2d(x, kernel_size, **parameters)


def pool_cases(*own):
    def cases(draw, case):
        yield case("plain", {"x": draw.normal(2, 2, 4, 5)}, {"kernel_size": 2}, types=())
        yield case("one image", {"x": draw.normal(2, 3, side(draw))}, {"kernel_size": [3, 2]})
        yield case("no images", {"x": draw.normal(0, 2, 3, 3)}, {"kernel_size": 2})
        for parameters in [
            {"kernel_size": 3, "stride": 2, "padding": 1},
            {"kernel_size": [2, 3], "stride": [1, 3], "padding": [1, 0], "ceil_mode": True},
            {"kernel_size": 2, "padding": 1, "ceil_mode": True},
            {"kernel_size": 1, "stride": 2},
            *own,
        ]:
            yield case("windows", {"x": draw.normal(1, 2, 5, side(draw) + 1)}, parameters)
        odd = values([[[[1, 1, math.nan, 2, -math.inf, -math.inf, math.inf, 0]]]])
        yield case("ties, NaN and infinities", {"x": odd}, {"kernel_size": [1, 2]})

    return cases


def batch_norm(x, running_mean, running_var, weight=None, bias=None, eps=1e-5):
    """PyTorch's own takes no statistics that have gradients."""
    return functional.batch_norm(
        x, running_mean.detach(), running_var.detach(), weight, bias, eps=eps
    )


def batch_norm_cases(draw, case):
    def inputs(*shape):
        statistics = {
            "running_mean": draw.normal(shape[1]),
            "running_var": draw.uniform(shape[1], low=0.5, high=2),
        }
        return {"x": draw.normal(*shape)} | statistics

    yield case("plain", inputs(2, 3), types=())
    for shape in [(2, 3, 2, side(draw)), (2, 1, 3)]:
        learned = {name: draw.normal(shape[1]) for name in ("weight", "bias")}
        yield case("learned", inputs(*shape) | learned, {"eps": 0.25})


def selecting(function):
    """For an op that picks elements, S is that of the gradients that each of them gets."""

    def answer(x, grad_y, **parameters):
        _, indices = function(x, **parameters, return_indices=True)

        def pick(x):
            return x.flatten(-2).gather(-1, indices.flatten(-2)).view_as(indices)

        return multilinear(pick)(x=x, grad_y=grad_y)

    return answer


REFERENCES = {
    "avg_pool2d": reference(
        avg_pool2d,
        pool_cases(
            {"kernel_size": 3, "stride": 2, "padding": 1, "count_include_pad": False},
            {"kernel_size": 4, "stride": 3, "padding": 1, "ceil_mode": True},
        ),
    ),
    "batch_norm": reference(batch_norm, batch_norm_cases, composite),
    "conv2d": reference(conv2d, conv2d_cases),
    "max_pool2d": reference(
        max_pool2d,
        pool_cases({"kernel_size": 2, "stride": 1, "padding": 1, "dilation": [2, 3]}),
        selecting,
    ),
}
