"""The generators of arithmetic, logic, reductions, layout and layers."""

import math

import torch
from drawing import Floats, Generator, any_dim, draw_along, indices, lengths, of_x, some, with_rank
from reference import arithmetic, draws, images, layers, layout, reductions
from reference.case import DATATYPES
from torch.nn import functional


def broadcasting(rng, shape):
    if rng.random() < 0.5:
        return shape
    return tuple(rng.choice([1, length]) for length in shape[rng.randint(0, len(shape)) :])


def elementwise(name, constant=(), **domains):
    def draw(rng, shape):
        return {
            port: Floats(broadcasting(rng, shape), domain) for port, domain in domains.items()
        }, {}

    return Generator(draw, lambda **given: getattr(torch, name)(*given.values()), set(constant))


def draw_where(rng, shape):
    inputs = {port: Floats(broadcasting(rng, shape)) for port in ("condition", "a", "b")}
    return inputs | rng.choice([{}, {"condition": indices(rng, shape, 2).bool()}]), {}


def draw_clamp(rng, shape):
    return {port: Floats(broadcasting(rng, shape), "distinct") for port in ("x", "min", "max")}, {}


def reduction(function, domain="real", **choices):
    def draw(rng, shape):
        dims = rng.sample(range(-len(shape), 0), rng.randint(min(len(shape), 1), len(shape)))
        parameters = some(rng, dim=[dims], keepdim=[True])
        return {"x": Floats(shape, domain)}, parameters | {
            name: rng.choice(each) for name, each in choices.items()
        }

    return Generator(draw, reductions.over_dims(function))


def along(formula, constant=(), **choices):
    def draw(rng, shape):
        inputs, parameters = draw_along(rng, shape)
        return {"x": Floats(inputs["x"].shape, "distinct")}, parameters | some(rng, **choices)

    return Generator(draw, formula, set(constant))


def draw_topk(rng, shape):
    inputs, parameters = along(None, largest=[False]).draw(rng, shape)
    return inputs, parameters | {"k": rng.randint(1, inputs["x"].shape[parameters["dim"]])}


def draw_reshape(rng, shape):
    return {"x": Floats(shape)}, {"shape": rng.choice([[-1], [1, -1], list(reversed(shape))])}


def draw_cast(rng, shape):
    return {"x": Floats(shape)}, {"datatype": rng.choice(["FP32", "FP64"])}


def draw_gather(rng, shape):
    inputs, parameters = draw_along(rng, shape)
    shape, dim = inputs["x"].shape, parameters["dim"]
    gathered = [rng.randint(1, length) for length in shape]
    gathered[dim] = rng.randint(1, 5)
    return inputs | {"index": indices(rng, gathered, shape[dim])}, parameters


def draw_index_select(rng, shape):
    inputs, parameters = draw_along(rng, shape)
    index = indices(rng, lengths(rng, 1), inputs["x"].shape[parameters["dim"]])
    return inputs | {"index": index}, parameters


def draw_scatter_add(rng, shape):
    inputs, parameters = draw_gather(rng, shape)
    return inputs | {"src": Floats(tuple(inputs["index"].shape))}, parameters


def draw_index_copy(rng, shape):
    inputs, parameters = draw_along(rng, shape)
    source, dim = list(inputs["x"].shape), parameters["dim"]
    index = rng.sample(range(source[dim]), rng.randint(1, source[dim]))
    source[dim] = len(index)
    return inputs | {"index": torch.tensor(index), "source": Floats(tuple(source))}, parameters


def draw_permute(rng, shape):
    return {"x": Floats(shape)}, {"dims": rng.sample(range(len(shape)), len(shape))}


def draw_slice(rng, shape):
    inputs, parameters = draw_along(rng, shape)
    start = rng.randrange(inputs["x"].shape[parameters["dim"]])
    return inputs, parameters | some(rng, start=[start], end=[start + 1, 9], step=[2])


def draw_concat(rng, shape):
    inputs, parameters = draw_along(rng, shape)
    pieces = [list(inputs["x"].shape) for _ in range(5)]
    for piece in pieces:
        piece[parameters["dim"]] = rng.randint(1, 2)
    return {f"x{i}": Floats(tuple(piece)) for i, piece in enumerate(pieces)}, parameters


def draw_expand(rng, shape):
    return {"x": Floats(broadcasting(rng, shape))}, {"shape": list(shape)}


def draw_unsqueeze(rng, shape):
    return {"x": Floats(shape[:3])}, {"dim": any_dim(rng, (*shape[:3], 1))}


def draw_linear(rng, shape):
    shape = shape or lengths(rng, 2)
    width = rng.choice([shape[0], rng.randint(1, 4)])
    return {"x": Floats(shape), "weight": Floats((width, shape[-1])), "bias": Floats((width,))}, {}


def draw_matmul(rng, shape):
    shape = shape if len(shape) >= 2 else lengths(rng, 3)
    inputs, parameters = {}, {}
    for port, matrix in ("a", shape[-2:]), ("b", (shape[-1], rng.randint(1, 4))):
        is_transposed = parameters[f"transpose_{port}"] = rng.random() < 0.3
        inputs[port] = Floats(broadcasting(rng, shape[:-2]) + matrix[:: -1 if is_transposed else 1])
        if not is_transposed and rng.random() < 0.25:
            inputs[port] = Floats(shape[-1:])
    return inputs, parameters


def draw_embedding(rng, shape):
    table = with_rank(rng, shape, 2)
    index = indices(rng, lengths(rng, rng.randint(0, 2)), table[0])
    return {"x": index, "weight": Floats(table)}, some(rng, padding_idx=[0])


def rms_norm(x, normalized_shape, eps, weight=1):
    """PyTorch's own norms fail on some of the higher derivatives."""
    dims = list(range(-len(normalized_shape), 0))
    return x * (x.square().mean(dims, keepdim=True) + eps).rsqrt() * weight


def layer_norm(x, normalized_shape, bias=0, **others):
    dims = list(range(-len(normalized_shape), 0))
    return rms_norm(x - x.mean(dims, keepdim=True), normalized_shape, **others) + bias


def norm(formula, *learned):
    def draw(rng, shape):
        shape = shape or lengths(rng, 2)
        last = shape[rng.randrange(len(shape)) :]
        inputs = {"x": Floats(shape)} | {port: Floats(last) for port in learned}
        # A small eps would magnify the rounding of a row that is constant.
        return inputs, {"normalized_shape": list(last), "eps": 0.1}

    return Generator(draw, formula)


def draw_attention(rng, shape):
    *batch, queries, width = shape if len(shape) >= 2 else lengths(rng, 3)
    keys = rng.randint(1, 4)
    return {
        "query": Floats((*batch, queries, width)),
        "key": Floats((*broadcasting(rng, tuple(batch)), keys, width)),
        "value": Floats((*batch, keys, rng.randint(1, 4))),
        "attn_mask": Floats(broadcasting(rng, (*batch, queries, keys))),
    }, some(rng, is_causal=[True], scale=[0.7])


def attention(query, key, value, attn_mask=0, is_causal=False, scale=None):
    """PyTorch's own has no second derivative, and takes no mask when it is causal."""
    scores = query @ key.mT * (scale or query.shape[-1] ** -0.5) + attn_mask
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1) > 0, -math.inf)
    return scores.softmax(-1) @ value


def draw_images(rng, shape):
    return shape if len(shape) in (3, 4) else lengths(rng, 4)


def draw_conv2d(rng, shape):
    shape = draw_images(rng, shape)
    groups = rng.choice([1, shape[-3]])
    outputs = groups * rng.randint(1, 2)
    window = [rng.randint(1, length) for length in shape[-2:]]
    return {
        "x": Floats(shape),
        "weight": Floats((outputs, shape[-3] // groups, *window)),
        "bias": Floats((outputs,)),
    }, {"groups": groups} | some(rng, stride=[2, [1, 2]], padding=[1, [0, 1]])


def pool(formula, domain, **choices):
    def draw(rng, shape):
        shape = draw_images(rng, shape)
        window = [rng.randint(1, length) for length in shape[-2:]]
        others = some(rng, stride=[1, 2], padding=[[each // 2 for each in window]], **choices)
        return {"x": Floats(shape, domain)}, {"kernel_size": window} | others

    return Generator(draw, formula)


def draw_batch_norm(rng, shape):
    shape = shape if len(shape) >= 2 else lengths(rng, 3)
    inputs = {"x": Floats(shape), "running_mean": Floats(shape[1:2])}
    inputs |= {"running_var": Floats(shape[1:2], "count")}
    return inputs | {port: Floats(shape[1:2]) for port in ("weight", "bias")}, {"eps": 0.1}


def batch_norm(x, running_mean, running_var, eps, weight=1, bias=0):
    """PyTorch's own fails on some second derivatives."""
    channels_last = (x.movedim(1, -1) - running_mean.detach()) * (
        running_var.detach() + eps
    ).rsqrt()
    return (channels_last * weight + bias).movedim(-1, 1)


def drawing(formula, constant=(), parameters=None, **domains):
    def draw(rng, shape):
        shape = shape or lengths(rng, 2)
        inputs = {port: Floats(shape, domain) for port, domain in domains.items()}
        return inputs | {"generator": indices(rng, [2], 1000)}, parameters or {}

    return Generator(draw, formula, set(constant))


COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or")

BUILDING_GENERATORS = (
    {
        name: elementwise(name, x="real")
        for name in ("neg", "square", "exp", "expm1", "sin", "cos", "erf")
    }
    | {name: elementwise(name, x="distinct") for name in ("abs", "sign", "floor")}
    | {name: elementwise(name, x="count") for name in ("sqrt", "rsqrt", "log", "log1p")}
    | {name: elementwise(name, a="real", b="real") for name in ("add", "sub", "mul")}
    | {name: elementwise(name, a="distinct", b="distinct") for name in ("minimum", "maximum")}
    | {name: elementwise(name, "ab", a="distinct", b="distinct") for name in COMPARISONS}
    | {name: elementwise(name, "x", x="distinct") for name in ("isnan", "logical_not")}
    | {name: reduction(getattr(torch, name)) for name in ("sum", "mean", "logsumexp")}
    | {name: reduction(getattr(torch, name), "distinct") for name in ("amax", "amin")}
    | {
        name: along(of_x(getattr(torch, name)), "x", keepdim=[True])
        for name in ("argmax", "argmin")
    }
    | {
        "div": elementwise("div", a="real", b="count"),
        "pow": elementwise("pow", a="probability", b="count"),
        "clamp": Generator(draw_clamp, arithmetic.clamp, needed={"max"}),
        "where": Generator(
            draw_where, lambda condition, a, b: torch.where(condition != 0, a, b), {"condition"}
        ),
        "var": reduction(torch.var, correction=[0, 0.5]),
        "cumsum": along(reductions.cumsum, reverse=[True]),
        "topk": Generator(draw_topk, reductions.topk),
        "gather": Generator(draw_gather, lambda x, index, dim: x.gather(dim, index)),
        "index_select": Generator(draw_index_select, layout.index_select),
        "scatter_add": Generator(draw_scatter_add, of_x(torch.scatter_add)),
        "index_copy": Generator(draw_index_copy, of_x(torch.index_copy)),
        "permute": Generator(draw_permute, of_x(torch.permute)),
        "slice": Generator(draw_slice, layout.slice_along),
        "concat": Generator(draw_concat, layout.concat),
        "expand": Generator(draw_expand, lambda x, shape: x.expand(shape)),
        "squeeze": Generator(draw_along, layout.squeeze),
        "unsqueeze": Generator(draw_unsqueeze, layout.unsqueeze),
        "arange": Generator(lambda rng, _: ({}, {"end": rng.randint(1, 4)}), layout.arange),
        "reshape": Generator(draw_reshape, lambda x, shape: x.reshape(shape)),
        "cast": Generator(draw_cast, lambda x, datatype: x.to(DATATYPES[datatype])),
        "detach": Generator(lambda _, shape: ({"x": Floats(shape)}, {}), lambda x: x, {"x"}),
        "linear": Generator(draw_linear, layers.linear),
        "matmul": Generator(draw_matmul, layers.matmul),
        "embedding": Generator(draw_embedding, of_x(functional.embedding)),
        "layer_norm": norm(layer_norm, "weight", "bias"),
        "rms_norm": norm(rms_norm, "weight"),
        "attention": Generator(draw_attention, attention),
        "conv2d": Generator(draw_conv2d, images.conv2d),
        "max_pool2d": pool(images.max_pool2d, "distinct", ceil_mode=[True]),
        "avg_pool2d": pool(images.avg_pool2d, "real", ceil_mode=[True], count_include_pad=[False]),
        "batch_norm": Generator(draw_batch_norm, batch_norm, {"running_mean", "running_var"}),
        "uniform": drawing(draws.uniform, parameters={"shape": [2, 3], "datatype": "FP64"}),
        "randint": drawing(draws.randint, parameters={"shape": [4], "high": 3}),
        "normal": drawing(
            draws.normal, ("mean", "std"), {"datatype": "FP64"}, mean="real", std="count"
        ),
        "categorical": drawing(draws.categorical, ["logits"], logits="real"),
        "dropout": drawing(draws.dropout, x="real"),
    }
)
