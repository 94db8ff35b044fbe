"""PyTorch optimizers whose state lives in the daemon.

optimizer = tensord.torch.Adam(model.parameters(), lr=1e-3)
"""

from ..errors import StepsLostError
from .optimizers import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW", "StepsLostError"]
