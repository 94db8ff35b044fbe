"""The ops of programs on the samples that PyTorch tests its own with, beside PyTorch's results."""

import warnings
from contextlib import closing

import pytest
import torch
from reference.case import DATATYPES, datatype_of
from tensor_client import TensorClient

pytest.importorskip("expecttest", reason="PyTorch's samples need expecttest")

from torch.testing._internal.common_methods_invocations import op_db

DTYPES = (torch.float64, torch.float32, torch.bfloat16, torch.int64, torch.uint8)
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.bfloat16: 2e-2}

torch.set_num_threads(1)


class UnsupportedError(Exception):
    """The sample has a form that docs/ops.md does not offer."""


def unless(is_unsupported):
    if is_unsupported:
        raise UnsupportedError


def named(*names, ignored=()):
    """For an op whose arguments differ from PyTorch's only in their names."""

    def adapt(*positional, **keywords):
        unless(len(positional) > len(names) or set(keywords) - {*names, *ignored})
        given = dict(zip(names, positional, strict=False)) | keywords
        return {name: value for name, value in given.items() if name not in ignored}

    return adapt


def var(x, dim=None, unbiased=None, **others):
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    return {"x": x, "dim": dim, "correction": None if unbiased is None else int(unbiased)} | others


def peak(x, dim=None, keepdim=False):
    unless(dim is None)
    return {"x": x, "dim": dim, "keepdim": keepdim}


def concat(pieces, dim=0):
    # PyTorch lets an empty vector stand beside any shape.
    unless(len({each.dim() for each in pieces}) > 1 or pieces[0].dim() <= max(dim, -dim - 1))
    return {f"x{i}": each for i, each in enumerate(pieces)} | {"dim": dim}


def indexed(*more):
    def adapt(x, dim, index, *rest):
        unless(x.dim() == 0 or (more and rest[0].dim() != x.dim()))
        unless(more != ("source",) and more and rest[0].shape != index.shape)
        return {"x": x, "dim": dim, "index": index} | dict(zip(more, rest, strict=True))

    return adapt


def gather(x, dim, index):
    unless(index.dim() != x.dim())
    return {"x": x, "dim": dim, "index": index}


def arange(start, end=None, step=1, *, dtype=None, **_):
    start, end = (0, start) if end is None else (start, end)
    bounds = {"start": float(start), "end": float(end), "step": float(step)}
    if dtype is None:
        unless(any(isinstance(each, float) for each in (start, end, step)))
        return bounds
    unless(not dtype.is_floating_point and any(each % 1 or each < 0 for each in bounds.values()))
    return bounds | {"datatype": datatype_of(torch.empty(0, dtype=dtype))}


def halves_ties():
    """Whether PyTorch shares the gradient between an element and a bound that equals it."""
    x = torch.ones(1, requires_grad=True)
    return torch.autograd.grad(x.clamp(min=torch.ones(1)), x)[0] == 0.5


def clamp(x, *bounds):
    unless(
        any(torch.is_tensor(each) and (x == each).any() for each in bounds) and not halves_ties()
    )
    unless(any(torch.is_tensor(each) and each.dtype != x.dtype for each in bounds))
    return named("x", "min", "max")(x, *bounds)


def linear(x, weight, bias=None):
    unless(weight.dim() != 2 or (bias is not None and bias.dim() != 1))
    return {"x": x, "weight": weight, "bias": bias}


def attention(query, key, value, dropout_p=0, enable_gqa=False, **others):
    unless(dropout_p > 0 or (enable_gqa and query.shape[:-2] != key.shape[:-2]))
    return {"query": query, "key": key, "value": value} | others


def conv2d(x, weight, bias=None, **others):
    unless(isinstance(others.get("padding"), str))
    return {"x": x, "weight": weight, "bias": bias} | others


def pool(*own):
    def adapt(*positional, return_indices=False, **keywords):
        given = named("x", "kernel_size", "stride", "padding", *own)(*positional, **keywords)
        unless(return_indices or given.pop("divisor_override", None))
        return given

    return adapt


UNARY = "neg abs sign square sqrt rsqrt exp expm1 log log1p sin cos erf floor isnan logical_not"
BINARY = "add sub mul div pow minimum maximum eq ne lt le gt ge logical_and logical_or"
REDUCTIONS = "sum mean amax amin logsumexp"

# For each op, how to turn a sample's arguments into its inputs and parameters.
ADAPTERS = (
    {name: named("x") for name in UNARY.split()}
    | {name: named("a", "b") for name in BINARY.split()}
    | {name: named("x", "dim", "keepdim") for name in REDUCTIONS.split()}
    | {
        "clamp": clamp,
        "where": named("a", "condition", "b"),
        "var": var,
        "argmax": peak,
        "argmin": peak,
        "cumsum": named("x", "dim"),
        "topk": named("x", "k", "dim", "largest", "sorted", ignored=["sorted"]),
        "permute": named("x", "dims"),
        "slice": named("x", "dim", "start", "end", "step"),
        "concat": concat,
        "expand": named("x", "shape"),
        "squeeze": named("x", "dim"),
        "unsqueeze": named("x", "dim"),
        "arange": arange,
        "gather": gather,
        "index_select": indexed(),
        "index_copy": indexed("source"),
        "scatter_add": indexed("src"),
        "matmul": named("a", "b"),
        "linear": linear,
        "embedding": lambda weight, x, **others: named("x", "weight", "padding_idx")(
            x, weight, **others
        ),
        "layer_norm": named("x", "normalized_shape", "weight", "bias", "eps"),
        "rms_norm": named("x", "normalized_shape", "weight", "eps"),
        "attention": attention,
        "conv2d": conv2d,
        "max_pool2d": pool("dilation", "ceil_mode"),
        "avg_pool2d": pool("ceil_mode", "count_include_pad", "divisor_override"),
    }
)
LAYERS = ("linear", "embedding", "layer_norm", "rms_norm", "conv2d", "max_pool2d", "avg_pool2d")
ONLY_FLOATS = ("matmul", "linear", "conv2d", "max_pool2d", "avg_pool2d")
PYTORCH_NAMES = {
    "concat": "cat",
    "div": "div.no_rounding_mode",
    "attention": "nn.functional.scaled_dot_product_attention",
} | {name: f"nn.functional.{name}" for name in LAYERS}


@pytest.fixture
def client(daemon):
    with closing(TensorClient(daemon)) as connection:
        yield connection


def mapped(function, given):
    if isinstance(given, list | tuple) and any(map(torch.is_tensor, given)):
        return [function(each) for each in given]
    return function(given) if torch.is_tensor(given) else given


def as_double(tensor):
    return tensor.double().requires_grad_() if tensor.is_floating_point() else tensor


def split(name, positional, keywords):
    given = {k: v for k, v in ADAPTERS[name](*positional, **keywords).items() if v is not None}
    inputs = {port: each for port, each in given.items() if torch.is_tensor(each)}
    unless(any(each.dtype not in DATATYPES.values() for each in inputs.values()))
    unless(set(given) - set(inputs) & {"a", "b"})
    return inputs, {key: each for key, each in given.items() if key not in inputs}


def check_close(result, wanted, dtype):
    tolerance = TOLERANCES.get(result.dtype, 0) * (
        dtype.is_floating_point or result.is_floating_point()
    )
    scale = max([1, *wanted.detach().double().nan_to_num(0, 0, 0).abs().flatten().tolist()])
    torch.testing.assert_close(
        result,
        wanted.detach().to(result.dtype),
        rtol=tolerance,
        atol=tolerance * scale / 10,
        equal_nan=True,
    )


def check_sample(client, name, info, sample, dtype):
    positional = [sample.input, *sample.args]
    inputs, parameters = split(name, positional, sample.kwargs)
    results, _ = client.infer(f"/v2/models/{name}/infer", inputs, parameters)
    result, *_ = results.values()

    def first(outputs):
        return outputs[0] if isinstance(outputs, tuple) else outputs

    assert result.dtype == first(info(*positional, **sample.kwargs)).dtype
    # Floats are held against PyTorch's float64.
    positional = [mapped(as_double, each) for each in positional]
    keywords = {key: mapped(as_double, each) for key, each in sample.kwargs.items()}
    wanted = first(info(*positional, **keywords))
    check_close(result, wanted, dtype)
    if not wanted.requires_grad or (name == "topk" and dtype == torch.bfloat16):  # it has ties
        return

    upstream = torch.randn(wanted.shape).to(result.dtype)
    wanted.backward(upstream.double())
    gradients, _ = client.infer(
        f"/v2/models/{name}_grad/infer", inputs | {"grad_y": upstream}, parameters
    )
    for port, leaf in split(name, positional, keywords)[0].items():
        if leaf.grad is not None:
            check_close(gradients[f"grad_{port}"], leaf.grad, dtype)


@pytest.mark.parametrize("name", sorted(ADAPTERS))
def test_op_matches_pytorch_on_its_samples(client, name):
    (info,) = (each for each in op_db if each.full_name == PYTORCH_NAMES.get(name, name))
    checked = skipped = 0
    for dtype in DTYPES:
        if not info.supports_dtype(dtype, "cpu") or (
            name in ONLY_FLOATS and not dtype.is_floating_point
        ):
            continue
        torch.manual_seed(0)
        for sample in info.sample_inputs("cpu", dtype):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", UserWarning)  # of too few elements for var
                    check_sample(client, name, info, sample, dtype)
                checked += 1
            except UnsupportedError:
                skipped += 1
            except Exception as error:
                raise AssertionError(f"{dtype} {sample.summary()}") from error
    print(f"{name}: {checked} samples, and {skipped} of forms that are not offered")
    assert checked >= 3
