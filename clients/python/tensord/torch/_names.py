"""What the daemon's tensors are called, and which stored one is which parameter.

Under the optimizer `N` they are `N/NAME` if the parameters came with names, and otherwise `N.0`,
`N.1` and so on.
"""

import itertools
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..tensor import TensorInfo
from ._remote import Stored
from ._slots import Slot, daemon_shape
from ._tensors import can_be_trained

MAX_NAME_BYTES = 255
REAL_TYPES = {
    "FP16": torch.float16,
    "BF16": torch.bfloat16,
    "FP32": torch.float32,
    "FP64": torch.float64,
}

Groups = Sequence[Mapping[str, Any]]


def telling_names(optimizer: str, groups: Groups) -> dict[Tensor, str]:
    """The tensors' names for the parameters whose own say which they are."""
    named = [
        (param, f"{optimizer}/{name}")
        for group in groups
        if len(group.get("param_names", ())) == len(group["params"]) > 0
        for param, name in zip(group["params"], group["param_names"], strict=True)
    ]
    counts = Counter(name for _, name in named)
    return {
        param: name
        for param, name in named
        if counts[name] == 1 and name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES
    }


class Numbering:
    """No number is used twice, so a daemon that goes back in time cannot confuse two tensors."""

    def __init__(self, optimizer: str, taken: Container[str] = ()) -> None:
        self._optimizer = optimizer
        self._taken = taken
        self._numbers = itertools.count()

    def next(self) -> str:
        while (name := f"{self._optimizer}.{next(self._numbers)}") in self._taken:
            pass
        return name


def is_storable(param: Tensor) -> bool:
    return can_be_trained(param) or bool(torch.nn.parameter.is_lazy(param))


def match(optimizer: str, groups: Groups, stored: Stored) -> dict[Tensor, str]:
    """Each parameter's stored tensor, if it has one. ValueError rather than a guess."""
    listed = [list(filter(is_storable, group["params"])) for group in groups]
    params = [param for group in listed for param in group]
    telling = telling_names(optimizer, groups)
    known = set(stored.names)
    if all(name.startswith(f"{optimizer}/") for name in known) and telling.keys() >= set(params):
        if matched := {param: telling[param] for param in params if telling[param] in known}:
            return matched
        raise ValueError(
            f"none of these parameters' names is among those of the stored optimizer "
            f"{optimizer!r}, such as {stored.names[0].removeprefix(optimizer + '/')!r}"
        )
    sizes, stored_sizes = [len(each) for each in listed if each], list(map(len, stored.groups))
    if sizes != stored_sizes:
        raise ValueError(
            f"the stored optimizer {optimizer!r} has groups of {stored_sizes} parameters, and "
            f"these have {sizes}. Give the same list, or use named_parameters() in every run"
        )
    return dict(zip(params, stored.names, strict=True))


def slot_for(param: Tensor, tensor: TensorInfo) -> Slot:
    """The slot of a stored tensor. It has the stored type, whatever the parameter's is now."""
    dtype = REAL_TYPES[tensor.datatype]
    if torch.nn.parameter.is_lazy(param):
        return Slot(param, tensor.name, dtype, torch.Size(tensor.shape), has_weights=True)
    if daemon_shape(param.shape, param.dtype) != tensor.shape:
        raise ValueError(
            f"the daemon's {tensor.name!r} has the shape {tensor.shape}: it is another model's"
        )
    dtype = dtype.to_complex() if param.is_complex() else dtype
    return Slot(param, tensor.name, dtype, param.shape, has_weights=True)
