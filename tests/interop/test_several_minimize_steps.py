"""Programs that step several optimizers: beside PyTorch, under contention and across a crash."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from harness import DEVICE, Daemon
from torch.nn import functional

import tensord

SHAPES = {"a1": (8, 3), "a2": (3, 8), "b1": (8, 3), "b2": (1, 8)}
RANDOM = np.random.default_rng(0)
START = {name: RANDOM.normal(0, 0.5, shape) for name, shape in SHAPES.items()}
X, NOISE, RETURNS = (RANDOM.normal(size=shape) for shape in [(16, 3), (16, 3), (16, 1)])
ACTIONS = RANDOM.integers(0, 3, (16, 1))


def network(f, w, name, x):
    return f.linear(f.linear(x, w[f"{name}1"]).tanh(), w[f"{name}2"])


def gan(f, w, constant):
    fake = network(f, w, "b", network(f, w, "a", constant(NOISE)))
    real = network(f, w, "b", constant(X))
    fooling = f.binary_cross_entropy_with_logits(fake, constant(np.ones((16, 1))))
    return fooling, f.softplus(-real).mean() + f.softplus(fake).mean()


def actor_and_critic(f, w, constant):
    """The advantage is not detached: the actor's loss must not reach the critic."""
    values, returns = network(f, w, "b", constant(X)), constant(RETURNS)
    log_probs = (
        network(f, w, "a", constant(X)).log_softmax(-1).gather(dim=1, index=constant(ACTIONS))
    )
    return -(log_probs * (returns - values)).mean(), f.mse_loss(values, returns)


def one_loss_for_both(f, w, constant):
    return 2 * [actor_and_critic(f, w, constant)[0]]


def build(td, losses_of, **settings):
    w = td.put_all(START, f"{losses_of.__name__}.")
    a = td.adam(f"{losses_of.__name__}.a", [w["a1"], w["a2"]], lr=0.01, max_grad_norm=0.1)
    b = td.sgd(f"{losses_of.__name__}.b", [w["b1"], w["b2"]], lr=0.1, momentum=0.9, **settings)
    p = td.program()
    for loss, optimizer in zip(losses_of(p, w, p.value), (a, b), strict=True):
        p.minimize(loss, optimizer)
    return p, w, (a, b)


@pytest.mark.parametrize("losses_of", [gan, actor_and_critic, one_loss_for_both])
def test_twenty_steps_are_pytorchs(td, losses_of):
    w = {name: torch.tensor(array, requires_grad=True) for name, array in START.items()}
    groups = [w["a1"], w["a2"]], [w["b1"], w["b2"]]
    optimizers = torch.optim.Adam(groups[0], 0.01), torch.optim.SGD(groups[1], 0.1, momentum=0.9)
    for _ in range(20):
        for loss, group in zip(losses_of(functional, w, torch.tensor), groups, strict=True):
            loss.backward(inputs=group, retain_graph=True)
        torch.nn.utils.clip_grad_norm_(groups[0], 0.1)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    p, trained, _ = build(td, losses_of)
    p.run(repeat=20)
    for name, tensor in trained.items():
        np.testing.assert_allclose(tensor.numpy(), w[name].detach(), rtol=1e-9, atol=1e-12)


def test_programs_that_name_them_in_opposite_orders_do_not_deadlock(td):
    tensors = [td.full(f"order.{i}", 1) for i in range(2)]
    optimizers = [td.sgd(tensor.name, tensor, lr=1) for tensor in tensors]

    def work(order):
        p = td.program()
        for i in order:
            p.minimize(p.sum(tensors[i]), optimizers[i])
        for _ in range(200):
            p.run(repeat=2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [(0, 1), (1, 0), (0, 1), (1, 0)]))
    assert [tensor.numpy().item() for tensor in tensors] == [-1600, -1600]


def everything(td):
    states = {name: td.optimizer(f"gan.{name}").state() for name in "ab"}
    return td.get_all("gan."), states, td.optimizer("gan.b").info()["pending"]


def test_a_crash_loses_no_step_of_either(tmp_path):
    options = "--state-dir", tmp_path, "--checkpoint-interval", "0"
    with Daemon(*options) as first, tensord.connect(first.url) as td:
        p, _, (_, b) = build(td, gan, accumulate=3)
        p.run(repeat=4, lr=0.02)
        # The next run depends on this through its second optimizer alone.
        with tensord.connect(first.url, durability="deferred") as hasty:
            hasty.optimizer(b.name).change(lr=0.05)
        p.run(repeat=5)
        p.save("game", grad_scale=2)(repeat=2)
        p.run(repeat=3, lr=0.03)
        before = everything(td)
        first.kill()
    assert (before[1]["a"]["step"], before[1]["b"]["step"], before[2]) == (14, 4, 2)
    with Daemon(*options) as second, tensord.connect(second.url) as td:
        np.testing.assert_equal(everything(td), before)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_crash_keeps_the_long_steps_that_succeeded_and_no_others(tmp_path, accumulate):
    """A GPU logs these while their updates run."""
    size = 64 if DEVICE == "cpu" else 3072
    options = "--state-dir", tmp_path, "--checkpoint-interval", "0"

    def state(td):
        return td.get_all("long."), [td.optimizer(name).info()["step"] for name in "ab"]

    with Daemon(*options) as first, tensord.connect(first.url) as td:
        square = RANDOM.normal(0, 1 / size, (size, size)).astype("f4")
        w = td.put_all({"a": square, "b": square.T.copy()}, "long.")
        p = td.program()
        loss = (p.embedding(p.input("rows"), w["a"]) @ w["b"] @ w["b"]).sum()
        p.minimize(loss, td.adam("a", [w["a"]], accumulate=accumulate))
        p.minimize(loss * p.input("factor"), td.adam("b", [w["b"]], max_grad_norm=1))
        rows = np.arange(size)
        for _ in range(4):
            p.run(rows=rows, factor=np.float32(1))
            with pytest.raises(tensord.TensordError, match="bad_gradient"):
                p.run(rows=rows, factor=np.float32("nan"))
            with pytest.raises(tensord.TensordError, match="bad_data"):
                p.run(rows=rows + 1, factor=np.float32(1))
        before = state(td)
        first.kill()
    assert before[1] == [4 // accumulate, 4]
    with Daemon(*options) as second, tensord.connect(second.url) as td:
        np.testing.assert_equal(state(td), before)
