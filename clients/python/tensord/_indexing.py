"""Turns `value[...]` into steps."""

import operator
from typing import Any, Protocol, TypeVar

import numpy as np

from ._checking import ValueType

LARGEST_BOUND = 2**53 - 1
NO_MASKS = "an index must be of integers: use where for a mask"

V = TypeVar("V", bound="Indexable")


class Indexable(Protocol):
    @property
    def program(self) -> Any: ...

    @property
    def _type(self) -> ValueType: ...

    def _apply(self: V, op: str, *others: object, **named: object) -> V: ...


def index(value: V, key: Any) -> V:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ...")
    if sum(map(_is_array, items)) > 1:
        raise IndexError("only one index can be an array: use gather to pick from each row")
    count = sum(item is not None and item is not Ellipsis for item in items)
    shape = value._type.shape
    if shape is not None and count > len(shape):
        raise IndexError(f"{count} indices are too many for the shape {shape}")

    # Those after the ellipsis count from the end, so the rank need not be known. Either side goes
    # from the inside out, so that no item moves the dimensions of those that are still to come.
    split = ellipses[0] if ellipses else len(items)
    for side, sign in (items[:split], 1), (items[:split:-1], -1):
        for i, item in reversed(list(enumerate(side))):
            passed = sum(each is not None for each in side[:i])
            value = _apply(value, item, passed if sign > 0 else -1 - passed)
    return value


def _is_integer(item: object) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _is_array(item: object) -> bool:
    return not (item is None or item is Ellipsis or isinstance(item, slice) or _is_integer(item))


def _apply(value: V, item: Any, dim: int) -> V:
    if item is None:
        return value._apply("unsqueeze", dim=dim)
    if isinstance(item, slice):
        return _slice(value, item, dim)
    shape = value._type.shape
    length = -1 if shape is None else shape[dim]
    if _is_integer(item):
        return _pick(value, int(item), dim, length)._apply("squeeze", dim=dim)
    if getattr(item, "_type", ValueType()).datatype == "BOOL":
        raise IndexError(NO_MASKS)
    if isinstance(item, list | tuple | range | np.ndarray | bool | float):
        item = _positions(item, length)
    # A leading 1, which is taken off again, keeps a scalar from counting as a vector.
    wrapped = value.program.unsqueeze(item, dim=0 if dim >= 0 else -1)
    return value._apply("index_select", wrapped, dim=dim)._apply("squeeze", dim=dim)


def _slice(value: V, item: slice, dim: int) -> V:
    given = {"start": item.start, "end": item.stop, "step": item.step}
    bounds = {
        name: max(-LARGEST_BOUND, min(operator.index(bound), LARGEST_BOUND))
        for name, bound in given.items()
        if bound is not None
    }
    if bounds.get("step", 1) < 1:
        raise ValueError("a slice's step must be positive")
    return value._apply("slice", dim=dim, **bounds) if bounds else value


def _pick(value: V, position: int, dim: int, length: int) -> V:
    if length >= 0 and not -length <= position < length:
        raise IndexError(f"index {position} is out of range for a length of {length}")
    if length >= 0:
        return _slice(value, slice(position, position + 1 or None), dim)
    # Where a slice would be empty, index_select fails the run.
    if position < 0:
        value, position = _slice(value, slice(position, position + 1 or None), dim), 0
    return value._apply("index_select", [position], dim=dim)


def _positions(given: Any, length: int) -> Any:
    positions = np.asarray(given)
    if positions.size and positions.dtype.kind not in "iu":
        raise IndexError(NO_MASKS)
    positions = positions.astype(np.int64)
    if length < 0:
        return positions
    if ((positions < -length) | (positions >= length)).any():
        raise IndexError(f"an index is out of range for a length of {length}")
    return np.where(positions < 0, positions + length, positions)
