"""What every op should give, by PyTorch and NumPy in float64, and the cases to ask it for."""

from . import activations, classification, digitization, losses, optimization, policy

REFERENCES = {
    name: reference
    for family in (activations, classification, digitization, losses, optimization, policy)
    for name, reference in family.REFERENCES.items()
}
