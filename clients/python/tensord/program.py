"""Programs, written as the calls that they make."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from . import _calls, _inference
from ._arrays import datatype_of, to_raw
from ._base_client import BaseClient
from ._signatures import Signature, add_once
from ._transport import decode_json, encode_json, path_of
from .errors import TensordError
from .model import Model
from .optimizer import Optimizer
from .outputs import one_or_all
from .tensor import Tensor, name_of


@dataclass(eq=False)
class Value:
    """An input of a program, or what one of its steps will compute."""

    program: "Program"
    name: str

    __array_ufunc__ = None  # or `array * value` would make a step of each element

    def __bool__(self) -> NoReturn:
        raise TypeError("a Value is not computed until its program runs, so it cannot be tested")

    def __add__(self, other: object) -> "Value":
        result: Value = self.program.add(self, other)
        return result

    def __mul__(self, other: object) -> "Value":
        result: Value = (
            self.program.scale(self, factor=other)
            if isinstance(other, Real)
            else self.program.mul(self, other)
        )
        return result

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Value":
        return self * -1

    def __sub__(self, other: Any) -> "Value":
        if isinstance(other, Tensor | str):
            negated: object = self.program.scale(other, factor=-1)
        else:
            negated = np.negative(other).tolist() if isinstance(other, list | tuple) else -other
        return self + negated

    def __rsub__(self, other: object) -> "Value":
        return -self + other


@dataclass(frozen=True)
class _Step:
    op: str
    inputs: Mapping[str, object]  # Values, the names of resident tensors, and constants
    outputs: Mapping[str, Value]
    parameters: Mapping[str, object]

    def definition(self) -> dict[str, object]:
        definition = {
            "op": self.op,
            "inputs": {
                port: each.name if isinstance(each, Value) else each
                for port, each in self.inputs.items()
            },
            "outputs": {port: value.name for port, value in self.outputs.items()},
            "parameters": self.parameters,
        }
        return {key: member for key, member in definition.items() if member or key == "inputs"}


@dataclass(frozen=True)
class _Definition:
    """What each run of an unchanged program has in common."""

    members: bytes  # "steps" and "outputs", as JSON: the daemon knows a program by this text
    stores: Mapping[str, object]
    signature: Signature
    needed: tuple[str, ...]  # the inputs that a step reads


def _as_it_is_now(given: object) -> Any:
    """A copy, since the caller may go on to change a list or an array."""
    return decode_json(memoryview(encode_json(given)))


class Program:
    """Records steps: each op is a method, which takes Values, Tensors and constants.

    p = td.program()
    loss = p.mse_loss(p.linear(p.input("x"), w), p.input("y"))
    p.minimize(loss, opt)
    p.run(x=x, y=y, repeat=100)
    """

    def __init__(self, client: BaseClient) -> None:
        self._client = client
        self._inputs: dict[str, dict[str, object]] = {}  # with what was declared of each
        self._steps: list[_Step] = []
        self._outputs: list[Value] = []
        self._stores: dict[Value, str] = {}
        self._minimize: _Step | None = None
        self._residents: set[str] = set()
        self._defined: _Definition | None = None  # until the next change

    def input(self, name: str, dtype: Any = None, shape: Sequence[int] | None = None) -> Value:
        """Plain numbers given for it take that type. A saved program also holds arrays to the
        type and shape, by default FP32 and (-1,); -1 is a free dimension.
        """
        stated = {
            "datatype": None if dtype is None else datatype_of(dtype),
            "shape": None if shape is None else _as_it_is_now(list(shape)),
        }
        declared = dict(self._inputs.get(name, {}))
        for key, value in stated.items():
            if value is not None and declared.setdefault(key, value) != value:
                raise ValueError(f"input {name!r} already has the {key} {declared[key]}")
        self._inputs[name], self._defined = declared, None
        return Value(self, name)

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):
            raise AttributeError(op)
        signature = self._client._signature(op)

        def record(*positional: object, **named: object) -> Any:
            inputs, parameters = signature.bind(positional, named)
            operands = {port: self._operand(each) for port, each in inputs.items()}
            outputs = {
                port: Value(self, f"%{len(self._steps)}.{port}") for port in signature.outputs
            }
            self._steps.append(_Step(op, operands, outputs, _as_it_is_now(parameters)))
            self._defined = None
            return one_or_all(outputs)

        return record

    def _operand(self, given: object) -> object:
        if isinstance(given, Value):
            if given.program is not self:
                raise ValueError(f"{given.name} belongs to another program")
            return given
        if isinstance(given, Tensor | str):
            self._residents.add(name := name_of(given, self._client))
            return name
        if type(given) in _inference.PLAIN_TYPES:
            return _as_it_is_now(given)
        raw = to_raw(given)
        return {"datatype": raw.datatype, "shape": raw.shape, "data": raw.numpy().ravel().tolist()}

    def _value(self, given: Value | Tensor) -> Value:
        operand = self._operand(given)
        value: Value = operand if isinstance(operand, Value) else self.detach(given)
        return value

    def output(self, /, **values: Value | Tensor) -> None:
        """Names what a run returns. By default that is the loss, or what no step reads."""
        for name, given in values.items():
            value = self._value(given)
            if value.name in self._inputs or not value.name.startswith("%"):
                value = self.detach(value)
            value.name = name
            self._outputs.append(value)
            self._defined = None

    def store(self, value: Value | Tensor, tensor: Tensor | str) -> None:
        """Each run keeps `value` as that tensor, and the next one sees it."""
        name, value = name_of(tensor, self._client), self._value(value)
        is_free = value.name not in self._inputs and value not in self._stores
        self._stores[value if is_free else self.detach(value)] = name
        self._defined = None

    def minimize(self, loss: Value, optimizer: Optimizer | str, **parameters: object) -> None:
        """Ends each run with a step of the optimizer, which no op of that run sees."""
        if self._minimize:
            raise ValueError(
                "a program takes one optimizer step: minimize the sum of the losses, "
                "or make a program for each"
            )
        if not isinstance(optimizer, str):
            self._client._check_shares_names(optimizer.client, optimizer)
            optimizer = optimizer.name
        own = _as_it_is_now({"optimizer": optimizer, **parameters})
        self._minimize = _Step("minimize", {"loss": self._value(loss)}, {}, own)
        self._defined = None

    def _check_names(self) -> None:
        computed = [value.name for step in self._steps for value in step.outputs.values()]
        for name, count in Counter([*self._inputs, *computed, *self._residents]).items():
            if count > 1:
                raise ValueError(f"{name!r} names two things in this program")

    def _define(self) -> _Definition:
        self._check_names()
        last = [self._minimize] if self._minimize else []
        steps = self._steps + last
        outputs = self._outputs or [value for step in last for value in _values_read(step)]
        members = {
            "steps": [step.definition() for step in steps],
            "outputs": [value.name for value in outputs],
        }
        read = {value.name for step in steps for value in _values_read(step)}
        self._defined = _Definition(
            encode_json(members)[1:-1],
            {f"store.{value.name}": name for value, name in self._stores.items()},
            Signature("run", tuple(self._inputs), ()),
            tuple(name for name in self._inputs if name in read),
        )
        return self._defined

    def run(self, /, *inputs: object, **named: object) -> Any:
        """Takes its inputs, and parameters such as `repeat` and `lr`."""
        defined = self._defined or self._define()
        given, parameters = defined.signature.bind(inputs, named)
        for name in defined.needed:
            # The daemon would take a resident tensor of that name.
            if name not in given and f"input.{name}" not in parameters:
                raise TensordError(f'input "{name}" is missing', "missing_input", 400)
        for name, value in given.items():
            if type(value) in _inference.PLAIN_TYPES and "datatype" in self._inputs[name]:
                given[name] = _inference.Numbers(self._inputs[name]["datatype"], value)
        for key, tensor in defined.stores.items():
            add_once(parameters, key, tensor)
        ending = b"%b,%b" % (defined.members, _inference.ending_of(parameters))
        return one_or_all(_calls.infer(self._client, "/v2/run", given, ending).arrays())

    def save(self, name: str, **defaults: object) -> Model:
        """Stores it in the daemon, where any client can call it as a model."""
        defined = self._defined or self._define()
        inputs = [
            {"name": name, "datatype": "FP32", "shape": [-1], **declared}
            for name, declared in self._inputs.items()
        ]
        for key, tensor in defined.stores.items():
            add_once(defaults, key, tensor)
        rest = encode_json({"inputs": inputs, "parameters": defaults})
        path = path_of("models", name)
        self._client.request("PUT", path, b"{%b,%b" % (defined.members, rest[1:]))
        return Model._described_by(self._client, self._client.request("GET", path))


def _values_read(step: _Step) -> list[Value]:
    return [each for each in step.inputs.values() if isinstance(each, Value)]
