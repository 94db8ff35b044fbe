"""Adapters beside a LoRA that is written in PyTorch, and their exports in ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.numpy_helper
import onnx.parser
import onnxruntime
import pytest
import real_models
import torch
from harness import DEVICE
from real_model_checks import assert_aligned, assert_exact, cosines
from torch import nn

import tensord

pytestmark = pytest.mark.usefixtures("no_model_is_left")

RANK, ALPHA = 4, 8


class LowRank(nn.Module):
    def __init__(self, base, a, b):
        super().__init__()
        self.base = base
        self.a, self.b = (nn.Parameter(torch.tensor(each)) for each in (a, b))

    def forward(self, x):
        return self.base(x) + ALPHA / RANK * (x @ self.a.T @ self.b.T)


def disturbed(td, adapter, deviation):
    """With B at zero, A would have no gradient."""
    random = np.random.default_rng(0)
    for b in adapter.weights[1::2]:
        zeros = td.get(b)
        td.put(b, random.normal(0, deviation, zeros.shape).astype(zeros.dtype))
    adapter.publish()
    return adapter


def pytorch_twin(td, adapter):
    """Exporters rename parameters, so a target is known by its values."""
    module = real_models.module("minilm").requires_grad_(False)
    layers = {name: each for name, each in module.named_modules() if isinstance(each, nn.Linear)}
    factors = []
    for target in adapter.info()["adapter"]["targets"]:
        matrix = td.get(f"base/{target}").T
        (name,) = (name for name, each in layers.items() if np.array_equal(each.weight, matrix))
        twin = LowRank(layers[name], *(td.get(f"{adapter.name}/{target}/{each}") for each in "AB"))
        module.set_submodule(name, twin)
        factors += [twin.a, twin.b]
    return module, factors


def in_onnx_runtime(file, feeds):
    return onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"]).run(None, feeds)


def test_minilm_has_pytorchs_outputs_gradients_and_steps(td):
    base = td.load("base", real_models.onnx_file("minilm"))
    adapter = disturbed(td, base.adapter("a", rank=RANK, alpha=ALPHA), 0.05)
    module, factors = pytorch_twin(td, adapter)
    assert len(factors) == 2 * 36
    feeds = real_models.feeds("minilm", 3, 9, padded=True)
    untouched = base(**feeds)
    wanted = np.random.default_rng(1).standard_normal(untouched.shape, np.float32)

    def output():
        return module(*map(torch.from_numpy, feeds.values()))

    def loss_in(p):
        return (p.model(adapter, **{key: p.input(key) for key in feeds}) - wanted).square().mean()

    assert_exact(adapter(**feeds), output().detach().numpy())
    assert np.abs(adapter(**feeds) - untouched).max() > 0.1

    p = td.program()
    p.output(**{f"g{i}": each for i, each in enumerate(p.gradients(loss_in(p), adapter.weights))})
    gradients = p.run(**feeds)
    expected = torch.autograd.grad((output() - torch.from_numpy(wanted)).square().mean(), factors)
    for i, each in enumerate(expected):
        assert np.abs(gradients[f"g{i}"] - each.numpy()).max() <= 1e-3 * each.abs().max()

    p = td.program()
    p.minimize(loss_in(p), td.adamw("tune", adapter.weights, lr=1e-3))
    optimizer = torch.optim.AdamW(factors, lr=1e-3)
    losses = []
    for _ in range(10):
        loss = (output() - torch.from_numpy(wanted)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        assert p.run(**feeds) == pytest.approx(losses[-1], rel=1e-4)
    assert losses[-1] < 0.95 * losses[0]

    adapter.publish()
    assert_aligned(adapter(**feeds), output().detach().numpy())
    assert_exact(adapter(**feeds), in_onnx_runtime(adapter.export(), feeds)[0])
    np.testing.assert_array_equal(base(**feeds), untouched)


@pytest.mark.parametrize(
    ("exporter", "precision"),
    [("dynamo", "fp32"), ("torchscript", "tf32"), ("opset23", "fp16"), ("dynamo", "bf16")],
)
def test_calls_are_batched_and_share_the_prepared_weights(td, exporter, precision):
    base = td.load("base", real_models.onnx_file("minilm", exporter), precision=precision)
    calls = [real_models.feeds("minilm", 1, 5 + i % 7, seed=i) for i in range(48)]
    base(**calls[0])
    prepared = td.usage()["plans"]["bytes"]
    adapter = disturbed(td, base.adapter("a"), 0.05)
    adapter(**calls[0])
    own = sum(td.get(each).nbytes for each in adapter.weights)
    assert td.usage()["plans"]["bytes"] - prepared <= own

    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(adapter, calls))
    session = onnxruntime.InferenceSession(adapter.export(), providers=["CPUExecutionProvider"])
    check = assert_exact if precision == "fp32" else assert_aligned
    for feeds, result in zip(calls, results, strict=True):
        check(result, session.run(None, feeds)[0])
    statistics = td.request("GET", "/v2/models/a/versions/2/stats")["model_stats"][0]
    assert statistics["execution_count"] < statistics["inference_count"]
    parameters = td.request("GET", "/v2/models/a/config")["parameters"]
    assert parameters == td.request("GET", "/v2/models/base/config")["parameters"]


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU keeps what its gradients read")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_training_does_not_prepare_the_base_again(td, precision):
    base = td.load("base", real_models.onnx_file("minilm"), precision=precision)
    adapter, feeds = base.adapter("a"), real_models.feeds("minilm", 2, 9)
    adapter(**feeds)
    prepared = td.usage()["plans"]["bytes"]
    p = td.program()
    p.minimize(p.model(adapter, **feeds).square().mean(), td.sgd("tune", adapter.weights))
    p.run()
    assert td.usage()["plans"]["bytes"] == prepared


def test_gradients_in_bf16_point_where_those_in_fp32_do(td):
    feeds = real_models.feeds("minilm", 3, 9, padded=True)

    def gradient(precision):
        base = td.load(precision, real_models.onnx_file("minilm"), precision=precision)
        adapter = disturbed(td, base.adapter(f"of {precision}"), 0.05)
        cotangent = np.random.default_rng(1).standard_normal(base(**feeds).shape, np.float32)
        p = td.program()
        slopes = p.gradients((p.model(adapter, **feeds) * cotangent).sum(), adapter.weights)
        p.output(**{f"g{i}": each for i, each in enumerate(slopes)})
        results = p.run()
        return np.concatenate([results[f"g{i}"].ravel() for i in range(len(slopes))])

    assert cosines(gradient("bf16"), gradient("fp32")) > 0.995


# For x [4, 6] and the matrix w: its shape, and the nodes.
READS = {
    "right": ((6, 5), "y = MatMul(x, w)"),
    "left": ((5, 4), "y = MatMul(w, x)"),
    "vector": ((6, 5), "v = ReduceSum<keepdims = 0>(x, zero) y = MatMul(v, w)"),
    "left of a vector": ((5, 6), "v = ReduceSum<keepdims = 0>(x, zero) y = MatMul(w, v)"),
    "left of a batch": ((5, 4), "v = Unsqueeze(x, zero) y = MatMul(w, v)"),
    "gemm": ((5, 6), "y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(x, w, bias)"),
    "gemm of a transpose": ((4, 5), "y = Gemm<transA = 1>(x, w)"),
    "gemm from the left": ((6, 5), "y = Gemm<transA = 1, transB = 1>(w, x)"),
    "renamed": ((5, 6), "u = Transpose(w) v = Identity(u) y = MatMul(x, v)"),
    "not transposed": ((6, 5), "u = Transpose<perm = [0, 1]>(w) y = MatMul(x, u)"),
    "there and back": ((6, 5), "u = MatMul(x, w) y = Gemm<transB = 1>(u, w)"),
    "reshaped": ((6, 5), "u = MatMul(x, w) v = Add(bias, u) y = Reshape(v, flat)"),
    "read twice": ((6, 5), "u = MatMul(x, w) v = Add(u, bias) y = Mul(u, v)"),
    "broadcast": ((6, 1), "u = MatMul(x, w) v = Add(u, bias) y = Reshape(v, flat)"),
    "tied": ((5, 6), "e = Gather(w, ids) h = Add(e, x) u = Transpose(w) y = MatMul(h, u)"),
    "tied and turned": ((6, 6), "e = Gather(w, ids) h = Add(e, x) y = MatMul(h, w)"),
    "columns": ((6, 5), "u = MatMul(x, w) e = Gather<axis = 1>(w, ids) y = MatMul(e, u)"),
    "addend": ((4, 6), "u = Gemm<transB = 1>(x, w) y = Gemm(u, w, w)"),
    "einsum": ((6, 5), 'y = Einsum<equation = "bi,io->bo">(x, w)'),
}


def file_with(nodes, w):
    file = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 20]>
        reads (float[4, 6] x) => (float[] y)
        <float[5] bias = {{1, 2, 3, 4, 5}}, int64[4] ids = {{3, -1, 0, 3}},
         int64[1] zero = {{0}}, int64[1] flat = {{-1}}> {{ {nodes} }}""")
    file.graph.initializer.append(onnx.numpy_helper.from_array(w.astype("f4"), "w"))
    return file.SerializeToString()


@pytest.mark.parametrize("read", READS)
def test_every_reader_of_a_target_sees_it_adapted(td, read):
    shape, nodes = READS[read]
    random = np.random.default_rng(2)
    w, x = random.standard_normal(shape), random.standard_normal((4, 6), np.float32)
    base = td.load("base", file_with(nodes, w))
    adapter = disturbed(td, base.adapter("a", rank=RANK, alpha=ALPHA), 1)
    a, b = map(td.get, adapter.weights)
    exported = adapter.export()
    merged = td.load("merged", exported)
    gain = td.get("merged/w") - w
    is_turned = gain.shape != (len(b), a.shape[1]) or read == "tied and turned"
    assert_exact(gain.T if is_turned else gain, ALPHA / RANK * b @ a)
    assert_exact(adapter(x), in_onnx_runtime(exported, {"x": x})[0])

    def gradients(model, weights):
        p = td.program()
        slopes = p.gradients(p.model(model, x).square().sum(), weights)
        p.output(**{f"g{i}": each for i, each in enumerate(slopes)})
        return p.run()

    whole = ALPHA / RANK * gradients(merged, [tensord.Tensor(td, "merged/w")])
    whole = whole.T if is_turned else whole
    slopes = gradients(adapter, adapter.weights)
    assert_exact(slopes.g0, b.T @ whole)
    assert_exact(slopes.g1, whole @ a.T)


@pytest.mark.parametrize(("kind", "dtype"), [("float16", "f2"), ("double", "f8")])
def test_a_and_b_have_the_type_of_their_target(td, kind, dtype):
    file = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 20]>
        typed ({kind}[batch, 6] x) => ({kind}[batch, 5] y) {{ y = MatMul(x, w) }}""")
    file.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((6, 5), dtype), "w"))
    adapter = disturbed(td, td.load("base", file.SerializeToString()).adapter("a"), 1)
    a, b = map(td.get, adapter.weights)
    assert a.dtype == b.dtype == dtype
    x = np.eye(6, dtype=dtype)
    for model in adapter, td.load("merged", adapter.export()):
        np.testing.assert_allclose(model(x), 1 + a.T @ b.T, atol=8 * np.finfo(dtype).eps)


def test_from_python_and_tensorctl(daemon, td):
    base = td.load("base", file_with("y = MatMul(x, w)", np.ones((6, 5))))
    base.publish()
    (w,) = (each for each in base.weights if each.name == "base/w")
    made = base.version(1).adapter("a", rank=2, alpha=3, targets=w, seed=7, keep=1).info()
    definition = {"base": "base", "version": "1", "rank": 2, "alpha": 3, "seed": 7}
    assert made["adapter"] == {**definition, "targets": ["w"]}
    assert [td.get(each).shape for each in made["weights"]] == [(2, 6), (5, 2)]

    words = "model adapter b base version=1 rank=2 alpha=3 seed=7 targets=w,base/w"
    printed = daemon.run("tensorctl", *words.split())
    assert printed.startswith(
        "b: fp32, 2 weights, version 1; adapts version 1 of base, with rank 2"
    )
    assert td.model("b").info()["adapter"] == made["adapter"]
    assert "adapts version 2" in daemon.run("tensorctl", "model", "adapter", "c", "base")
    assert '"rank"' in daemon.run("tensorctl", "model", "adapter", "d", "base", "rank=0", status=1)
