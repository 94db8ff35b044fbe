"""For each op: how to draw a use of it, and its formula in PyTorch."""

import torch
from building_generators import BUILDING_GENERATORS
from drawing import Floats, Generator, any_dim, draw_along, indices, lengths, of_x, some, with_rank
from reference import REFERENCES, activations, losses, policy
from torch.nn import functional


def by_reference(name):
    """For an op with no gradient."""
    return lambda **given: [each.value for each in REFERENCES[name].answer(**given).values()]


def activation(formula, **choices):
    return Generator(lambda rng, shape: ({"x": Floats(shape)}, some(rng, **choices)), of_x(formula))


def draw_threshold(rng, shape):
    return {"x": Floats(shape)}, {"threshold": rng.uniform(-1, 1), "value": rng.uniform(-1, 1)}


def draw_glu(rng, shape):
    shape = list(shape or lengths(rng, 1))
    dim = any_dim(rng, shape)
    shape[dim] += shape[dim] % 2
    return {"x": Floats(tuple(shape))}, {"dim": dim}


def channelwise(port, formula):
    def draw(rng, shape):
        channels = shape[1] if len(shape) > 1 and rng.random() < 0.7 else 1
        return {"x": Floats(shape), port: Floats((channels,))}, {}

    def broadcast(x, **given):
        learned = given.get(port, torch.zeros(1, dtype=x.dtype))
        return formula(x, learned.reshape([-1] + [1] * (x.dim() - 2) if len(learned) > 1 else []))

    return Generator(draw, broadcast)


def soft_exponential(x, alpha):
    """The closed form cancels near alpha = 0, so its slopes come from the reference."""
    y, by_x, by_alpha, *_ = activations.soft_exponential(x.detach(), alpha.detach().expand_as(x))
    return y + by_x * (x - x.detach()) + by_alpha * (alpha - alpha.detach())


REDUCTIONS = ["mean", "sum", "none"]


def loss(formula, y_pred="real", y_true="real", weights=(), **choices):
    def broadcasting(rng, shape):
        return tuple(rng.choice([1, length]) for length in shape[rng.randint(0, len(shape)) :])

    def draw(rng, shape):
        inputs = {"y_pred": Floats(shape, y_pred), "y_true": Floats(shape, y_true)}
        inputs |= {name: Floats(broadcasting(rng, shape), "probability") for name in weights}
        return inputs, some(rng, reduction=REDUCTIONS, **choices)

    def reduce(y_pred, y_true, reduction="mean", **others):
        terms = formula(y_pred, y_true, reduction="none", **others)
        return losses.reduced(terms, reduction if terms.dim() else "sum")

    return Generator(draw, reduce, refused=set(weights))


def in_either_form(flag, if_set, if_not):
    """For a loss whose inputs' domain follows from a flag."""

    def draw(rng, shape):
        is_set = rng.random() < 0.5
        inputs, parameters = (if_set if is_set else if_not).draw(rng, shape)
        return inputs, parameters | {flag: is_set}

    return Generator(draw, if_set.formula)


def kl_div(y_true):
    plain = loss(functional.kl_div, y_true=y_true)

    def draw(rng, shape):
        inputs, parameters = plain.draw(rng, shape)
        return inputs, {"reduction": "batchmean"} if rng.random() < 0.25 else parameters

    return Generator(draw, plain.formula)


def poisson_nll_loss(y_pred):
    return loss(functional.poisson_nll_loss, y_pred, "count", full=[True], eps=[0.125])


def classification(formula, takes_probabilities, **choices):
    def draw(rng, shape):
        shape = shape or lengths(rng, 2)
        dim = min(len(shape) - 1, 1)
        # With one class the gradient is rounding noise, whose sign would decide at a later kink.
        classes = max(shape[dim], 2)
        shape = (*shape[:dim], classes, *shape[dim + 1 :])
        parameters = some(rng, reduction=REDUCTIONS, **choices)
        targets = indices(rng, shape[:1] + shape[2:] if len(shape) > 1 else (), classes)
        if takes_probabilities and rng.random() < 0.6:
            targets = Floats(shape, "probability")
        elif targets.unique().numel() > 1:
            parameters |= some(rng, ignore_index=[0])
        weight = Floats((classes,), "probability")
        return {"y_pred": Floats(shape), "y_true": targets, "weight": weight}, parameters

    def named(y_pred, y_true, **others):
        return formula(y_pred, y_true, **others)

    return Generator(draw, named, refused={"weight"})


def rollout(rng, shape):
    shape = with_rank(rng, shape, 1)
    return {port: Floats(shape) for port in ("log_probs", "old_log_probs", "advantages")}


def draw_ppo(rng, shape):
    return rollout(rng, shape), some(rng, reduction=REDUCTIONS, clip=[0.05, 1.5])


def ppo_loss(reduction="mean", **given):
    return losses.reduced(policy.ppo_loss(**given, reduction="none"), reduction)


def draw_trpo(rng, shape):
    inputs = rollout(rng, shape)
    probabilities = Floats(inputs["log_probs"].shape + lengths(rng, 1), "probability")
    # Equal ones would make `kl` exactly 0, where later steps have their kinks.
    inputs |= {
        "old_probs": probabilities,
        "new_probs": Floats(probabilities.shape, "other probability"),
    }
    return inputs, some(rng, reduction=REDUCTIONS, max_kl=[0, 0.5], mask=[True])


def trpo_loss(log_probs, old_log_probs, advantages, old_probs, new_probs, **parameters):
    terms = -(log_probs - old_log_probs).exp() * advantages
    divergences = (old_probs * (old_probs / new_probs).log()).sum(1)
    surrogate, kl = (
        losses.reduced(each, parameters.get("reduction", "mean")) for each in (terms, divergences)
    )
    # A gradient reaches a step as a whole, so an input that an output ignores gets zeros.
    return [surrogate + parameters.get("max_kl", 0.01) * kl, surrogate + 0 * kl, kl + 0 * surrogate]


GAE_FLOATS = ("rewards", "values", "next_values")
GAE_FLAGS = ("terminated", "truncated")
ADAM_PORTS = ("params", "grad", "m", "v")


def draw_gae(rng, shape):
    shape = with_rank(rng, shape, 2)
    inputs = {port: Floats(shape) for port in GAE_FLOATS}
    for port in GAE_FLAGS:
        inputs[port] = rng.choice([Floats(shape), indices(rng, shape, 2)])
    return inputs, some(rng, gamma=[0.5])


def draw_adam(rng, shape):
    inputs = {port: Floats(shape, "probability" if port == "v" else "real") for port in ADAM_PORTS}
    return inputs, some(rng, lr=[0.5], t=[3])


def draw_binning(rng, shape):
    inputs = {"x": Floats(shape), "boundaries": Floats(lengths(rng, 1), "ascending")}
    return inputs, {"num_bins": 4, "low": -0.7, "high": 0.9} | some(rng, side=["right"])


PLAIN_ACTIVATIONS = (
    "relu relu6 selu silu mish sigmoid logsigmoid hardswish tanh tanhshrink softsign"
)

GENERATORS = {name: activation(getattr(functional, name)) for name in PLAIN_ACTIVATIONS.split()} | {
    "hardsigmoid": activation(activations.hardsigmoid),
    "leaky_relu": activation(functional.leaky_relu, negative_slope=[-1.5, 0]),
    "elu": activation(functional.elu, alpha=[0.3]),
    "celu": activation(functional.celu, alpha=[0.25, -2]),
    "gelu": activation(functional.gelu, approximate=["tanh"]),
    "hardtanh": activation(functional.hardtanh, min_val=[-0.3], max_val=[2.7]),
    "softplus": activation(functional.softplus, beta=[2], threshold=[2.9]),
    "softshrink": activation(functional.softshrink, lambd=[0.1]),
    "hardshrink": activation(functional.hardshrink, lambd=[0.1]),
    "scale": activation(lambda x, factor=1: factor * x, factor=[-2, 0.3]),
    "threshold": Generator(draw_threshold, of_x(functional.threshold)),
    "prelu": channelwise("weight", lambda x, weight: torch.where(x > 0, x, weight * x)),
    "soft_exponential": channelwise("alpha", soft_exponential),
    "glu": Generator(draw_glu, of_x(functional.glu)),
    "softmax": Generator(draw_along, lambda x, dim: x.softmax(dim)),
    "log_softmax": Generator(draw_along, lambda x, dim: x.log_softmax(dim)),
    "mse_loss": loss(functional.mse_loss),
    "l1_loss": loss(functional.l1_loss),
    "smooth_l1_loss": loss(functional.smooth_l1_loss, beta=[0.25]),
    "huber_loss": loss(functional.huber_loss, delta=[0.25]),
    "hinge_loss": loss(losses.hinge_loss),
    "squared_hinge_loss": loss(losses.squared_hinge_loss),
    "soft_margin_loss": loss(losses.soft_margin_loss),
    "binary_cross_entropy": loss(
        functional.binary_cross_entropy, "probability", "probability", ["weight"]
    ),
    "binary_cross_entropy_with_logits": loss(
        functional.binary_cross_entropy_with_logits, "real", "probability", ["weight", "pos_weight"]
    ),
    "kl_div": in_either_form("log_target", kl_div("real"), kl_div("probability")),
    "poisson_nll_loss": in_either_form(
        "log_input", poisson_nll_loss("real"), poisson_nll_loss("count")
    ),
    "cross_entropy": classification(functional.cross_entropy, True, label_smoothing=[0, 0.2]),
    "nll_loss": classification(functional.nll_loss, False),
    "ppo_loss": Generator(draw_ppo, ppo_loss, {"old_log_probs", "advantages"}),
    "trpo_loss": Generator(draw_trpo, trpo_loss, {"old_log_probs", "advantages", "old_probs"}),
    "gae": Generator(draw_gae, by_reference("gae"), set(GAE_FLAGS), set(GAE_FLOATS)),
    "adam_step": Generator(draw_adam, by_reference("adam_step"), refused=set(ADAM_PORTS)),
    "digitize": Generator(draw_binning, by_reference("digitize"), {"x", "boundaries"}),
    "histogram": Generator(draw_binning, by_reference("histogram"), {"x", "boundaries"}),
    "quantile_boundaries": Generator(
        lambda rng, shape: ({"x": Floats(shape)}, {"count": rng.randint(1, 3)}),
        by_reference("quantile_boundaries"),
        refused={"x"},
    ),
}
GENERATORS |= BUILDING_GENERATORS

SMOOTH = (
    "celu elu gelu glu log_softmax logsigmoid mish selu sigmoid silu softmax softplus softsign tanh"
)
# Those that docs/programs.md says have second derivatives, or have no derivative to begin with.
TWICE_DIFFERENTIABLE = {
    *SMOOTH.split(),
    "tanhshrink",
    "scale",
    "trpo_loss",
    *BUILDING_GENERATORS,
} - {"avg_pool2d", "conv2d", "embedding", "max_pool2d"}
