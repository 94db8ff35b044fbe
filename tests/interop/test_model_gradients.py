"""The gradient of every weight of real models, beside PyTorch's autograd."""

import io

import numpy as np
import pytest
import real_models
import torch
from torch.fx.experimental.optimization import fuse


def reference_module(name):
    """In FP64. The exporters fold BatchNorm into convolutions, so this does too."""
    module = real_models.module(name)
    folded = fuse(module) if real_models.MODELS[name].library == "timm" else module
    return folded.double().requires_grad_()


def reference_gradients(module, feeds, cotangent):
    """Each parameter with its gradient, and each matrix transposed as well, as files store some."""
    inputs = [torch.from_numpy(array) for array in feeds.values()]
    output = module(*(each.double() if each.is_floating_point() else each for each in inputs))
    (output * torch.from_numpy(cotangent)).sum().backward()
    pairs = [
        (p.detach().numpy(), p.grad.numpy()) for p in module.parameters() if p.grad is not None
    ]
    return pairs + [(value.T, gradient.T) for value, gradient in pairs if value.ndim == 2]


def expected_gradient(weight, pairs):
    """Exporters rename parameters, so a weight is known by its values."""
    (gradient,) = (
        gradient
        for value, gradient in pairs
        if value.shape == weight.shape
        and np.allclose(value.flat[:256], weight.flat[:256], rtol=1e-4, atol=1e-6)
    )
    return gradient


def random_cotangent(shape, feeds):
    """Zero for padding. ONNX has no `padding_idx`, with which PyTorch freezes that token's row."""
    cotangent = np.random.default_rng(1).standard_normal(shape, np.float32)
    if "attention_mask" in feeds:
        cotangent[feeds["attention_mask"] == 0] = 0
    return cotangent


@pytest.mark.parametrize("name", ["minilm", "distilgpt2", "resnet18", "vit"])
def test_every_weight_has_pytorchs_gradient(td, name):
    model = td.load(name, real_models.onnx_file(name))
    feeds = real_models.feeds(name, 2, 9, padded=True)
    cotangent = random_cotangent(model(**feeds).shape, feeds)
    pairs = reference_gradients(reference_module(name), feeds, cotangent)

    p = td.program()
    output = p.model(model, **{key: p.input(key) for key in feeds})
    gradients = p.gradients((output * p.input("cotangent")).sum(), list(model.weights))
    p.output(**{f"g{i}": gradient for i, gradient in enumerate(gradients)})
    results = p.run(**feeds, cotangent=cotangent)

    # A key's bias cancels in the softmax, so its gradient is only rounding.
    rounding = 1e-6 * max(np.abs(gradient).max() for _, gradient in pairs)
    for i, weight in enumerate(model.weights):
        expected = expected_gradient(td.get(weight), pairs)
        error = np.abs(results[f"g{i}"] - expected).max()
        assert error <= 1e-3 * np.abs(expected).max() + rounding, weight
    model.delete()


class LeftPadded(torch.nn.Module):
    """Its first queries see no key. A bias that is trained keeps the attention from being fused."""

    def __init__(self, has_bias):
        super().__init__()
        self.layer = torch.nn.Linear(8, 48)
        self.bias = torch.nn.Parameter(torch.randn(12, 12)) if has_bias else torch.zeros(12, 12)

    def forward(self, x):
        hidden = torch.ones(12, 12).tril() * (torch.arange(12) >= 3) == 0
        mask = self.bias.masked_fill(hidden, -torch.inf)
        query, key, value = self.layer(x).chunk(3, -1)
        weights = (query @ key.transpose(-1, -2) / 4 + mask).softmax(-1)
        if torch.onnx.is_in_onnx_export():
            return torch.where(weights.isnan(), 0, weights) @ value
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("rows", [1, 16])
def test_a_query_that_sees_no_key_has_no_gradient(td, has_bias, rows):
    torch.manual_seed(0)
    module, x, file = LeftPadded(has_bias), torch.randn(rows, 1, 12, 8), io.BytesIO()
    torch.onnx.export(module, (x,), file, dynamo=False, do_constant_folding=False)
    module(x).square().mean().backward()
    model = td.load("padded", file.getvalue())
    weights = dict(model.named_weights())

    p, optimizer = td.program(), td.sgd("step", model.weights, lr=1)
    loss = p.model(model, x.numpy()).square().mean()
    p.minimize(loss, optimizer)
    p.run()
    for name, parameter in module.named_parameters():
        step = parameter.data - torch.tensor(weights[name].numpy())
        np.testing.assert_allclose(step, parameter.grad, rtol=1e-3, atol=1e-6)
    optimizer.delete()
    model.delete()


def test_a_row_of_nan_that_is_replaced_has_no_gradient_of_any_order(td):
    x = torch.tensor([[0.5, 1, 3], [1, 2, 3]], requires_grad=True)
    (first,) = torch.autograd.grad(x[0].softmax(0).square().sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.square().sum(), x)

    p = td.program()
    given = p.input("x", "f4", (2, 3))
    y = p.softmax(given + np.array([[0], [-np.inf]], "f4"))
    slope = p.gradients(p.where(p.isnan(y), 0, y).square().sum(), given)
    p.output(first=slope, second=p.gradients(slope.square().sum(), given))
    results = p.run(x.detach().numpy())
    np.testing.assert_allclose(results.first, first.detach(), atol=1e-6)
    np.testing.assert_allclose(results.second, second, atol=1e-6)
