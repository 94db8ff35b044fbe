"""A case, the reference that answers it, and the values that cases are made of."""

import math
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

FLOAT_TYPES = {
    "FP16": torch.float16,
    "BF16": torch.bfloat16,
    "FP32": torch.float32,
    "FP64": torch.float64,
}
OTHER_TYPES = {
    "BOOL": torch.bool,
    "UINT8": torch.uint8,
    "INT8": torch.int8,
    "INT16": torch.int16,
    "INT32": torch.int32,
    "INT64": torch.int64,
}
DATATYPES = FLOAT_TYPES | OTHER_TYPES

# Types that can share a case, because its inputs are rounded to values that all of them hold.
EVERY_TYPE = ("FP16", "BF16", "FP32", "FP64")
WIDE_RANGE = ("BF16", "FP32", "FP64")
PRECISE = ("FP32", "FP64")
DOUBLE = ("FP64",)

# Where PyTorch's own formula cancels, its float64 result is off by some 1e-16 of what it cancelled.
# This share of that, added to S, covers it in FP64 and is far too small to matter to FP32.
NOISE = 1e-3


def datatype_of(tensor):
    return next(name for name, dtype in DATATYPES.items() if dtype == tensor.dtype)


def both_signs(*magnitudes):
    return [sign * magnitude for magnitude in magnitudes for sign in (1, -1)]


EXTREMES = {
    EVERY_TYPE: [math.nan, *both_signs(0, 2**-24, 2**-14, 0.01, 1, 9, 17, 21, 60000, math.inf)],
    WIDE_RANGE: both_signs(1e-39, 1e-20, 1e-7, 40, 87, 89, 104, 1e10, 1e20, 1e38),
    DOUBLE: both_signs(1e-310, 1e-160, 1e-17, 700, 710, 746, 1e100, 1e300),
}


@dataclass
class Case:
    """Float64 inputs take the type under test, and others keep theirs."""

    title: str
    inputs: dict[str, torch.Tensor]
    parameters: dict = field(default_factory=dict)
    types: tuple[str, ...] = ()  # none: the inputs are random, and suit any rounding
    tiles: bool = False  # repeating the inputs repeats the results, and multiplies their sums

    def rounded(self, types):
        def round_input(tensor):
            for name in types if tensor.dtype == torch.float64 else ():
                tensor = tensor.to(FLOAT_TYPES[name]).double()
            return tensor

        inputs = {name: round_input(tensor) for name, tensor in self.inputs.items()}
        return replace(self, inputs=inputs, types=types)


@dataclass
class Expected:
    """A result and its S: the sum of the magnitudes of the terms that it adds or subtracts."""

    value: torch.Tensor
    scale: torch.Tensor  # NaN where the result is unspecified


def expected(value, scale=None, unspecified=None):
    value = value.detach()
    magnitude = value.double().abs().nan_to_num(0, posinf=0)
    if scale is not None:
        magnitude = magnitude.fmax(torch.as_tensor(scale).detach())
    if unspecified is not None:
        magnitude = magnitude.masked_fill(unspecified, math.nan)
    return Expected(value, magnitude)


def expected_gradient(leaf, scale=None, unspecified=False):
    """A gradient is unspecified at NaN, and where PyTorch's is NaN."""
    return expected(leaf.grad, scale, leaf.isnan() | leaf.grad.isnan() | unspecified)


def at_limits(answer):
    """Where PyTorch makes NaN of an infinite input, takes its answer for a vast finite one."""
    vast = 1e100

    def is_infinite(given):
        return torch.is_tensor(given) and given.is_floating_point() and given.isinf().any()

    def merged(direct, near):
        missing = direct.value.isnan()
        limit = torch.where(near.value.abs() > vast**0.5, near.value * math.inf, near.value)
        return Expected(
            torch.where(missing, limit, direct.value),
            torch.where(missing, near.scale, direct.scale),
        )

    def limit_answer(**given):
        direct = answer(**given)
        finite = {
            name: each.clamp(-vast, vast) for name, each in given.items() if is_infinite(each)
        }
        if not finite:
            return direct
        near = answer(**given | finite)
        return {name: merged(result, near[name]) for name, result in direct.items()}

    return limit_answer


def describe_mismatch(result, wanted):
    """None if the result is within the bound of docs/ops.md."""
    if result.shape != wanted.value.shape:
        return f"the shape is {list(result.shape)}, not {list(wanted.value.shape)}"
    value, scale = wanted.value.double(), wanted.scale
    error = 2.3e-308 + 1e-12 * scale if result.dtype == torch.float64 else 1e-6 + 1e-5 * scale
    error = error.masked_fill(value.isinf() | (not result.is_floating_point()), 0)
    within = (result >= (value - error).to(result.dtype)) & (
        result <= (value + error).to(result.dtype)
    )
    wrong = ~(within | (result.isnan() & value.isnan()) | scale.isnan()).flatten()
    if not wrong.any():
        return None
    first = int(wrong.nonzero()[0])
    got, right = (tensor.flatten()[first].item() for tensor in (result, value))
    return f"element {first} is {got}, not {right} ({int(wrong.sum())} of {len(wrong)} are wrong)"


def as_leaf(tensor):
    return tensor.clone().requires_grad_()


def values(numbers):
    return torch.tensor(numbers, dtype=torch.float64)


def around(kinks):
    """Each kink, and its neighbours in FP32."""
    points = torch.tensor(kinks, dtype=torch.float32)
    return torch.cat([points, points.nextafter(points + 1), points.nextafter(points - 1)]).double()


class Draw:
    """Seeded random values. Cases size their tensors by `count`."""

    def __init__(self, seed, count):
        self._generator = np.random.RandomState(zlib.crc32(seed.encode()))
        self.count = count

    def normal(self, *shape, spread=1.0):
        return values(self._generator.normal(0, spread, shape))

    def uniform(self, *shape, low=0.0, high=1.0):
        return values(self._generator.uniform(low, high, shape))

    def integers(self, *shape, below):
        return torch.tensor(self._generator.randint(0, below, shape), dtype=torch.int64)

    def signs(self, *shape):
        return 2.0 * self.integers(*shape, below=2).double() - 1

    def magnitudes(self, *shape):
        """Of either sign, spread evenly over the logarithms from 0.001 to 30."""
        return self.signs(*shape) * 10 ** self.uniform(*shape, low=-3, high=1.5)


@dataclass
class Reference:
    """`answer` takes a case's inputs and parameters by name, and gives outputs and gradients."""

    answer: Callable[..., dict[str, Expected]]
    cases: Callable[[Draw], Iterable[Case]]

    def expect(self, case):
        return self.answer(**case.inputs, **case.parameters)
