"""Activations. A `scales` function gives S for the value and the slope; None is their own size."""

import math
from functools import partial

import torch
from torch.nn import functional

from .case import (
    EVERY_TYPE,
    EXTREMES,
    NOISE,
    PRECISE,
    WIDE_RANGE,
    Case,
    Reference,
    around,
    as_leaf,
    at_limits,
    expected,
    expected_gradient,
    values,
)


def case_of(title, draw, x, parameters, types=(), **others):
    inputs = {"x": x, **others, "grad_y": draw.signs(*x.shape) * draw.uniform(*x.shape, low=0.25)}
    tiles = x.dim() == 1 and x.numel() > 1
    return Case(title, inputs, parameters, types, tiles)


def elementwise_cases(draw, kinks, variants):
    for parameters in variants:
        yield case_of("random", draw, draw.magnitudes(draw.count), parameters)
        yield case_of("kinks", draw, values(kinks * 2), parameters, EVERY_TYPE)
        yield case_of("beside kinks", draw, around(kinks), parameters, PRECISE)
        for types, numbers in EXTREMES.items():
            yield case_of("extremes", draw, values(numbers), parameters, types)
    for shape in [(), (0,), (2, 0, 3), (2, 1, 3)]:
        yield case_of("shapes", draw, draw.normal(*shape), variants[0], EVERY_TYPE)


def elementwise(function, kinks=(), variants=({},), scales=lambda x, **_: (None, None)):
    def answer(x, grad_y, **parameters):
        leaf = as_leaf(x)
        y = function(leaf, **parameters)
        y.backward(grad_y)
        value_scale, slope_scale = scales(x, **parameters)
        gradient_scale = None if slope_scale is None else slope_scale * grad_y.abs()
        return {
            "y": expected(y.masked_fill(x.isnan(), math.nan), value_scale),
            "grad_x": expected_gradient(leaf, gradient_scale),
        }

    return Reference(
        at_limits(answer), partial(elementwise_cases, kinks=[0, *kinks], variants=variants)
    )


def noisy_slope(x):
    return None, NOISE


def gated_scales(gate):
    """For x * gate(x), whose slope adds gate(x) and x * gate'(x)."""

    def scales(x, **parameters):
        leaf = as_leaf(x)
        opening = gate(leaf, **parameters)
        opening.sum().backward()
        noise = NOISE * x.abs().clamp(max=40)
        return (x * opening).abs() + noise, opening + (x * leaf.grad).abs() + NOISE + 10 * noise

    return scales


def gelu_gate(x, approximate="none"):
    if approximate == "none":
        return torch.special.ndtr(x)
    return torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def hardsigmoid(x):
    """PyTorch's own gradient holds 1/6 as a float, even in float64."""
    return functional.relu6(x + 3) / 6


def soft_exponential(x, alpha):
    """Values and slopes from the table in docs/ops.md; by Taylor's series where that cancels."""
    u = 1 - alpha * (x + alpha)
    grows, inside = alpha > 0, (alpha >= 0) | ~(u <= 0)
    t = torch.where(alpha < 0, torch.log1p(-alpha * (x + alpha)), alpha * x)
    y = torch.where(grows, torch.expm1(t) / alpha + alpha, torch.where(alpha == 0, x, -t / alpha))
    by_x = torch.exp(torch.where(grows, t, -t))
    series = sum((-t) ** k / math.gamma(k + 3) for k in range(20))
    remainder = torch.where(t.abs() < 1, series, (torch.expm1(-t) + t) / t**2)
    by_alpha = torch.where(alpha < 0, by_x + y**2 * remainder, 1 + x**2 * by_x * remainder)
    by_alpha = torch.where(x == math.inf, x, by_alpha)
    by_alpha = torch.where(x == -math.inf, 1 + 1 / alpha**2, by_alpha)
    waived = (alpha < 0) & (u.abs() < 0.05)
    results = [torch.where(inside, result, 0) for result in (y, by_x, by_alpha)]
    return *results, (y - alpha).abs() + alpha.abs(), waived


def prelu(x, weight):
    leaves = [as_leaf(tensor.flatten()[None]) for tensor in (x, weight)]
    y = functional.prelu(leaves[0], leaves[1][0])
    y.sum().backward()
    y = y.masked_fill(leaves[1].isnan(), math.nan)
    results = [result.reshape(x.shape) for result in (y, leaves[0].grad, leaves[1].grad)]
    return *results, None, torch.tensor(False)


def channel_cases(draw, port, spread):
    rows = max(draw.count // 16, 2)
    for shape in [(rows, 5), (2, 3, rows), (2, 2, 2, rows), (0, 3), (2, 3, 0)]:
        learned = draw.normal(shape[1], spread=spread)
        yield case_of("channels", draw, draw.normal(*shape), {}, **{port: learned})
    for learned in (0.25, 2**-14, 0, -(2**-14), -0.25, math.nan):
        x = torch.cat([values([0]), draw.normal(draw.count // 2, spread=2)])
        yield case_of("shared", draw, x, {}, EVERY_TYPE, **{port: values([learned])})
    yield case_of("NaN", draw, values([math.nan, 1]), {}, EVERY_TYPE, **{port: values([0.5])})


def channelwise(function, port, cases):
    def answer(x, grad_y, **given):
        learned = torch.as_tensor(given[port], dtype=torch.float64)
        channels = learned.reshape([-1] + [1] * (x.dim() - 2))
        y, by_x, by_learned, scale, waived = function(x, channels.expand_as(x))
        unusable = waived | x.isnan() | channels.isnan()
        results = {
            "y": expected(y, scale, waived),
            "grad_x": expected(by_x * grad_y, None, unusable),
        }
        if torch.is_tensor(given[port]):
            total, size, unusable = (
                terms.double().sum_to_size(channels.shape).reshape(learned.shape)
                for terms in (by_learned * grad_y, (by_learned * grad_y).abs(), unusable)
            )
            results[f"grad_{port}"] = expected(total, size, unusable > 0)
        return results

    return Reference(at_limits(answer), cases)


def infinite_cases(draw, port):
    for x in (-math.inf, math.inf):
        learned = {port: values([0.5, 0, -0.5])}
        yield case_of("infinite", draw, values([[x] * 3]), {}, EVERY_TYPE, **learned)


def prelu_cases(draw):
    yield from channel_cases(draw, "weight", 1)
    for types, numbers in EXTREMES.items():
        yield case_of("extremes", draw, values(numbers), {}, types, weight=values([2**-14]))
    yield from infinite_cases(draw, "weight")


def soft_exponential_cases(draw):
    yield from channel_cases(draw, "alpha", 0.1)
    for alpha in (0.5, 2e-6, 0, -2e-6, -0.5):
        yield case_of("parameter", draw, draw.magnitudes(draw.count // 2), {"alpha": alpha})
    yield from infinite_cases(draw, "alpha")


def dimension_cases(draw, shapes, halves=False):
    for shape, dim in shapes:
        x = draw.normal(*shape, spread=3)
        grad_y = draw.normal(*(x.chunk(2, dim)[0] if halves else x).shape)
        yield Case("random", {"x": x, "grad_y": grad_y}, {} if dim == -1 else {"dim": dim})


def glu_cases(draw):
    n = max(draw.count // 16, 2)
    shapes = [((2 * n,), -1), ((n, 2), -1), ((2, 8 * n), -1), ((4, n), 0), ((2, 6, n), -2)]
    yield from dimension_cases(draw, [*shapes, ((0, 4), -1), ((3, 0), -1)], halves=True)
    for types, numbers in EXTREMES.items():
        x = torch.stack([values(numbers), draw.normal(len(numbers))])
        for halves in (x, x.flip(0)):
            inputs = {"x": halves, "grad_y": draw.uniform(1, len(numbers))}
            yield Case("extremes", inputs, {"dim": 0}, types)


def glu(x, grad_y, dim=-1):
    leaf = as_leaf(x)
    y = functional.glu(leaf, dim)
    y.backward(grad_y)
    signal = x.chunk(2, dim)[0]
    noise = torch.cat([torch.zeros_like(signal), NOISE * (signal * grad_y).abs()], dim)
    return {"y": expected(y), "grad_x": expected_gradient(leaf, noise)}


def softmax_cases(draw):
    n = max(draw.count // 16, 2)
    shapes = [((n, 5), -1), ((2, 16 * n + 1), -1), ((n, 3), 0), ((2, 3, 17), 1), ((2, n, 2), -2)]
    yield from dimension_cases(draw, [*shapes, ((), -1), ((3, 1), -1), ((0, 4), -1), ((3, 0), -1)])
    inf = math.inf
    odd = [[-inf, 0, 1], [-inf, -inf, -inf], [inf, 0, 1], [0, math.nan, 1], [-60000, 60000, 60000]]
    huge = [[1e38, -1e38, 0], [-1e30, -1e30, -1e30], [1e-39, 0, -90], [-200, -100, -104]]
    for rows, types in [(odd, EVERY_TYPE), (huge, WIDE_RANGE)]:
        for x, dim in [(values(rows), 1), (values(rows).T, 0), (values(rows).repeat(1, 9), 1)]:
            yield Case("extremes", {"x": x, "grad_y": draw.normal(*x.shape)}, {"dim": dim}, types)


def softmax(x, grad_y, dim=-1):
    leaf = as_leaf(x)
    y = functional.softmax(leaf, dim)
    y.backward(grad_y)
    scale = y * (grad_y.abs() + (y * grad_y.abs()).sum(dim, keepdim=True))
    return {"y": expected(y), "grad_x": expected_gradient(leaf, scale)}


def log_softmax(x, grad_y, dim=-1):
    leaf = as_leaf(x)
    y = functional.log_softmax(leaf, dim)
    y.backward(grad_y)
    scale = grad_y.abs() + y.exp() * grad_y.abs().sum(dim, keepdim=True)
    return {"y": expected(y, y.abs() + NOISE), "grad_x": expected_gradient(leaf, scale)}


REFERENCES = {
    "relu": elementwise(functional.relu),
    "relu6": elementwise(functional.relu6, [6]),
    "leaky_relu": elementwise(
        functional.leaky_relu, variants=[{}, {"negative_slope": -1.5}, {"negative_slope": 0}]
    ),
    "elu": elementwise(functional.elu, variants=[{}, {"alpha": 0.3}]),
    "celu": elementwise(functional.celu, variants=[{}, {"alpha": 0.25}, {"alpha": -2}]),
    "selu": elementwise(functional.selu),
    "gelu": elementwise(
        functional.gelu, variants=[{}, {"approximate": "tanh"}], scales=gated_scales(gelu_gate)
    ),
    "silu": elementwise(functional.silu, scales=gated_scales(torch.sigmoid)),
    "mish": elementwise(
        functional.mish, [20], scales=gated_scales(lambda x: functional.softplus(x).tanh())
    ),
    "sigmoid": elementwise(torch.sigmoid, scales=noisy_slope),
    "logsigmoid": elementwise(functional.logsigmoid),
    "hardsigmoid": elementwise(hardsigmoid, [-3, 3]),
    "hardswish": elementwise(
        functional.hardswish, [-3, 3], scales=lambda x: (None, (x.abs() < 3) * (x.abs() / 3 + 0.5))
    ),
    "hardtanh": elementwise(
        functional.hardtanh, [-1, 1, 0.25, 2.5], [{}, {"min_val": 0.25, "max_val": 2.5}]
    ),
    "tanh": elementwise(torch.tanh, scales=noisy_slope),
    "tanhshrink": elementwise(
        functional.tanhshrink, [0.17, 0.8], scales=lambda x: (NOISE * x.abs(), NOISE)
    ),
    "softplus": elementwise(
        functional.softplus, [20, 1.5], [{}, {"beta": 2, "threshold": 3}, {"beta": -0.5}]
    ),
    "softsign": elementwise(functional.softsign, scales=lambda x: (None, NOISE / (1 + x.abs()))),
    "softshrink": elementwise(
        functional.softshrink, [-0.5, 0.5, -2, 2], [{}, {"lambd": 2}, {"lambd": 0}]
    ),
    "hardshrink": elementwise(functional.hardshrink, [-0.5, 0.5, -2, 2], [{}, {"lambd": 2}]),
    "threshold": elementwise(functional.threshold, [0.5], [{"threshold": 0.5, "value": -7.1}]),
    "prelu": channelwise(prelu, "weight", prelu_cases),
    "soft_exponential": channelwise(soft_exponential, "alpha", soft_exponential_cases),
    "glu": Reference(glu, glu_cases),
    "softmax": Reference(softmax, softmax_cases),
    "log_softmax": Reference(log_softmax, softmax_cases),
}
