import copy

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
