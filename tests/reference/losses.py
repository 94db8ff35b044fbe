"""Elementwise losses.

`scales` gives S for a term, its slope and its slope by the target; None is their own size.
"""

import math
from functools import partial, reduce

import torch
from torch.nn import functional

from .case import (
    DOUBLE,
    EVERY_TYPE,
    EXTREMES,
    NOISE,
    PRECISE,
    Case,
    Expected,
    Reference,
    around,
    as_leaf,
    at_limits,
    both_signs,
    expected,
    expected_gradient,
    values,
)

REDUCTIONS = ({}, {"reduction": "sum"}, {"reduction": "none"})


def divisor_of(terms, reduction):
    if reduction == "batchmean":
        return terms.shape[0]
    return terms.numel() if reduction == "mean" else 1


def reduced(terms, reduction):
    return terms if reduction == "none" else terms.sum() / divisor_of(terms, reduction)


def own_sizes(**_):
    return None, None, None


def elementwise_answer(function, scales=own_sizes, trained="y_pred"):
    def answer(reduction="mean", **given):
        tensors = [value for value in given.values() if torch.is_tensor(value)]
        has_nan = reduce(torch.logical_or, (tensor.isnan() for tensor in tensors))
        leaf = as_leaf(given[trained])
        others = {name: value for name, value in given.items() if name != trained}
        targets = [as_leaf(others.pop(name)) for name in ["y_true"] if name in others]
        terms = function(leaf, *targets, reduction="none", **others)
        reduced(terms, reduction).sum().backward()
        terms = terms.masked_fill(has_nan, math.nan)
        term_scale, *slope_scales = scales(**given)
        divisor = max(divisor_of(terms, reduction), 1)
        slope_scale, target_scale = (None if s is None else s / divisor for s in slope_scales)
        results = {
            "loss": expected(
                reduced(terms, reduction), reduced(expected(terms, term_scale).scale, reduction)
            ),
            f"grad_{trained}": expected_gradient(leaf, slope_scale, has_nan),
        }
        if targets:
            results["grad_y_true"] = expected_gradient(targets[0], target_scale, terms.isnan())
        return results

    return at_limits(answer)


def with_masks(reference, is_masked):
    """A term whose target cancels an infinite prediction has no gradient by that target."""

    def answer(**given):
        results = reference.answer(**given)
        masked, slope = is_masked(**given), results["grad_y_true"]
        results["grad_y_true"] = Expected(
            slope.value.masked_fill(masked, 0), slope.scale.masked_fill(masked, 0)
        )
        return results

    return Reference(answer, reference.cases)


def has_zero_target(y_pred, y_true, log_target=False, log_input=True, eps=1e-8, **_):
    logarithm = y_pred if log_input else (y_pred + eps).log()
    return logarithm.isinf() & (y_true == 0) & (not log_target)


def is_certain(y_pred, y_true, **_):
    return y_pred.isinf() & (y_true == y_pred.sigmoid())


def pair_case(title, y_pred, y_true, parameters, types=(), **weights):
    tiles = parameters.get("reduction") in ("none", "sum") and y_pred.dim() == 1 and len(y_pred) > 1
    return Case(title, {"y_pred": y_pred, "y_true": y_true, **weights}, parameters, types, tiles)


def all_pairs(y_pred, y_true):
    return torch.cartesian_prod(
        torch.as_tensor(y_pred, dtype=torch.float64), values(y_true)
    ).unbind(1)


def elementwise_cases(draw, sample, kinks, targets, variants, weights, extremes, at_infinity):
    for variant in variants:
        terms = {"reduction": "none", **variant}
        yield pair_case("random", *sample(draw, draw.count, **variant), terms)
        yield pair_case("kinks", *all_pairs(kinks, targets), terms, EVERY_TYPE)
        yield pair_case("beside kinks", *all_pairs(around(kinks), targets[:1]), terms, PRECISE)
        for types, numbers in extremes.items():
            yield pair_case("extremes", *all_pairs(numbers, targets[:2]), terms, types)
        yield pair_case(
            "infinite", *all_pairs(both_signs(math.inf), at_infinity), terms, EVERY_TYPE
        )
        yield pair_case("NaN at a zero target", *all_pairs([math.nan, 1], [0]), terms, EVERY_TYPE)
        yield pair_case("NaN target", *all_pairs([0, 1], [math.nan]), terms, EVERY_TYPE)
    yield pair_case("sum", *sample(draw, draw.count // 2), {"reduction": "sum"}, EVERY_TYPE)
    yield pair_case("NaN", values([0.5, math.nan]), values([1, 1]), {}, EVERY_TYPE)
    for reduction in REDUCTIONS:
        for shape in [(), (0,), (2, 3)]:
            yield pair_case("shapes", *sample(draw, *shape), reduction, EVERY_TYPE)
    for shape in [(), (4,), (3, 1), (2, 1, 4), (2, 3, 4)] if weights else []:
        given = {name: draw.uniform(*shape, high=3) for name in weights}
        for reduction in REDUCTIONS[::2]:
            yield pair_case("weights", *sample(draw, 2, 3, 4), reduction, EVERY_TYPE, **given)


def elementwise(
    function,
    sample,
    kinks,
    targets,
    variants=({},),
    scales=own_sizes,
    weights=(),
    extremes=EXTREMES,
    at_infinity=(0, 1),
):
    cases = partial(
        elementwise_cases,
        sample=sample,
        kinks=kinks,
        targets=targets,
        variants=variants,
        weights=weights,
        extremes=extremes,
        at_infinity=at_infinity,
    )
    return Reference(elementwise_answer(function, scales), cases)


def regression(function, variants=({},)):
    def sample(draw, *shape, **_):
        return draw.magnitudes(*shape), draw.normal(*shape)

    return elementwise(function, sample, [0, 1, -1, 0.25, -0.25], [0, 1], variants)


def margin(function, **options):
    def sample(draw, *shape):
        return draw.magnitudes(*shape), draw.signs(*shape)

    return elementwise(function, sample, [1, -1, 0, 2], [1, -1, 0.5], **options)


def hinge_loss(y_pred, y_true, reduction):
    return functional.relu(1 - y_true * y_pred)


def squared_hinge_loss(y_pred, y_true, reduction):
    return hinge_loss(y_pred, y_true, reduction) ** 2


def soft_margin_loss(y_pred, y_true, reduction):
    """PyTorch's overflows on a margin below -709, and has no gradient by the target."""
    return -functional.logsigmoid(y_true * y_pred)


def binary_cross_entropy(y_pred, y_true, **options):
    """PyTorch refuses what is not a probability, and tensord gives NaN."""
    outside = ~((y_pred >= 0) & (y_pred <= 1) & (y_true >= 0) & (y_true <= 1))
    predicted, target = y_pred.masked_fill(outside, 0), y_true.masked_fill(outside, 0)
    terms = functional.binary_cross_entropy(predicted, target.detach(), **options)
    # PyTorch's gradient by the target forgets that the logarithms are bounded. The loss is linear.
    if_true, if_false = (
        functional.binary_cross_entropy(predicted.detach(), torch.full_like(target, end), **options)
        for end in (1, 0)
    )
    terms = terms + (target - target.detach()) * (if_true - if_false)
    return terms + y_pred.masked_fill(~outside, 0) * torch.where(outside, math.nan, 0)


def binary_cross_entropy_with_logits(y_pred, y_true, **options):
    """PyTorch's subtracts two infinities where the loss is infinite."""
    terms = functional.binary_cross_entropy_with_logits(y_pred, y_true, **options)
    terms.data.masked_fill_((y_pred == -math.inf) & (y_true > 0), math.inf)
    return terms


def sample_probabilities(draw, *shape):
    return draw.magnitudes(*shape).sigmoid(), draw.uniform(*shape)


def probability_scales(y_pred, y_true, weight=1):
    return None, None, -weight * (y_pred.log().clamp(min=-100) + (-y_pred).log1p().clamp(min=-100))


def sample_logits(draw, *shape):
    return draw.magnitudes(*shape), draw.uniform(*shape)


def logit_scales(y_pred, y_true, weight=1, pos_weight=1):
    slope = (1 - y_true) * y_pred.sigmoid() + pos_weight * y_true * (-y_pred).sigmoid()
    by_target = pos_weight * functional.softplus(-y_pred) + functional.softplus(y_pred)
    noise = NOISE * y_pred.abs().clamp(max=1000)
    return weight * noise, weight * (slope + NOISE), weight * by_target


def sample_distributions(draw, *shape, log_target=False):
    y_pred, y_true = (-draw.magnitudes(*shape).abs() / 4 for _ in range(2))
    return y_pred, y_true if log_target else y_true.exp()


def divergence_scales(y_pred, y_true, log_target=False):
    logarithm = y_true if log_target else y_true.log()
    size = logarithm.abs() + y_pred.abs()
    return (
        logarithm.exp() * size,
        None,
        (y_true.exp() if log_target else 1) * (size.nan_to_num(posinf=0) + 1),
    )


def divergence(y_pred, y_true, log_target=False, **options):
    """The gradient by a target of 0 takes its logarithm as -100."""
    is_zero = (y_true == 0) & y_pred.isfinite() & (not log_target)
    terms = functional.kl_div(
        y_pred, y_true.masked_fill(is_zero, 0), log_target=log_target, **options
    )
    return terms + y_true.masked_fill(~is_zero, 0) * (-99 - y_pred.detach()).masked_fill(
        ~is_zero, 0
    )


def kl_div():
    variants = [{}, {"log_target": True}]
    plain = elementwise(
        divergence,
        sample_distributions,
        [0, -1],
        [0.25, 0, 1, -1],
        variants,
        divergence_scales,
    )

    def cases(draw):
        yield from plain.cases(draw)
        masked = all_pairs([-math.inf, -1], [-math.inf, -2])
        yield pair_case("masked", *masked, {"reduction": "none", "log_target": True}, EVERY_TYPE)
        for shape in [(3, 5), (4,), (2, 0)]:
            yield pair_case(
                "batchmean", *sample_distributions(draw, *shape), {"reduction": "batchmean"}
            )

    return with_masks(Reference(plain.answer, cases), has_zero_target)


def sample_counts(draw, *shape, log_input=True, **_):
    log_rate = draw.normal(*shape, spread=2)
    return log_rate if log_input else log_rate.exp(), draw.integers(*shape, below=9).double()


def poisson_scales(y_pred, y_true, log_input=True, full=False, eps=1e-8):
    rate, log_rate = (y_pred.exp(), y_pred) if log_input else (y_pred, (y_pred + eps).log())
    stirling = (y_true > 1) * (y_true * y_true.clamp(min=1).log() + y_true) if full else 0
    slope = rate + y_true if log_input else 1 + (y_true / (y_pred + eps)).abs()
    by_target = log_rate.abs() + (y_true.clamp(min=1).log() + 2 if full else 0)
    return rate.abs() + (y_true * log_rate).abs() + stirling, slope, by_target


PROBABILITY_EXTREMES = {
    EVERY_TYPE: [math.nan, -math.inf, -0.5, -(2**-24), 2**-24, 1 - 2**-8, 1 + 2**-7, math.inf],
    PRECISE: [1e-45, 1e-38, 1e-20, 1e-12, 1e-7, 1 - 2**-24],
    DOUBLE: [1e-300, 1e-43, 1e-44, 1 - 2**-53],
}

REFERENCES = {
    "mse_loss": regression(functional.mse_loss),
    "l1_loss": regression(functional.l1_loss),
    "smooth_l1_loss": regression(functional.smooth_l1_loss, [{}, {"beta": 0.25}, {"beta": 0}]),
    "huber_loss": regression(functional.huber_loss, [{}, {"delta": 0.25}]),
    "hinge_loss": margin(hinge_loss),
    "squared_hinge_loss": margin(squared_hinge_loss),
    "soft_margin_loss": margin(soft_margin_loss, at_infinity=(-1, 1)),
    "binary_cross_entropy": elementwise(
        binary_cross_entropy,
        sample_probabilities,
        [0, 1, 0.5],
        [1, 0, 0.25, 1.5, -0.5],
        scales=probability_scales,
        weights=["weight"],
        extremes=PROBABILITY_EXTREMES,
    ),
    "binary_cross_entropy_with_logits": with_masks(
        elementwise(
            binary_cross_entropy_with_logits,
            sample_logits,
            [0],
            [1, 0, 0.25],
            scales=logit_scales,
            weights=["weight", "pos_weight"],
        ),
        is_certain,
    ),
    "kl_div": kl_div(),
    "poisson_nll_loss": with_masks(
        elementwise(
            functional.poisson_nll_loss,
            sample_counts,
            [0, 1],
            [2, 0, 1, 1.5],
            [{}, {"full": True}, {"log_input": False, "eps": 0.125}, {"log_input": False}],
            poisson_scales,
        ),
        has_zero_target,
    ),
}
