"""Facts about PyTorch's tensors: which can be trained, and who else refers to one."""

import sys
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import Raw

HALVES = (torch.float16, torch.bfloat16, torch.complex32)
TRAINABLE = (torch.float32, torch.float64, torch.complex64, torch.complex128, *HALVES)


def tensor_from(raw: Raw) -> Tensor:
    if raw.datatype == "BF16":
        return torch.from_numpy(raw.bits().view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(raw.bits())


def can_be_trained(param: Tensor) -> bool:
    """A subclass that takes over its own operations, as DTensor does, has no plain memory."""
    return (
        not torch.nn.parameter.is_lazy(param)
        and param.dtype in TRAINABLE
        and param.layout == torch.strided
        and not (param.is_meta or param.is_nested)
        and type(param).__torch_dispatch__ is Tensor.__torch_dispatch__
    )


def state_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def overlap(tensors: Iterable[Tensor]) -> bool:
    """Whether the memory that one spans reaches into another's."""
    spans = []
    for tensor in tensors:
        if size := tensor.nbytes:
            if not tensor.is_contiguous():
                steps = zip(tensor.shape, tensor.stride(), strict=True)
                size = (1 + sum((n - 1) * stride for n, stride in steps)) * tensor.itemsize
            spans.append((tensor.get_device(), tensor.data_ptr(), size))
    spans.sort()
    return any(
        device == next_device and start + size > next_start
        for (device, start, size), (next_device, next_start, _) in pairwise(spans)
    )


# What a count is when nobody else has a reference depends on the versions of Python and PyTorch,
# so each is compared with that of a new object.


def _references(owner: dict[Any, Any], key: object) -> int:
    return sys.getrefcount(dict.get(owner, key))


def _storage_users(tensor: Tensor) -> int:
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata))


_ONE_REFERENCE = _references({0: object()}, 0)
_ONE_USER = _storage_users(torch.empty(1, device="cpu"))


def is_held_elsewhere(owner: dict[Any, Any], key: object) -> bool:
    """Whether anything but `owner` refers to `owner[key]`. The caller's variables count."""
    return _references(owner, key) > _ONE_REFERENCE


def is_aliased(tensor: Tensor) -> bool:
    """Whether another tensor, or an array, uses its storage."""
    return _storage_users(tensor) > _ONE_USER
