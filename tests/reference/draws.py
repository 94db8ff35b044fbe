"""The random ops, by a Philox generator in NumPy."""

import math

import numpy as np
import torch

from .case import DATATYPES, EVERY_TYPE, Case, Reference, expected, values

WORD = 2**32 - 1


def random_bits(generator, shape):
    """Two 64-bit numbers for each position, from Philox4x32-10."""
    seed, counter = (number % 2**64 for number in generator.tolist())
    position = np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)
    zero = 0 * position
    a, b, c, d = position, zero, zero + (counter & WORD), zero + (counter >> 32)
    for step in range(10):
        keys = (seed + step * 0x9E3779B9) & WORD, ((seed >> 32) + step * 0xBB67AE85) & WORD
        low, high = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = high >> 32 ^ b ^ keys[0], high & WORD, low >> 32 ^ d ^ keys[1], low & WORD
    return b << 32 | a, d << 32 | c


def fractions(generator, shape):
    return [values(((bits >> 12) + 0.5) * 2.0**-52) for bits in random_bits(generator, shape)]


def uniform(generator, shape=(), low=0, high=1, datatype="FP32"):
    drawn = low + (high - low) * fractions(generator, shape)[0]
    return torch.where(drawn.to(DATATYPES[datatype]).double() >= high, low, drawn)


def randint(generator, high, shape=(), low=0, datatype="INT64"):
    offsets = random_bits(generator, shape)[0] % np.uint64(high - low)
    return (low + torch.tensor(offsets.astype(np.int64))).to(DATATYPES[datatype])


def normal(generator, mean=0, std=1, shape=(), datatype=None):
    shape = np.broadcast_shapes(shape, np.shape(mean), np.shape(std))
    first, second = fractions(generator, shape)
    return mean + std * (-2 * first.log()).sqrt() * (math.pi * (second - 0.5)).sin()


def categorical(logits, generator):
    return (logits - (-fractions(generator, logits.shape)[0].log()).log()).argmax(-1)


def dropout(x, generator, p=0.5, training=True):
    is_kept = uniform(generator, x.shape).float() >= p
    return x * is_kept * (1 / (1 - p) if p < 1 else 0) if training else x


def state(draw):
    return {"generator": draw.integers(2, below=2000) - 1000}


def uniform_cases(draw):
    for datatype in EVERY_TYPE:
        for parameters in [{"shape": [draw.count]}, {"shape": [2, 3], "low": -3, "high": 0.5}, {}]:
            yield Case("ranges", state(draw), parameters | {"datatype": datatype}, (datatype,))
    yield Case("empty", state(draw), {"shape": [0, 2]}, ("FP32",))


def randint_cases(draw):
    for parameters in [
        {"high": 7},
        {"low": -128, "high": 128, "datatype": "INT8"},
        {"low": 5, "high": 6},
    ]:
        yield Case("ranges", state(draw), parameters | {"shape": [draw.count]}, EVERY_TYPE)


def normal_cases(draw):
    for datatype in EVERY_TYPE:
        parameters = {"shape": [draw.count], "mean": 2, "std": 0.5, "datatype": datatype}
        yield Case("parameters", state(draw), parameters, (datatype,))
    yield Case("inputs", {"mean": draw.normal(2, 3), "std": draw.uniform(3)} | state(draw))
    yield Case("inputs", {"mean": draw.normal(3)} | state(draw), {"shape": [2, 1]}, EVERY_TYPE)


def categorical_cases(draw):
    for shape in [(draw.count, 3), (2, 2, draw.count), (1,), (0, 2)]:
        yield Case("shapes", {"logits": draw.normal(*shape)} | state(draw), {}, EVERY_TYPE)
    masked = values([[-math.inf, -60000, -math.inf], [60000, 0, 0]])
    yield Case("masked", {"logits": masked} | state(draw), {}, EVERY_TYPE)


def dropout_cases(draw):
    for parameters in [{}, {"p": 0.1}, {"p": 0}, {"p": 1}, {"training": False}]:
        yield Case("rates", {"x": draw.normal(2, draw.count)} | state(draw), parameters, EVERY_TYPE)
    yield Case("NaN", {"x": values([math.nan] * 6)} | state(draw), {}, EVERY_TYPE)


def reference(function, cases):
    """The terms that a draw adds are about 1."""
    return Reference(lambda **given: {"y": expected(function(**given), 1)}, cases)


REFERENCES = {
    "uniform": reference(uniform, uniform_cases),
    "randint": reference(randint, randint_cases),
    "normal": reference(normal, normal_cases),
    "categorical": reference(categorical, categorical_cases),
    "dropout": reference(dropout, dropout_cases),
}
