"""Sorts a Python call's arguments into a model's inputs and parameters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from keyword import iskeyword
from numbers import Real
from typing import Any

from ._arrays import datatype_of
from .errors import TensordError

NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim", "ddof": "correction", "dtype": "datatype"}

# What to write for those of PyTorch's names that are no op's.
INSTEAD_OF_PYTORCH = {
    "backward": "p.minimize(loss, optimizer)",
    "cat": "concat",
    "clamp_max": "clamp(max=...)",
    "clamp_min": "clamp(min=...)",
    "dim": "x.ndim",
    "masked_fill": "p.where(mask, value, x)",
    "max": "amax or maximum",
    "min": "amin or minimum",
    "scaled_dot_product_attention": "attention",
    "size": "x.shape",
    "t": "x.T",
    "view": "reshape",
    **dict.fromkeys(("bool", "double", "float", "half", "int", "long", "to"), "x.astype(dtype)"),
}


def with_daemon_names(named: Mapping[str, Any]) -> dict[str, Any]:
    renamed = {NUMPY_NAMES.get(name, name): value for name, value in named.items()}
    if len(renamed) < len(named):
        raise TypeError("a parameter is given twice, by NumPy's name and by PyTorch's")
    return renamed


def add_once(given: dict[str, object], key: str, value: object) -> None:
    if key in given:
        raise TypeError(f"{key!r} is given twice")
    given[key] = value


def with_mapping_spread(
    positional: Sequence[object], named: Mapping[str, object]
) -> tuple[Sequence[object], Mapping[str, object]]:
    """A model's or a program's inputs may come as one mapping, as a tokenizer's batch does."""
    if len(positional) == 1 and isinstance(positional[0], Mapping):
        return (), dict(**positional[0], **named)
    return positional, named


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parameters: tuple[str, ...] = ()
    summary: str = ""
    route: str = "/infer"  # what follows the name in a call's path

    def bind(
        self, positional: Sequence[object], named: Mapping[str, object]
    ) -> tuple[dict[str, object], dict[str, object]]:
        if len(positional) > len(self.inputs):
            raise TypeError(f"{self.name}() takes the inputs {', '.join(self.inputs) or 'none'}")
        inputs = {}
        for name, value in zip(self.inputs, positional, strict=False):
            if value is not None:
                inputs[name] = value
        parameters: dict[str, object] = {}
        for key, value in named.items():
            if key in inputs:
                raise TypeError(f"{self.name}() is given {key!r} twice")
            if value is None:
                continue
            # Some are both, as clamp's bounds are: a plain number is the parameter.
            if key in self.inputs and not (key in self.parameters and isinstance(value, Real)):
                inputs[key] = value
            elif key in ("datatype", "index_type"):
                parameters[key] = datatype_of(value)
            else:
                is_escaped = key.endswith("_") and iskeyword(key[:-1])  # as lambda_ is
                add_once(parameters, key[:-1] if is_escaped else key, value)
        return inputs, parameters

    def bind_step(
        self, positional: Sequence[object], named: Mapping[str, object]
    ) -> tuple[dict[str, object], dict[str, object]]:
        """In a program, parameters may also follow the inputs, and have NumPy's names."""
        count = len(self.inputs)
        if len(positional) > count + len(self.parameters):
            raise TypeError(f"{self.name}() is given too many arguments: {self.order()}")
        given = with_daemon_names(named)
        for name, value in zip(self.parameters, positional[count:], strict=False):
            add_once(given, name, value)
        return self.bind(positional[:count], given)

    def explain_unknown_name(self, error: TensordError) -> None:
        """A name that is no input's was sent as a parameter."""
        if self.inputs and error.message.startswith("unknown parameter"):
            sentence = f"{error.message}. The inputs are {', '.join(self.inputs)}"
            raise TensordError(sentence, error.code, error.status) from None

    def order(self) -> str:
        return f"it takes {', '.join(dict.fromkeys(self.inputs + self.parameters))}, in that order"


def names_in(ports: Iterable[Mapping[str, Any]], key: str = "name") -> tuple[str, ...]:
    return tuple(port[key] for port in ports if key in port)


def op_signatures(ops: Iterable[Mapping[str, Any]]) -> dict[str, Signature]:
    signatures = {}
    for op in ops:
        ports = (names_in(op[key]) for key in ("inputs", "outputs", "parameters"))
        forward = signatures[op["name"]] = Signature(
            op["name"], next(ports), next(ports), next(ports), op["summary"]
        )
        if not (gradients := names_in(op["inputs"], "gradient")):
            continue
        backward = replace(
            forward, name=f"{forward.name}_grad", outputs=forward.outputs + gradients
        )
        if "loss" not in forward.outputs:
            backward = replace(backward, inputs=(*forward.inputs, "grad_y"), outputs=gradients)
        signatures[backward.name] = backward
    return signatures
