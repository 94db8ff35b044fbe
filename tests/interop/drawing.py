"""What the generators of ops' uses are made of."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch


@dataclass
class Floats:
    """What a float port needs. Any other input is given as a tensor."""

    shape: tuple[int, ...]
    domain: str = (
        "real"  # or "probability", "other probability", "count", "ascending" or "distinct"
    )


@dataclass
class Generator:
    """`draw` takes a Random and a shape to start from, and returns the inputs and the parameters.

    It gives optional inputs too, and the caller may leave those out but for the `needed`.
    `constant` and `refused` are
    the ports that docs/programs.md says are not differentiated.
    """

    draw: Callable
    formula: Callable
    constant: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)
    needed: set[str] = field(default_factory=set)


def some(rng, **choices):
    """A choice for most of the parameters, and the default for the rest."""
    return {name: rng.choice(options) for name, options in choices.items() if rng.random() < 0.7}


def lengths(rng, rank):
    return tuple(rng.randint(1, 4) for _ in range(rank))


def with_rank(rng, shape, rank):
    return shape if len(shape) == rank else lengths(rng, rank)


def any_dim(rng, shape):
    return rng.randrange(-len(shape), len(shape))


def indices(rng, shape, below):
    return torch.tensor([rng.randrange(below) for _ in range(math.prod(shape))]).reshape(shape)


def of_x(function):
    """PyTorch has another name for the port x."""

    def formula(x, **others):
        return function(x, **others)

    return formula


def draw_along(rng, shape):
    shape = shape or lengths(rng, 2)
    return {"x": Floats(shape)}, {"dim": any_dim(rng, shape)}
