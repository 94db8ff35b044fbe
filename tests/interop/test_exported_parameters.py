"""Which of an exported file's tensors are weights, and under what names they can be chosen."""

import functools
import io

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import tensord

pytestmark = pytest.mark.usefixtures("no_model_is_left")

X = torch.linspace(-2, 2, 80).reshape(2, 5, 8)
MATRICES = [f"layers.{i}.{each}.weight" for i in (1, 10) for each in ("query", "value")]


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.value = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.query(x).tanh() * self.value(x)


class Sample(nn.Module):
    """With each kind of tensor that PyTorch does not train, whole and folded by the exporter."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.register_buffer("mean", torch.rand(8))
        self.register_buffer("frequencies", torch.rand(8), persistent=False)
        self.register_buffer("positions", torch.rand(20, 8))
        self.plain = torch.rand(8)
        self.layers = nn.ModuleList(Layer() if i in (1, 10) else nn.Identity() for i in range(11))

    def forward(self, x):
        x = (x - self.mean) * self.frequencies + self.plain + self.positions[:5]
        for layer in self.layers:
            x = layer(x + torch.arange(8.0).sin())
        return x


@functools.cache
def exported(dynamo):
    if dynamo:
        return torch.onnx.export(Sample().eval(), (X,)).model_proto.SerializeToString()
    file = io.BytesIO()
    torch.onnx.export(Sample().eval(), (X,), file, dynamo=False)
    return file.getvalue()


def test_buffers_and_tables_do_not_train(td):
    module, model = Sample(), td.load("m", exported(dynamo=True))
    assert sorted(dict(model.named_weights())) == sorted(dict(module.named_parameters()))
    p = td.program()
    p.minimize(p.model(model, X.numpy()).square().mean(), td.adamw("tune", model.weights, lr=0.01))
    optimizer = torch.optim.AdamW(module.parameters(), lr=0.01)
    for _ in range(3):
        p.run()
        optimizer.zero_grad()
        module(X).square().mean().backward()
        optimizer.step()
    model.publish()
    for each in model, td.load("again", model.export()):
        np.testing.assert_allclose(each(X.numpy()), module(X).detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_renamed_matrix_is_known_by_its_parameter(td, dynamo):
    weights = dict(td.load("m", exported(dynamo)).named_weights())
    for name in MATRICES:
        assert name not in weights[name].name
        np.testing.assert_array_equal(weights[name].numpy().T, Sample().get_parameter(name).data)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    ("targets", "places"),
    [
        (["query"], [0, 2]),
        (["layers.1"], [0, 1]),
        (["10.value", MATRICES[0]], [0, 3]),
        (["weight", "value"], [0, 1, 2, 3]),
    ],
)
def test_a_target_is_any_whole_parts_of_a_name(td, dynamo, targets, places):
    adapter = td.load("m", exported(dynamo)).adapter("a", targets=targets)
    expected = [f"{MATRICES[i]}/{factor}" for i in places for factor in "AB"]
    assert [name for name, _ in adapter.named_weights()] == expected


def test_targets_that_select_nothing_or_are_too_many(td):
    model = td.load("m", exported(dynamo=True))
    for target in "quer", "uery", "", "bias":
        with pytest.raises(tensord.TensordError, match=f"unknown target.* are {MATRICES[0]}, "):
            model.adapter("a", targets=["value", target])
    with pytest.raises(tensord.TensordError, match="at most 1024 targets"):
        model.adapter("a", targets=1025 * ["value"])


@pytest.mark.parametrize("signature", ["", "'", "p: PARAMETER target='layers.1.query.wei"])
def test_without_the_list_of_parameters_what_was_folded_is_a_weight(td, signature):
    file = onnx.load_from_string(exported(dynamo=True))
    for entry in file.graph.metadata_props:
        entry.value = signature
    model = td.load("m", file.SerializeToString())
    assert sum(each.numpy().shape == (8, 8) for each in model.weights) == len(MATRICES)
    np.testing.assert_allclose(model(X.numpy()), Sample()(X).detach(), rtol=1e-4, atol=1e-5)
