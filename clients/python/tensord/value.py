"""A program's values, which read like NumPy's arrays."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Protocol

import numpy as np

from . import _indexing
from ._arrays import DTYPES
from ._checking import ValueType
from ._lengths import FreeLength
from ._signatures import with_daemon_names

Operator = Callable[["Value", Any], "Value"]

HALF_TYPES = ("FP16", "BF16")
FLOAT_TYPES = (*HALF_TYPES, "FP32", "FP64")


class Recorder(Protocol):
    """What a value needs of its program, whose other attributes are the ops."""

    def __getattr__(self, op: str) -> Any: ...

    def _whole_or_not_at_all(self) -> AbstractContextManager[None]: ...


def _operator(op: str) -> Operator:
    def apply(self: "Value", other: Any) -> "Value":
        return self._combine(op, other)

    return apply


def _reflected(op: str) -> Operator:
    def apply(self: "Value", other: Any) -> "Value":
        return self._combine(op, other, is_reflected=True)

    return apply


def _listed(given: tuple[Any, ...]) -> list[Any]:
    """Lengths and dimensions come one by one, or as one sequence."""
    return list(given[0]) if len(given) == 1 and np.ndim(given[0]) else list(given)


def _holds_floats(given: object) -> bool:
    """Whether it is a float, or an array of floats from any library."""
    return isinstance(given, float) or "float" in str(getattr(given, "dtype", ""))


class Value:
    """An input of a program, a resident tensor in it, or what one of its steps will compute.

    Every op is a method, which takes it as the first input: `x.exp()`, `x.softmax(-1)`.
    """

    __array_ufunc__ = None  # or `array * value` would make a step of each element
    __hash__ = object.__hash__

    def __init__(self, program: Recorder, name: str, known: ValueType | None = None) -> None:
        self.program = program
        self.name = name
        self._type = known or ValueType()

    def __repr__(self) -> str:
        return f"Value({self.name!r}, datatype={self._type.datatype}, shape={self._type.shape})"

    def __bool__(self) -> NoReturn:
        raise TypeError("a Value is not computed until its program runs, so it cannot be tested")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "a Value is not computed until its program runs: use the program's ops, or its model()"
        )

    def _fail_unknown(self, what: str) -> NoReturn:
        raise TypeError(
            f"the {what} of {self.name} is not known: declare it for each input that it comes "
            "from, and create the tensors first"
        )

    @property
    def shape(self) -> tuple[Any, ...]:
        """It has -1 where a length may vary. In arithmetic, that is the length in each run."""
        shape = self._fail_unknown("shape") if self._type.shape is None else self._type.shape
        return tuple(n if n >= 0 else FreeLength(self, dim) for dim, n in enumerate(shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def datatype(self) -> str:
        return self._type.datatype or self._fail_unknown("dtype")

    @property
    def dtype(self) -> Any:
        """NumPy's, or the name of BF16."""
        return "bfloat16" if self.datatype == "BF16" else DTYPES[self.datatype]

    def __len__(self) -> int:
        if not self.shape or self.shape[0] < 0:
            raise TypeError(f"{self.name} has the shape {self.shape}, and so no fixed length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Value"]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> "Value":
        with self.program._whole_or_not_at_all():
            return _indexing.index(self, key)

    def _apply(self, op: str, *others: object, **named: object) -> "Value":
        result: Value = getattr(self.program, op)(self, *others, **named)
        return result

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):
            raise AttributeError(op)
        return functools.partial(getattr(self.program, op), self)

    def _beside(self, number: object) -> "Value":
        """The daemon reads 2.0 beside integers as 2, and NumPy does not."""
        is_whole = self._type.datatype not in (None, *FLOAT_TYPES)
        return self.astype("FP32") if is_whole and isinstance(number, float) else self

    def _combine(self, op: str, other: Any, is_reflected: bool = False) -> "Value":
        other = other.item() if isinstance(other, np.generic) else other
        with self.program._whole_or_not_at_all():
            own = self._beside(other)
            result: Value = getattr(self.program, op)(
                *((other, own) if is_reflected else (own, other))
            )
        return result

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __rtruediv__ = _reflected("div")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __rpow__ = _reflected("pow")

    def __mul__(self, other: Any) -> "Value":
        other = other.item() if isinstance(other, np.generic) else other
        # As a parameter, the factor is not rounded to a half type.
        if isinstance(other, int | float) and not isinstance(other, bool) and abs(other) < 2**53:
            return self._beside(other)._apply("scale", factor=other)
        return self._combine("mul", other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Value":
        other = other.item() if isinstance(other, np.generic) else other
        # As in PyTorch, the divisor is not rounded to a half type.
        if self._type.datatype in HALF_TYPES and isinstance(other, int | float) and other != 0:
            return self * (1 / other)
        return self._combine("div", other)

    def __pow__(self, other: Any) -> "Value":
        if type(other) is int and other == 2:
            return self._apply("square")
        # As in PyTorch, these are roots, which differ from C's pow at -0 and -inf.
        if isinstance(other, float | np.floating) and abs(other) == 0.5:
            return self._apply("sqrt" if other > 0 else "rsqrt")
        return self._combine("pow", other)

    def __eq__(self, other: object) -> Any:
        return NotImplemented if other is None else self._combine("eq", other)

    def __ne__(self, other: object) -> Any:
        return NotImplemented if other is None else self._combine("ne", other)

    def __neg__(self) -> "Value":
        return self._apply("neg")

    def __pos__(self) -> "Value":
        return self

    def __abs__(self) -> "Value":
        return self._apply("abs")

    def _logic(self, op: str, *others: object) -> "Value":
        for each in self, *others:
            if isinstance(each, Value) and each._type.datatype not in (None, "BOOL"):
                raise TypeError(f"&, | and ~ take BOOL, and {each.name} is {each.datatype}")
        return self._apply(op, *others)

    def __and__(self, other: object) -> "Value":
        return self._logic("logical_and", other)

    def __or__(self, other: object) -> "Value":
        return self._logic("logical_or", other)

    def __invert__(self) -> "Value":
        return self._logic("logical_not")

    __rand__, __ror__ = __and__, __or__

    def _extreme(self, name: str, *positional: Any, **named: Any) -> "Value":
        # PyTorch's x.max(other) compares. The daemon would read a bound of 0.0 as a dimension.
        if positional and (isinstance(positional[0], Value) or _holds_floats(positional[0])):
            raise TypeError(f"{name}() takes a dimension: to compare, use {name}imum")
        return self._apply(f"a{name}", *positional, **named)

    def max(self, *positional: Any, **named: Any) -> "Value":
        return self._extreme("max", *positional, **named)

    def min(self, *positional: Any, **named: Any) -> "Value":
        return self._extreme("min", *positional, **named)

    def var(self, dim: Any = None, **named: Any) -> "Value":
        """As PyTorch's, it divides by n - 1. NumPy's has ddof=0.

        Only `dim` may come by position, since PyTorch's next is `unbiased` and not `keepdim`.
        """
        return self._apply("var", *(() if dim is None else (dim,)), **named)

    def std(self, dim: Any = None, **named: Any) -> "Value":
        return self.var(dim, **named)._apply("sqrt")

    def where(self, condition: object, other: object) -> "Value":
        """As PyTorch's method: this value where the condition holds, and `other` elsewhere."""
        if isinstance(condition, Value) and condition._type.datatype not in (None, "BOOL"):
            raise TypeError(
                f"x.where(condition, other) needs BOOL, and its condition is {condition.datatype}"
            )
        result: Value = self.program.where(condition, self, other)
        return result

    def _along(self, op: str, dim: int | None, named: dict[str, Any]) -> "Value":
        """With no dimension, it works on all elements in a row."""
        named = with_daemon_names(named if dim is None else {"dim": dim, **named})
        if named.get("dim") is not None:
            return self._apply(op, **named)
        result = self.flatten()._apply(op, **named | {"dim": 0})
        return result.reshape([1] * self.ndim) if named.get("keepdim") else result

    def argmax(self, dim: int | None = None, **named: Any) -> "Value":
        return self._along("argmax", dim, named)

    def argmin(self, dim: int | None = None, **named: Any) -> "Value":
        return self._along("argmin", dim, named)

    def cumsum(self, dim: int | None = None, **named: Any) -> "Value":
        return self._along("cumsum", dim, named)

    def clamp(self, min: Any = None, max: Any = None) -> "Value":
        return self._apply("clamp", min=min, max=max)

    clip = clamp

    def astype(self, dtype: Any) -> "Value":
        return self._apply("cast", datatype=dtype)

    def reshape(self, *shape: Any) -> "Value":
        lengths = _listed(shape)
        free = [each for each in lengths if isinstance(each, FreeLength)]
        if len(free) == 1 and lengths.count(-1) == 2:
            lengths = self._beside_free_length(lengths)
        return self._apply("reshape", shape=lengths)

    def _beside_free_length(self, lengths: list[Any]) -> list[Any]:
        """Works out the -1 in `x.reshape(x.shape[0], -1)`, since a step can infer only one."""
        (free,) = (each for each in lengths if isinstance(each, FreeLength))
        own, given = (math.prod(n for n in each if n >= 0) for each in (self.shape, lengths))
        if free.owner is not self or self.shape.count(-1) != 1 or given == 0 or own % given:
            free.refuse("beside -1 in this shape")
        return [own // given if n == -1 and n is not free else n for n in lengths]

    def expand(self, *shape: Any) -> "Value":
        return self._apply("expand", shape=_listed(shape))

    def flatten(self, start_dim: int = 0) -> "Value":
        if start_dim and not -self.ndim <= start_dim < self.ndim:
            raise IndexError(f"dimension {start_dim} is out of range for the shape {self.shape}")
        return self.reshape(*self.shape[:start_dim], -1) if start_dim else self.reshape(-1)

    def transpose(self, *dims: Any) -> "Value":
        """As NumPy's: it takes the order of all dimensions, and by default reverses them."""
        if dims in ((0, 1), (-2, -1)):
            raise ValueError(
                f"transpose{dims} does nothing in NumPy, and swaps in PyTorch: use swapaxes"
            )
        if len(dims) == 2 and len(self._type.shape or ()) > 2:
            raise ValueError(
                f"transpose takes all {self.ndim} dimensions, as in NumPy: use swapaxes"
            )
        return self.permute(*dims)

    def permute(self, *dims: Any) -> "Value":
        return self._apply("permute", dims=_listed(dims) if dims else [*range(self.ndim)][::-1])

    def swapaxes(self, first: int, second: int) -> "Value":
        dims = [*range(self.ndim)]
        dims[first], dims[second] = dims[second], dims[first]
        return self.permute(dims)

    @property
    def T(self) -> "Value":
        """A value of unknown shape is taken for a matrix."""
        return self.transpose(1, 0) if self._type.shape is None else self.transpose()

    @property
    def mT(self) -> "Value":
        return self.swapaxes(-1, -2)
