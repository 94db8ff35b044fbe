"""The gradient of every weight of real models, beside PyTorch's autograd."""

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
