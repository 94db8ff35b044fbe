"""The policy-gradient ops, written out in PyTorch from their definitions."""

import math

import torch

from .case import (
    EVERY_TYPE,
    WIDE_RANGE,
    Case,
    Reference,
    as_leaf,
    expected,
    expected_gradient,
    values,
)
from .losses import REDUCTIONS, elementwise_answer, reduced


def ppo_loss(log_probs, old_log_probs, advantages, reduction, clip=0.2):
    ratio = (log_probs - old_log_probs).exp()
    # Versions of PyTorch disagree on clamp's gradient at its bounds.
    clipped = torch.where((ratio - 1).abs() <= clip, ratio, ratio.clamp(1 - clip, 1 + clip))
    return -torch.minimum(ratio * advantages, clipped * advantages)


def rollout(draw, count):
    old_log_probs = -draw.uniform(count, high=4)
    return {
        "log_probs": old_log_probs + draw.normal(count, spread=0.3),
        "old_log_probs": old_log_probs,
        "advantages": draw.normal(count),
    }


def ppo_cases(draw):
    terms = {"reduction": "none"}
    for parameters in [*REDUCTIONS, terms | {"clip": 0.05}, terms | {"clip": 1.5}]:
        yield Case("random", rollout(draw, draw.count), parameters, tiles="reduction" in parameters)
        yield Case("empty", rollout(draw, 0), parameters, EVERY_TYPE)
    for log_probs, advantages, parameters, types in [
        ([-1, 0, 1], [-1, 0, 1], terms | {"clip": 0}, EVERY_TYPE),
        ([math.nan, -math.inf, math.inf, 0], [-1, 1, math.nan], terms, EVERY_TYPE),
        ([-1e30, -100, 1e-39, 80, 100], [-1, 0, 1e30], terms, WIDE_RANGE),
    ]:
        new, advantage = torch.cartesian_prod(values(log_probs), values(advantages)).unbind(1)
        inputs = {"log_probs": new, "old_log_probs": torch.zeros_like(new), "advantages": advantage}
        yield Case("extremes", inputs, parameters, types, tiles=True)


def trpo_loss(
    log_probs,
    old_log_probs,
    advantages,
    old_probs,
    new_probs,
    max_kl=0.01,
    mask=False,
    reduction="mean",
):
    log_probs, new_probs = as_leaf(log_probs), as_leaf(new_probs)
    left_out = (torch.minimum(old_probs, new_probs) <= 1e-8) if mask else old_probs == 0
    old, new = old_probs.masked_fill(left_out, 1), new_probs.masked_fill(left_out, 1)
    surrogates = -(log_probs - old_log_probs).exp() * advantages
    surrogate, kl, surrogate_scale, kl_scale = (
        reduced(terms, reduction)
        for terms in (
            surrogates,
            (old * (old.log() - new.log())).sum(1),
            surrogates.abs(),
            (old * (old.log().abs() + new.log().abs())).sum(1),
        )
    )
    loss = surrogate + max_kl * kl
    loss.sum().backward()
    return {
        "loss": expected(loss, surrogate_scale + max_kl * kl_scale),
        "surrogate": expected(surrogate, surrogate_scale),
        "kl": expected(kl, kl_scale),
        "grad_log_probs": expected_gradient(log_probs),
        "grad_new_probs": expected_gradient(new_probs),
    }


def trpo_cases(draw):
    def batch(rows, actions):
        probs = {name: draw.normal(rows, actions).softmax(1) for name in ("old_probs", "new_probs")}
        return rollout(draw, rows) | probs

    for reduction in REDUCTIONS:
        yield Case("random", batch(max(draw.count // 8, 2), 5), reduction | {"max_kl": 0.5})
        yield Case("empty", batch(0, 3), reduction, EVERY_TYPE)
    collapsed = {"old_probs": values([[0, 1], [0.5, 0.5], [0.5, 0.5], [math.nan, 1]])}
    collapsed["new_probs"] = values([[0.5, 0.5], [0, 1], [1e-9, 1], [0.5, 0.5]])
    for mask in (True, False):
        yield Case(
            "collapsed", batch(4, 2) | collapsed, {"reduction": "none", "mask": mask}, WIDE_RANGE
        )
    # In FP32, the second of these is 5.6e-9.
    faded = {"old_probs": values([[0.5, 0.5]]), "new_probs": values([[19, 0]]).softmax(1)}
    yield Case("faded", batch(1, 2) | faded, {}, WIDE_RANGE)
    subnormal = {
        "old_probs": values([[1e-39, 1], [0.5, 0.5]]),
        "new_probs": values([[0.5, 0.5], [1e-39, 1]]),
    }
    yield Case("subnormal", batch(2, 2) | subnormal, {"reduction": "none"}, WIDE_RANGE)


def gae(rewards, values, next_values, terminated, truncated=None, **rates):
    gamma, decay = rates.get("gamma", 0.99), rates.get("lambda", 0.95)
    future = gamma * next_values.masked_fill(terminated != 0, 0)
    ends = (terminated != 0) | (False if truncated is None else truncated != 0)

    def discounted(deltas):
        for step in reversed(range(len(deltas) - 1)):
            deltas[step] += (gamma * decay * deltas[step + 1]).masked_fill(ends[step], 0)
        return deltas

    advantages = discounted(rewards + future - values)
    scale = discounted(rewards.abs() + future.abs() + values.abs())
    return {
        "advantages": expected(advantages, scale),
        "returns": expected(advantages + values, scale + values.abs()),
    }


def gae_cases(draw):
    def trajectory(*shape, flags=torch.bool):
        inputs = {name: draw.normal(*shape) for name in ("rewards", "values", "next_values")}
        return inputs | {"terminated": (3 * (draw.uniform(*shape) < 0.2)).to(flags)}

    n = max(draw.count // 8, 2)
    for shape in [(n, 1), (n, 3), (2, n), (1, 1), (0, 3), (3, 0)]:
        yield Case("random", trajectory(*shape))
    for flags in (
        torch.uint8,
        torch.int16,
        torch.int64,
        torch.float16,
        torch.float32,
        torch.float64,
    ):
        inputs = trajectory(n, 2, flags=flags) | {"truncated": trajectory(n, 2)["terminated"]}
        yield Case("flags", inputs, {"gamma": 1, "lambda": 0.5}, EVERY_TYPE)
    inputs = trajectory(4, 3) | {"terminated": torch.tensor([[False] * 3, [True] * 3] * 2)}
    inputs["rewards"][3, 0] = inputs["next_values"][1, 1] = math.nan
    inputs["values"][2, 2] = math.inf
    yield Case("NaN stays in its episode", inputs, {}, EVERY_TYPE)
    flags = torch.tensor([[True] * 3, [False] * 3, [False] * 3])
    for ends in ({"terminated": flags}, {"terminated": flags.flip(0), "truncated": flags}):
        inputs = trajectory(3, 3) | ends
        inputs["next_values"][ends["terminated"]] = values([math.nan, math.inf, -math.inf])
        inputs["rewards"][1] = values([math.inf, math.nan, 0])
        yield Case("nothing crosses an episode's end", inputs, {}, EVERY_TYPE)


REFERENCES = {
    "ppo_loss": Reference(elementwise_answer(ppo_loss, trained="log_probs"), ppo_cases),
    "trpo_loss": Reference(trpo_loss, trpo_cases),
    "gae": Reference(gae, gae_cases),
}
