import copy
import gc

import pytest
import torch
from harness import DEVICE

import tensord.torch


def new_model():
    torch.manual_seed(0)
    layers = torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 2)
    return torch.nn.Sequential(*layers).to(DEVICE)


def groups_of(model):
    return [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.003}]


def train(model, optimizer, steps=10):
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    x = torch.linspace(-2, 3, 40, device=DEVICE).reshape(8, 5)
    for step in range(steps):
        optimizer.zero_grad(set_to_none=step % 3 == 0)
        (model(x) - 1).square().mean().backward()
        optimizer.step()
        scheduler.step()


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("algorithm", ["Adam", "AdamW"])
@pytest.mark.parametrize("amsgrad", [False, True])
def test_it_follows_pytorch_with_groups_and_a_scheduler(td, algorithm, amsgrad):
    ours, theirs = new_model(), new_model()
    settings = {"lr": 0.01, "weight_decay": 0.1, "amsgrad": amsgrad}
    optimizer = getattr(tensord.torch, algorithm)(groups_of(ours), client=td, **settings)
    assert optimizer.shares_memory == (DEVICE == "cuda")
    train(ours, optimizer)
    train(theirs, getattr(torch.optim, algorithm)(groups_of(theirs), **settings))
    optimizer.close()
    assert_same(ours, theirs)
    assert td.tensors("torch-") == []


def test_state_dicts_go_both_ways(td):
    ours, theirs = new_model(), new_model()
    mixed, plain = torch.optim.Adam(groups_of(ours)), torch.optim.Adam(groups_of(theirs))
    for make in lambda groups: tensord.torch.Adam(groups, client=td), torch.optim.Adam, None:
        train(ours, mixed)
        train(theirs, plain)
        if make:
            saved, mixed = copy.deepcopy(mixed.state_dict()), make(groups_of(ours))
            mixed.load_state_dict(saved)
    assert_same(ours, theirs)


def test_a_group_is_added_and_a_frozen_parameter_stays(td):
    ours, theirs = new_model(), new_model()
    for model, optimizer in (
        (ours, tensord.torch.Adam(ours[0].parameters(), client=td)),
        (theirs, torch.optim.Adam(theirs[0].parameters())),
    ):
        model[0].bias.requires_grad_(False)
        train(model, optimizer)
        optimizer.add_param_group({"params": model[2].parameters(), "lr": 0.02})
        train(model, optimizer)
    assert_same(ours, theirs)


def test_a_named_optimizer_outlasts_its_process(td):
    first, second = new_model(), new_model()
    optimizer = tensord.torch.Adam(first.parameters(), name="kept", client=td)
    train(first, optimizer)
    optimizer.close()
    optimizer = tensord.torch.Adam(second.parameters(), name="kept", client=td)
    assert_same(first, second)
    assert optimizer.state_dict()["state"][0]["step"] == 10
    optimizer.close()


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_named_optimizer_that_failed_to_start_leaves_no_zeros(td, monkeypatch, interrupted):
    model, name = new_model(), f"retried-{interrupted}"
    with monkeypatch.context() as patch:
        if interrupted:
            patch.setattr(tensord.torch._remote.Remote, "define", None)
        with pytest.raises(TypeError if interrupted else tensord.TensordError):
            betas = (0.9, 0.9 if interrupted else 1)
            tensord.torch.Adam(model.parameters(), betas=betas, name=name, client=td)
    optimizer = tensord.torch.Adam(model[0].parameters(), name=name, client=td)
    optimizer.add_param_group({"params": model[2].parameters()})
    optimizer.close()
    assert_same(model, new_model())
    assert len(td.tensors(f"{name}.")) == 4


def test_an_unnamed_one_leaves_nothing(td):
    with pytest.raises(tensord.TensordError):
        tensord.torch.Adam(new_model().parameters(), betas=(0.9, 1), client=td)
    gc.collect()
    assert td.tensors("torch-") == []


def assign_data(model, optimizer):
    model[0].weight.data = torch.full_like(model[0].weight, 0.25)


def write_and_add_a_group(model, optimizer):
    model.load_state_dict(new_model().state_dict())
    optimizer.add_param_group({"params": model[2].parameters()})


@pytest.mark.parametrize(
    "change",
    [
        lambda model, _: model[0].weight.data.clamp_(-0.01, 0.01),
        lambda _, optimizer: optimizer.param_groups[0].update(maximize=True),
        assign_data,
        write_and_add_a_group,
    ],
)
def test_a_change_between_steps_counts(td, change):
    ours, theirs = new_model(), new_model()
    optimizer = tensord.torch.Adam(ours[0].parameters(), client=td)
    for model, stepper in (ours, optimizer), (theirs, torch.optim.Adam(theirs[0].parameters())):
        train(model, stepper)
        change(model, stepper)
        train(model, stepper)
    optimizer.close()
    assert_same(ours, theirs)
