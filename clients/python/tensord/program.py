"""Programs, written as the calls that they make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import datatype_of, to_raw
from ._signatures import Signature
from ._transport import path_of
from .optimizer import Optimizer
from .outputs import one_or_all
from .tensor import Tensor, name_of

if TYPE_CHECKING:
    from .client import Client, Store


@dataclass(eq=False)
class Value:
    """An input of a program, or what one of its steps will compute."""

    program: "Program"
    name: str

    __array_ufunc__ = None  # or `array * value` would make a step of each element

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


class Program:
    """Records steps: each op is a method, which takes Values, Tensors and constants.

    p = td.program()
    loss = p.mse_loss(p.linear(p.input("x"), w), p.input("y"))
    p.minimize(loss, opt)
    p.run(x=x, y=y, repeat=100)
    """

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._inputs: dict[str, dict[str, object]] = {}
        self._steps: list[tuple[str, dict[str, object], dict[str, Value], dict[str, object]]] = []
        self._outputs: list[Value] = []
        self._stores: list[tuple[Value, str]] = []
        self._minimize: list[tuple[Value, dict[str, object]]] = []
        self._residents: set[str] = set()

    def input(self, name: str, dtype: Any = "f4", shape: Sequence[int] = (-1,)) -> Value:
        """The type and shape count only once the program is saved; -1 is a free dimension."""
        self._inputs[name] = {"name": name, "datatype": datatype_of(dtype), "shape": list(shape)}
        return Value(self, name)

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):
            raise AttributeError(op)
        signature = self._client._signature(op)

        def record(*positional: object, **named: object) -> Any:
            inputs, parameters = signature.bind(positional, named)
            outputs = {
                port: Value(self, f"%{len(self._steps)}.{port}") for port in signature.outputs
            }
            self._steps.append(
                (
                    op,
                    {port: self._operand(each) for port, each in inputs.items()},
                    outputs,
                    parameters,
                )
            )
            return one_or_all(outputs)

        return record

    def _operand(self, given: object) -> object:
        if isinstance(given, Value):
            if given.program is not self:
                raise ValueError(f"{given.name} belongs to another program")
            return given
        if isinstance(given, Tensor | str):
            self._residents.add(name_of(given))
            return name_of(given)
        if type(given) in (int, float, bool, list, tuple):
            return given
        raw = to_raw(given)
        return {"datatype": raw.datatype, "shape": raw.shape, "data": raw.numpy().ravel().tolist()}

    def _value(self, given: Value | Tensor) -> Value:
        operand = self._operand(given)
        value: Value = operand if isinstance(operand, Value) else self.detach(given)
        return value

    def output(self, **values: Value | Tensor) -> None:
        """Names what a run returns. By default that is the loss, or what no step reads."""
        for name, given in values.items():
            value = self._value(given)
            if not value.name.startswith("%"):
                value = self.detach(value)
            value.name = name
            self._outputs.append(value)

    def store(self, value: Value | Tensor, tensor: Tensor | str) -> None:
        """Each run keeps `value` as that tensor, and the next one sees it."""
        value = self._value(value)
        is_free = value.name not in self._inputs and all(
            value is not each for each, _ in self._stores
        )
        self._stores.append((value if is_free else self.detach(value), name_of(tensor)))

    def minimize(self, loss: Value, optimizer: Optimizer | str, **parameters: object) -> None:
        name = optimizer if isinstance(optimizer, str) else optimizer.name
        self._minimize = [(self._value(loss), {"optimizer": name, **parameters})]

    def _definition(self, parameters: Mapping[str, object]) -> dict[str, Any]:
        names = [*self._inputs, *(value.name for value in self._outputs)]
        if hidden := [
            name for i, name in enumerate(names) if name in self._residents or name in names[:i]
        ]:
            raise ValueError(f"{hidden[0]!r} names two things in this program")
        steps = [
            {
                "op": op,
                "inputs": {
                    port: each.name if isinstance(each, Value) else each
                    for port, each in inputs.items()
                },
                "outputs": {port: value.name for port, value in outputs.items()},
                "parameters": own,
            }
            for op, inputs, outputs, own in self._steps
        ]
        steps += [
            {"op": "minimize", "inputs": {"loss": loss.name}, "parameters": own}
            for loss, own in self._minimize
        ]
        outputs = self._outputs or [loss for loss, _ in self._minimize]
        stores = {f"store.{value.name}": name for value, name in self._stores}
        return {
            "steps": steps,
            "outputs": [value.name for value in outputs],
            "parameters": {**stores, **parameters},
        }

    def run(self, *inputs: object, **named: object) -> Any:
        """Takes its inputs, and parameters such as `repeat` and `lr`."""
        given, parameters = Signature("run", tuple(self._inputs), ()).bind(inputs, named)
        return one_or_all(self._client._infer("/v2/run", given, **self._definition(parameters))[0])

    def save(self, name: str, **defaults: object) -> "Model":
        """Stores it in the daemon, where any client can call it as a model."""
        definition = {"inputs": list(self._inputs.values()), **self._definition(defaults)}
        self._client.request("PUT", path_of("models", name), definition)
        return self._client.model(name)


@dataclass(frozen=True)
class Model:
    """A stored program, which is called as an op is."""

    client: "Client"
    _signature: Signature

    @property
    def name(self) -> str:
        return self._signature.name

    def __call__(
        self, *inputs: object, store: "Store" = None, outputs: Sequence[str] = (), **named: object
    ) -> Any:
        return self.client._call(self._signature, inputs, named, store, outputs)

    def delete(self) -> None:
        self.client.request("DELETE", path_of("models", self.name))
