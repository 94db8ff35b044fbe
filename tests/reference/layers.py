"""The layers of networks."""

import math

import torch
from torch.nn import functional

from .building import composite, reference, side
from .case import PRECISE, values


def linear(x, weight, bias=None):
    return functional.linear(x, weight, bias)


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
    for shape in [(3,), (2, 2, 3), (2, 0, 3)]:
        yield case(
            "ranks", {"x": draw.normal(*shape), "weight": draw.normal(2, 3), "bias": draw.normal(2)}
        )


def matmul(a, b, transpose_a=False, transpose_b=False):
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def matmul_cases(draw, case):
    for a, b in [
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (2, 3, 2)),
        ((2, 2, 3), (3,)),
        ((2, 2, 3), (3, side(draw))),
        ((2, 3), (2, 3, 2)),
        ((side(draw), 1, 3), (side(draw), 3, 3)),
        ((2, 8, 8), (2, 8, 8)),
        ((2, 1, 2, 3), (3, 3, 2)),
        ((2, 2, 0), (2, 0, 3)),
        ((0, 2, 3), (1, 3, 2)),
    ]:
        yield case("shapes", {"a": draw.normal(*a), "b": draw.normal(*b)})
    for a, b, flags in [
        ((2, 3, 4), (3, 2), "a"),
        ((2, 4, 3), (2, 3), "b"),
        ((2, 3, 4), (2, 2, 3), "ab"),
    ]:
        parameters = {f"transpose_{name}": True for name in flags}
        yield case("transposed", {"a": draw.normal(*a), "b": draw.normal(*b)}, parameters)


def embedding(x, weight, padding_idx=None):
    return functional.embedding(x, weight, padding_idx)


def embedding_cases(draw, case):
    for shape in [(), (0,), (2, side(draw))]:
        yield case("shapes", {"x": draw.integers(*shape, below=4), "weight": draw.normal(4, 3)})
    for row in (0, -1):
        inputs = {"x": torch.tensor([0, 2, 1, 2], dtype=torch.int32), "weight": draw.normal(3, 2)}
        yield case("padding", inputs, {"padding_idx": row})


def norm(function):
    def normalize(x, normalized_shape=None, **others):
        learned = [others[name].shape for name in ("weight", "bias") if name in others]
        return function(x, normalized_shape or [*learned, x.shape[-1:]][0], **others)

    return normalize


def norm_cases(learned, eps):
    def cases(draw, case):
        for shape, last in [((3, side(draw)), 1), ((2, 2, 4), 2), ((0, 3), 1)]:
            inputs = {name: draw.normal(*shape[-last:]) for name in learned}
            yield case("learned", {"x": draw.normal(*shape)} | inputs, eps)
        yield case("plain", {"x": draw.normal(2, 5)}, eps, types=())
        yield case("plain", {"x": draw.normal(2, 2, 3)}, {"normalized_shape": [2, 3], "eps": 0.5})
        yield case("squares overflow FP16", {"x": draw.normal(2, 5, spread=3000)})

    return cases


def attention(query, key, value, **others):
    return functional.scaled_dot_product_attention(query, key, value, **others)


def attention_cases(draw, case):
    def inputs(batch=(2,), shared=(2,), keys=4):
        return {
            "query": draw.normal(*batch, 3, 4),
            "key": draw.normal(*shared, keys, 4),
            "value": draw.normal(*shared, keys, 2),
        }

    yield case("plain", inputs(keys=side(draw)), types=())
    yield case("shared keys", inputs((2, 2), (2, 1)), {"scale": 0.3})
    yield case("causal", inputs((), ()), {"is_causal": True})
    yield case("no keys", inputs(keys=0), types=PRECISE)
    seen = torch.tensor([[True, False, True, True], [False] * 4, [False, False, False, True]])
    yield case("flags", inputs() | {"attn_mask": seen})
    yield case("bias", inputs() | {"attn_mask": draw.normal(3, 4).masked_fill(~seen, -math.inf)})


REFERENCES = {
    "attention": reference(attention, attention_cases, composite),
    "embedding": reference(embedding, embedding_cases),
    "layer_norm": reference(
        norm(functional.layer_norm), norm_cases(["weight", "bias"], {}), composite
    ),
    "linear": reference(linear, linear_cases),
    "matmul": reference(matmul, matmul_cases),
    "rms_norm": reference(
        norm(functional.rms_norm), norm_cases(["weight"], {"eps": 1e-6}), composite
    ),
}
