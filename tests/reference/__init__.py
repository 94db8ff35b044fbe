"""What every op should give, by PyTorch and NumPy in float64, and the cases to ask it for."""

from . import (
    activations,
    arithmetic,
    classification,
    digitization,
    draws,
    images,
    layers,
    layout,
    losses,
    optimization,
    policy,
    reductions,
)

FAMILIES = (
    activations,
    arithmetic,
    classification,
    digitization,
    draws,
    images,
    layers,
    layout,
    losses,
    optimization,
    policy,
    reductions,
)
REFERENCES = {name: each for family in FAMILIES for name, each in family.REFERENCES.items()}
