"""The length of a free dimension, so that `x.sum() / x.shape[0]` does not divide by -1."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn


def _arithmetic(apply: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: "FreeLength", other: object) -> Any:
        return apply(other, self.value()) if is_reflected else apply(self.value(), other)

    return method


def as_declared(shape: Any) -> Any:
    """A shape with a plain -1 for each free length."""
    if isinstance(shape, list | tuple):
        return [-1 if isinstance(each, FreeLength) else each for each in shape]
    return shape


@functools.total_ordering
class FreeLength:
    """It compares as -1 does, and in a formula it is the length that each run has.

    It is no int, since a float would take that for -1 without asking.
    """

    __array_ufunc__ = None

    def __init__(self, owner: Any, dim: int) -> None:
        self.owner = owner
        self.dim = dim

    def __repr__(self) -> str:
        return "-1"

    def __hash__(self) -> int:
        return hash(-1)

    def __eq__(self, other: object) -> bool:
        return other == -1 if isinstance(other, int | FreeLength) else NotImplemented

    def __lt__(self, other: object) -> bool:
        return other > -1 if isinstance(other, int) else NotImplemented

    def value(self) -> Any:
        """An INT64 scalar. It counts empty slices, so none of the owner's elements is read."""
        others = [dim for dim in range(self.owner.ndim + 1) if dim != self.dim]
        return (self.owner[..., None][..., :0].sum(others) == 0).sum()

    def refuse(self, use: str) -> NoReturn:
        raise TypeError(
            f"the length of dimension {self.dim} of {self.owner.name} is free, "
            f"so it cannot be {use}: declare it"
        )

    def __float__(self) -> NoReturn:
        self.refuse("a number before the run")

    def __floordiv__(self, other: object) -> NoReturn:
        self.refuse("in // or %")

    __index__ = __float__
    __rfloordiv__ = __mod__ = __rmod__ = __floordiv__
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)

    def __neg__(self) -> Any:
        return -self.value()
