"""The Python client of tensord.

td = tensord.connect()
w = td.put(np.zeros(31, "f4"))
opt = td.adam([w], lr=0.01)
loss = td.squared_hinge_loss(scores, labels)
opt.step({w: grad})
"""

from . import _daemon_process as _daemon_process  # first, so that its exit handler runs last
from .client import Client, connect
from .errors import (
    EpochChangedError,
    NoReplyError,
    SessionEndedError,
    ShardBehindError,
    TensordError,
)
from .model import Model
from .optimizer import Optimizer, StepResult
from .outputs import Outputs
from .program import Program
from .serving import serve
from .sharding import ShardedOptimizer
from .tensor import Tensor, TensorInfo
from .value import Value

__all__ = [
    "Client",
    "EpochChangedError",
    "Model",
    "NoReplyError",
    "Optimizer",
    "Outputs",
    "Program",
    "SessionEndedError",
    "ShardBehindError",
    "ShardedOptimizer",
    "StepResult",
    "Tensor",
    "TensorInfo",
    "TensordError",
    "Value",
    "connect",
    "serve",
]
