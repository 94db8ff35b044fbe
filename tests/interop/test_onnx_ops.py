"""Forms of ONNX's ops that its node tests leave out, beside ONNX Runtime, and their gradients."""

import itertools
import re

import numpy as np
import onnx
import onnx_calls
import onnxruntime
import pytest
import torch
from harness import ROOT, RefusedError
from onnx import helper, numpy_helper
from torch.nn import functional

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def case(op, *inputs, opset=23, **attributes):
    """An array is an input of the model, a list is a constant, and None is left out."""
    label = " ".join([op, *(f"{name}={value}" for name, value in attributes.items())])
    return pytest.param(op, inputs, opset, attributes, id=label)


def constant(values):
    return np.array(values, np.float32 if isinstance(np.ravel(values)[0], float) else np.int64)


def model_of(op, inputs, opset, attributes):
    """Returns its feeds too."""
    names = ["" if each is None else f"x{i}" for i, each in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feeds = {name: each for name, each in given.items() if isinstance(each, np.ndarray)}
    constants = [
        numpy_helper.from_array(constant(each), name)
        for name, each in given.items()
        if isinstance(each, list)
    ]
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for name, each in feeds.items()
    ]
    node = helper.make_node(op, names, ["y"], **attributes)
    graph = helper.make_graph([node], op, ports, [onnx.ValueInfoProto(name="y")], constants)
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


IMAGE = floats(2, 4, 7, 6)
LINE = floats(2, 4, 9)
CUBE = floats(2, 3, 4)
WINDOWS = [
    {"strides": [2, 1], "pads": [0, 1, 2, 0]},
    {"strides": [3, 2], "auto_pad": "SAME_UPPER"},
    {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
    {"dilations": [2, 1], "pads": [2, 1, 2, 1]},
]
POOLS = [
    *WINDOWS,
    {"strides": [2, 3], "pads": [1, 0, 0, 1], "ceil_mode": 1},
    {"strides": [3, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1},
]
MODES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
HEADS = [floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 8)]

SMOOTH = [
    *(case("Conv", IMAGE, floats(6, 2, 3, 2), floats(6), group=2, **each) for each in WINDOWS),
    *(
        case("ConvTranspose", IMAGE, floats(4, 3, 3, 3), floats(6), group=2, **each)
        for each in WINDOWS
    ),
    case("Conv", LINE, floats(4, 1, 3), group=4, strides=[2], pads=[2, 0]),
    case("ConvTranspose", LINE, floats(4, 2, 3), strides=[3], output_padding=[2], pads=[3, 1]),
    *(case("MaxPool", IMAGE, kernel_shape=[3, 2], **each) for each in POOLS),
    *(
        case("AveragePool", IMAGE, kernel_shape=[3, 2], count_include_pad=counts, **each)
        for each, counts in itertools.product(POOLS, [0, 1])
    ),
    case("LpPool", LINE, kernel_shape=[3], strides=[2], p=3),
    case("LRN", IMAGE, size=3, alpha=0.5),
    *(
        case("Resize", IMAGE, None, *scale, mode=mode, coordinate_transformation_mode=coordinates)
        for mode, coordinates in itertools.product(["nearest", "linear", "cubic"], MODES)
        for scale in ([[1.0, 1.0, 1.75, 0.5]], [None, [2, 4, 3, 11]])
    ),
    case("Resize", IMAGE, None, None, [2, 4, 3, 2], mode="linear", antialias=1, exclude_outside=1),
    *(case("Pad", CUBE, [0, 2, -1, 1, 1, 2], mode=mode) for mode in ["constant", "edge"]),
    *(case("Pad", CUBE, [0, 2, 1, 1, 1, 3], mode=mode) for mode in ["reflect", "wrap"]),
    case("Slice", CUBE, [2**63 - 1, 1], [-(2**63), 2**63 - 1], [-1, 1], [-3, 2]),
    case("Tile", CUBE, [2, 1, 3]),
    case("Trilu", CUBE, np.array(1), upper=0),
    case("Softmax", CUBE, opset=11),
    case("LogSoftmax", CUBE, opset=11, axis=-2),
    case("ReduceProd", IMAGE[:1, :2], [-1, 2]),
    case("ReduceL2", CUBE, opset=11, axes=[0, 2], keepdims=0),
    case("ReduceLogSumExp", CUBE, [1]),
    case("CumSum", CUBE, [1], exclusive=1, reverse=1),
    case("Gather", CUBE, np.array([[-1, 0], [2, -3]], np.int32), axis=1),
    case("Gather", floats(5, 3), np.array(-2)),
    case("GatherElements", CUBE, RANDOM.integers(-4, 4, (2, 2, 5)), axis=2),
    case("GatherND", CUBE, np.array([[[-1, 3], [0, -4]], [[1, 1], [2, 0]]]), batch_dims=1),
    case("ScatterND", CUBE, np.array([[1, -1], [0, 0]]), floats(2, 4)),
    case("ScatterND", CUBE, np.array([[1], [-1]]), floats(2, 3, 4), reduction="add"),
    case("ScatterElements", CUBE, np.array([[[-1, 0]], [[1, 2]]]), floats(2, 1, 2), axis=1),
    case("Gemm", floats(3, 2), floats(4, 3), floats(2, 1), transA=1, transB=1, alpha=2.0, beta=0.5),
    case("Einsum", IMAGE, floats(2, 4, 5, 6), equation="bhqd,bhkd->bhqk"),
    case("Einsum", IMAGE, floats(6, 3), floats(3, 7), equation="...Qd, de, eQ -> e..."),
    case("Einsum", CUBE, floats(5), equation="cab,d"),
    case("InstanceNormalization", IMAGE, floats(4), floats(4)),
    case("GroupNormalization", IMAGE, floats(4), floats(4), num_groups=2),
    case("LayerNormalization", CUBE, floats(4), floats(3, 1), axis=1),
    case("LpNormalization", CUBE, axis=1),
    case("Attention", *HEADS, floats(3, 5), softcap=2.0),
    case("Attention", *HEADS, RANDOM.random((2, 1, 3, 5)) < 0.8),
    case("PRelu", CUBE, floats(3, 1)),
    case("Sinh", CUBE),
    case("Cosh", CUBE),
]

WIDE = np.array([2**63 - 1, -(2**63) + 1, 2**53 + 1, -(2**40) - 7, 300, -129, -1, 0])
EXACT = [
    case("Gather", [[float(i)] * 32 for i in range(40)], np.array([[-1, 0], [39, -40]])),
    *(case("Cast", WIDE, to=to) for to in range(1, 8)),
    case("Cast", WIDE.view(np.uint64), to=onnx.TensorProto.INT64),
    case("Div", WIDE, np.array([[3], [-7], [2**53 + 1]])),
    case("Div", WIDE.view(np.uint64), np.array(3, np.uint64)),
    case("Mod", WIDE, np.array([[3], [-7]])),
    case("Mod", WIDE.astype(np.int32), np.array([[3], [-7]], np.int32), fmod=1),
    case("ReduceMean", np.array([[-7, 2], [9, 4]], np.int32), [1]),
    case("Round", np.array([0.49999997, -2.5, 3.5, 2**23 + 1, np.inf, np.nan], np.float32)),
]


def run(daemon, model, *feeds):
    onnx_calls.load(daemon, "op", model)
    try:
        return [onnx_calls.infer(daemon, "op", each)["y"] for each in feeds]
    finally:
        onnx_calls.delete(daemon, "op")


@pytest.mark.parametrize(("op", "inputs", "opset", "attributes"), SMOOTH + EXACT)
def test_it_matches_onnx_runtime(daemon, op, inputs, opset, attributes):
    model, feeds = model_of(op, inputs, opset, attributes)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    (expected,) = session.run(None, feeds)
    (actual,) = run(daemon, model, feeds)
    if expected.dtype.kind == "f" and op != "Round":
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-5, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def gradients_of(daemon, model, feeds, upstream):
    """Of the sum of y times `upstream`, by each float input."""
    names = [name for name, array in feeds.items() if is_float(array)]
    steps = [
        {"op": "model", "parameters": {"name": "op"}, "inputs": {name: name for name in feeds}},
        {"op": "mul", "inputs": {"a": "y", "b": "upstream"}, "outputs": {"y": "terms"}},
        {"op": "sum", "inputs": {"x": "terms"}, "outputs": {"y": "loss"}},
        {
            "op": "gradients",
            "inputs": {"loss": "loss", **{f"x{i}": name for i, name in enumerate(names)}},
            "outputs": {f"y{i}": f"by_{name}" for i, name in enumerate(names)},
        },
    ]
    onnx_calls.load(daemon, "op", model)
    try:
        outputs = onnx_calls.run(daemon, steps, {**feeds, "upstream": upstream})
    finally:
        onnx_calls.delete(daemon, "op")
    return {name: outputs[f"by_{name}"] for name in names}


@pytest.mark.parametrize(("op", "inputs", "opset", "attributes"), SMOOTH)
def test_its_gradients_match_differences(daemon, op, inputs, opset, attributes):
    inputs = [each.astype(float) if is_float(each) else each for each in inputs]
    model, feeds = model_of(op, inputs, opset, attributes)
    random = np.random.default_rng(1)
    steps = {name: 1e-6 * random.normal(size=x.shape) for name, x in feeds.items() if is_float(x)}
    moved = [{**feeds, **{k: feeds[k] + sign * v for k, v in steps.items()}} for sign in (1, -1)]
    after, before = run(daemon, model, *moved)
    upstream = random.normal(size=after.shape)
    gradients = gradients_of(daemon, model, feeds, upstream)
    change = sum((gradients[name] * step).sum() for name, step in steps.items())
    assert change == pytest.approx(((after - before) * upstream).sum() / 2, rel=1e-5)


# Padding and Relu make rows of zeros, and ties.
EDGES = np.array([[[0, 0, 0, 0], [0, 2, 2, -1], [0, 0, 3, -3], [1, 1, 6, 6]]], np.float32)
MASKED = np.where(EDGES == 2, -np.inf, EDGES)
SEES = np.tril(np.ones((4, 4), bool), -1)


def standardized(x):
    return (x - x.mean(2, keepdim=True)) / (x.std(2, correction=0, keepdim=True) + 1e-9)


def edge(formula, *arguments, **named):
    each = case(*arguments, **named)
    return pytest.param(formula, *each.values, id=each.id)


@pytest.mark.parametrize(
    ("formula", "op", "inputs", "opset", "attributes"),
    [
        edge(torch.abs, "Abs", EDGES),
        edge(torch.relu, "Relu", EDGES),
        edge(functional.leaky_relu, "LeakyRelu", EDGES),
        edge(functional.prelu, "PRelu", EDGES, floats(1)),
        edge(functional.elu, "Elu", EDGES),
        edge(functional.selu, "Selu", EDGES),
        edge(functional.hardswish, "HardSwish", EDGES),
        edge(functional.softplus, "Softplus", 100 * EDGES),
        edge(functional.mish, "Mish", 100 * EDGES),
        edge(functional.silu, "Swish", 100 * EDGES, opset=24),
        edge(torch.maximum, "Max", EDGES, EDGES.swapaxes(1, 2).copy()),
        edge(torch.pow, "Pow", abs(EDGES), np.array([0, 1, 2, 3], np.float32)),
        edge(lambda x: x.amax(2), "ReduceMax", EDGES, [2], keepdims=0),
        edge(lambda x: x.prod(2), "ReduceProd", EDGES, [2], keepdims=0),
        edge(lambda x: x.norm(1, 2), "ReduceL1", EDGES, [2], keepdims=0),
        edge(lambda x: x.norm(2, 2), "ReduceL2", EDGES, [2], keepdims=0),
        edge(lambda x: x.logsumexp(2), "ReduceLogSumExp", MASKED, [2], keepdims=0),
        edge(lambda x: x.softmax(2), "Softmax", MASKED),
        edge(lambda x: functional.normalize(x, dim=2, eps=1), "LpNormalization", EDGES),
        edge(standardized, "MeanVarianceNormalization", EDGES, axes=[2]),
        edge(lambda x: functional.lp_pool1d(x, 2, 2, 1), "LpPool", EDGES, kernel_shape=[2]),
        edge(lambda x: functional.max_pool1d(x, 2, 1), "MaxPool", EDGES, kernel_shape=[2]),
        edge(lambda x: x.amax(2, keepdim=True), "GlobalMaxPool", EDGES),
        edge(lambda x: functional.local_response_norm(x, 3), "LRN", EDGES[..., None], size=3),
        edge(lambda x, w: functional.layer_norm(x, [4], w), "LayerNormalization", EDGES, floats(4)),
        edge(
            lambda x, w: functional.rms_norm(x, [4], w, 1e-5), "RMSNormalization", EDGES, floats(4)
        ),
        edge(functional.scaled_dot_product_attention, "Attention", *3 * [EDGES[None] / 4], SEES),
    ],
)
def test_its_gradients_at_an_edge_are_pytorchs(daemon, formula, op, inputs, opset, attributes):
    model, feeds = model_of(op, inputs, opset, attributes)
    tensors = {name: torch.tensor(x, requires_grad=is_float(x)) for name, x in feeds.items()}
    y = formula(*tensors.values())
    upstream = np.random.default_rng(1).standard_normal(y.shape, np.float32)
    y.backward(torch.from_numpy(upstream))
    for name, gradient in gradients_of(daemon, model, feeds, upstream).items():
        np.testing.assert_allclose(gradient, tensors[name].grad, 1e-4, 1e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("op", "inputs", "opset", "attributes"),
    [
        case("Gather", CUBE, np.array([3]), axis=1),
        case("Gather", CUBE, np.array([-4]), axis=1),
        case("GatherND", CUBE, np.array([[0, 3]])),
        case("ScatterND", CUBE, np.array([[0, 3]]), floats(1, 4)),
    ],
)
def test_an_index_out_of_range_is_an_error(daemon, op, inputs, opset, attributes):
    with pytest.raises(
        RefusedError, match=rf"400: .*node \"y\" \({op}\b.*: element . is an index out"
    ):
        run(daemon, *model_of(op, inputs, opset, attributes))


@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("target", [np.uint8, np.int8, np.int32, np.int64, np.uint64])
def test_a_cast_saturates_floats(daemon, source, target):
    """T5 and MPNet cast log(0) in each call."""
    low, high = np.iinfo(target).min, np.iinfo(target).max
    numbers = [-300, -1.5, -0.5, 2.75, 127.5, 128, 255.5, 256, 60000]
    x = np.array([-np.inf, np.inf, np.nan, *numbers], source)
    to = helper.np_dtype_to_tensor_dtype(np.dtype(target))
    (y,) = run(daemon, *model_of("Cast", [x], 23, {"to": to}))
    assert y.tolist() == [low, high, 0, *(min(max(int(each), low), high) for each in numbers)]


@pytest.mark.skipif(not (ROOT / "README.md").exists(), reason="this is not a checkout")
def test_the_page_lists_the_ops_that_are_supported(daemon):
    supported = set()
    names = {each.name for each in onnx.defs.get_all_schemas() if not each.domain}
    for name in names:
        with pytest.raises(RefusedError) as refusal:
            onnx_calls.load(daemon, "op", model_of(name, [], 23, {"unknown": 1})[0])
        if f"the op {name}" not in str(refusal.value):
            supported.add(name)
    page = (ROOT / "docs/onnx.md").read_text()
    cells = re.findall(r"^\| ([^|]+) \|", page[page.index("## Ops") :], re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(cells))) & names == supported
