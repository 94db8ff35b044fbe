"""What every op should give, by PyTorch and NumPy in float64, and the cases to ask it for."""

from . import activations, classification, digitization, losses, optimization, policy, programs

FAMILIES = (activations, classification, digitization, losses, optimization, policy, programs)
REFERENCES = {name: each for family in FAMILIES for name, each in family.REFERENCES.items()}
