"""The cases with which PyTorch tests its own optimizers."""

import copy

import pytest
import torch
from harness import DEVICE

import tensord.torch

pytest.importorskip("expecttest")
cases = pytest.importorskip("torch.testing._internal.common_optimizers")

INFOS = [info for info in cases.optim_db if info.name in ("Adam", "AdamW", "SGD")]
each_algorithm = pytest.mark.parametrize("info", INFOS, ids=lambda info: info.name)


def new_model(dtype):
    torch.manual_seed(0)
    options = {"device": DEVICE, "dtype": dtype}
    return torch.nn.Sequential(torch.nn.Linear(2, 3, **options), torch.nn.Linear(3, 1, **options))


def train(model, optimizer, schedulers=(), steps=4):
    x = torch.linspace(-1, 2, 6, device=DEVICE).reshape(3, 2).to(model[0].weight.dtype)

    def closure():
        optimizer.zero_grad()
        loss = (model(x) - 1).abs().square().mean()
        loss.backward()
        return loss

    for _ in range(steps):
        loss = optimizer.step(closure).detach()
        for scheduler in schedulers:
            is_plateau = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
            scheduler.step(loss) if is_plateau else scheduler.step()


def assert_same(*pairs):
    ours, theirs = (
        (model.state_dict(), optimizer.state_dict()["state"]) for model, optimizer in pairs
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5, check_device=False)


@each_algorithm
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64], ids=str)
def test_every_configuration(td, link, info, dtype):
    make = getattr(tensord.torch, info.name)
    inputs = cases._get_optim_inputs_including_global_cliquey_kwargs(DEVICE, dtype, info)
    assert inputs
    for case in inputs:
        settings = case.kwargs
        if settings.get("differentiable") or settings.get("capturable"):
            with pytest.raises(ValueError, match=r"differentiable|capturable"):
                make(new_model(dtype).parameters(), client=td, **settings)
            continue
        # These flags choose among PyTorch's kernels, some of which refuse complex numbers.
        is_flagged = settings.get("foreach") or settings.get("fused")
        if is_flagged and (dtype != torch.float32 or torch.is_tensor(settings.get("lr"))):
            continue
        ours, theirs = new_model(dtype), new_model(dtype)
        optimizer = make(ours.named_parameters(), client=td, **copy.deepcopy(settings))
        reference = info.optim_cls(theirs.named_parameters(), **copy.deepcopy(settings))
        train(ours, optimizer)
        train(theirs, reference)
        assert_same((ours, optimizer), (theirs, reference))
        assert optimizer.state_dict()["param_groups"] == reference.state_dict()["param_groups"]
        optimizer.close()


@each_algorithm
def test_every_scheduler(td, link, info):
    for makers in info.scheduler_inputs:
        ours, theirs = new_model(torch.float32), new_model(torch.float32)
        pairs = (
            (ours, getattr(tensord.torch, info.name)(ours.parameters(), lr=0.01, client=td)),
            (theirs, info.optim_cls(theirs.parameters(), lr=0.01)),
        )
        for model, optimizer in pairs:
            train(model, optimizer, [make(optimizer) for make in makers], steps=12)
        assert_same(*pairs)


@each_algorithm
def test_every_error(td, info):
    make_inputs = info.optim_error_inputs_func
    inputs = [case for device in {"cpu", DEVICE} for case in make_inputs(device, torch.float32)]
    assert inputs
    for case in inputs:
        given = case.optimizer_error_input
        params = [torch.ones(1, device=DEVICE)] if given.params is None else given.params
        expects = pytest.warns if issubclass(case.error_type, Warning) else pytest.raises
        with expects(case.error_type, match=case.error_regex):
            optimizer = getattr(tensord.torch, info.name)(params, client=td, **given.kwargs)
            if case.error_on == cases.OptimizerErrorEnum.STEP_ERROR:
                optimizer.step()
