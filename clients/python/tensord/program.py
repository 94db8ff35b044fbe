"""Programs, written as the calls that they make."""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import _calls, _inference
from ._arrays import datatype_of, to_raw
from ._base_client import BaseClient
from ._checking import Checker, ValueType
from ._http import STEP_SPIN_SECONDS
from ._lengths import FreeLength, as_declared
from ._signatures import Signature, add_once, with_daemon_names, with_mapping_spread
from ._transport import decode_json, encode_json, path_of
from ._unnamed import UNNAMED
from .errors import TensordError
from .model import Model
from .optimizer import Optimizer
from .outputs import Outputs, one_or_all
from .tensor import Tensor, name_of
from .value import FLOAT_TYPES, Value

LOSSES_OF_LOGITS = ("cross_entropy", "binary_cross_entropy_with_logits")


def _calling_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return f'"{frame.f_code.co_filename}", line {frame.f_lineno}'


@dataclass(frozen=True)
class _Step:
    op: str
    inputs: Mapping[str, object]  # Values, the names of resident tensors, and constants
    outputs: Mapping[str, Value]
    parameters: Mapping[str, object]
    line: str = field(default_factory=_calling_line)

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
    residents: frozenset[str]  # the tensors that a step reads, without which a run fails

    def may_create(self, parameters: Mapping[str, object]) -> list[str]:
        return [name for name in _calls.stored_names(parameters) if name not in self.residents]


def _as_it_is_now(given: object) -> Any:
    """A copy, since the caller may go on to change a list or an array."""
    return decode_json(memoryview(encode_json(given)))


class Program:
    """Records steps: each op is a method, which takes Values, Tensors and constants.

    p = td.program()
    x, y = p.input("x", "f4", (-1, 3)), p.input("y", "f4", (-1,))
    loss = ((x @ w - y) ** 2).mean()
    p.minimize(loss, opt)
    p.run(x=rows, y=targets, repeat=100)

    A step whose inputs have known shapes is checked by the daemon as it is recorded.
    """

    def __init__(self, client: BaseClient) -> None:
        self._client = client
        self._inputs: dict[str, dict[str, Any]] = {}  # with what was declared of each
        self._steps: list[_Step] = []
        self._outputs: list[Value] = []
        self._stores: dict[Value, str] = {}
        self._minimizations: list[_Step] = []
        self._residents: set[str] = set()
        self._defined: _Definition | None = None  # until the next change
        self._checker = Checker(client)

    def input(self, name: str, dtype: Any = None, shape: Sequence[int] | None = None) -> Value:
        """Plain numbers given for it take that type. A saved program also holds arrays to the
        type and shape, by default FP32 and (-1,); -1 is a free dimension.
        """
        stated = {
            "datatype": None if dtype is None else datatype_of(dtype),
            "shape": None if shape is None else _as_it_is_now(as_declared(list(shape))),
        }
        declared = dict(self._inputs.get(name, {}))
        for key, value in stated.items():
            if value is not None and declared.setdefault(key, value) != value:
                raise ValueError(f"input {name!r} already has the {key} {declared[key]}")
        self._inputs[name], self._defined = declared, None
        lengths = tuple(declared["shape"]) if "shape" in declared else None
        return Value(self, name, ValueType(declared.get("datatype"), lengths))

    def value(self, given: object) -> Value:
        """A resident tensor or a constant, as a Value: `(p.value(w) ** 2).sum()`."""
        operand = self._operand(given)
        if isinstance(operand, str):
            return Value(self, operand, self._checker.resident(operand))
        return self._value(given)

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):
            raise AttributeError(op)
        signature = self._client._signature(op)

        def record(*positional: object, **named: object) -> Any:
            inputs, parameters = signature.bind_step(positional, named)
            for name, given in parameters.items():
                if isinstance(given, Value | Tensor):
                    raise TypeError(
                        f"{op}() needs a constant for {name!r}, not a tensor: {signature.order()}"
                    )
            scores = inputs.get("y_pred") if op in LOSSES_OF_LOGITS else None
            if isinstance(scores, Outputs):
                inputs["y_pred"] = scores.named.get("logits", scores)
            return one_or_all(self._record(op, inputs, signature.outputs, parameters))

        return record

    def arange(self, *bounds: float, **named: object) -> Value:
        """Takes `end`, or `start`, `end` and perhaps `step`. A float among them makes it FP32."""
        if len(bounds) > 3:
            raise TypeError("arange() takes start, end and step")
        names = ("end",) if len(bounds) == 1 else ("start", "end", "step")
        for name, bound in zip(names, bounds, strict=False):
            add_once(named, name, bound)
        if any(isinstance(each, float) for each in named.values()):
            named.setdefault("datatype", "FP32")
        result: Value = self.__getattr__("arange")(**named)
        return result

    def concat(self, *pieces: Any, **named: int) -> Value:
        """Takes any number of pieces, or one list of them, and `dim`, which is 0 by default."""
        inputs = _numbered(_spread(pieces))
        return self._record("concat", inputs, ["y"], {"dim": 0, **with_daemon_names(named)})["y"]

    def stack(self, *pieces: Any, **named: int) -> Value:
        """As `concat`, along a new dimension."""
        with self._whole_or_not_at_all():
            dim = {"dim": 0, **with_daemon_names(named)}
            return self.concat([self.unsqueeze(each, **dim) for each in _spread(pieces)], **dim)

    def gradients(self, loss: Value, *variables: Any) -> Any:
        """The gradient of a scalar by a Value or a Tensor, or a list of those by several.

        Later steps may use them, and `gradients` or `minimize` may differentiate them again.
        """
        inputs = _numbered(_spread(variables))
        ports = [f"y{i}" for i in range(len(inputs))]
        gradients = list(self._record("gradients", {"loss": loss, **inputs}, ports, {}).values())
        is_single = len(variables) == 1 and not isinstance(variables[0], list | tuple)
        return gradients[0] if is_single else gradients

    def model(self, model: Model | str, /, *inputs: object, **named: object) -> Any:
        """Runs a model on inputs in order or by name. `version` is a number, or "working".

        An input of the program gets the model's type and shape, unless it has declared its own.
        As in transformers, `token_type_ids` that are left out are zeros.
        """
        if isinstance(model, str):
            model = Model._named(self._client, model)
        self._client._check_shares_names(model.client, model)
        given, parameters = model._signature.bind(*with_mapping_spread(inputs, named))
        for key in parameters.keys() - {"version"}:
            raise TypeError(f"{model.name}() has no input {key!r}: {model._signature.order()}")
        if model._version is not None:
            add_once(parameters, "version", model._version)
        former = dict(self._inputs)
        try:
            typed = {port: self._typed(each, model._inputs[port]) for port, each in given.items()}
            with self._whole_or_not_at_all():
                operands = self._default_inputs(model, typed) | typed
                outputs = self._record(
                    "model", operands, model.outputs, {"name": model.name, **parameters}
                )
        except Exception:
            self._inputs = former
            raise
        for each, declared in zip(given.values(), typed.values(), strict=True):
            if isinstance(each, Value) and isinstance(declared, Value):
                each._type = declared._type
        return one_or_all(outputs)

    def _default_inputs(self, model: Model, given: Mapping[str, object]) -> dict[str, object]:
        if "input_ids" in given and "token_type_ids" in model._inputs.keys() - given.keys():
            return {"token_type_ids": self.scale(given["input_ids"], factor=0)}
        return {}

    def _typed(self, given: object, wanted: ValueType) -> object:
        if not (isinstance(given, Value) and given.program is self and given.name in self._inputs):
            return given
        defaults = {"datatype": wanted.datatype, "shape": list(wanted.shape or ())}
        self._inputs[given.name] = defaults | self._inputs[given.name]
        return self.input(given.name)

    def _record(
        self,
        op: str,
        inputs: Mapping[str, object],
        ports: Sequence[str],
        parameters: Mapping[str, object],
    ) -> dict[str, Value]:
        operands = {port: self._operand(each) for port, each in inputs.items()}
        for name, given in parameters.items():
            if isinstance(given, FreeLength):
                given.refuse(f"the parameter {name!r} of {op}()")
        parameters = _as_it_is_now({name: as_declared(each) for name, each in parameters.items()})
        known = {port: self._known_of(each) for port, each in operands.items()}
        if op == "gradients":
            types = _gradient_types(known)
        else:
            types = self._checker.outputs(op, known, parameters)
        outputs = {
            port: Value(self, f"%{len(self._steps)}.{port}", types.get(port)) for port in ports
        }
        self._steps.append(_Step(op, operands, outputs, parameters))
        self._defined = None
        return outputs

    def _known_of(self, operand: object) -> object:
        if isinstance(operand, str):
            return self._checker.resident(operand)
        return operand._type if isinstance(operand, Value) else operand

    @contextlib.contextmanager
    def _whole_or_not_at_all(self) -> Iterator[None]:
        """For an expression of several steps, none of which should outlast a mistake in it."""
        count = len(self._steps)
        try:
            yield
        except Exception:
            del self._steps[count:]
            raise

    def _operand(self, given: object) -> object:
        given = given.value() if isinstance(given, FreeLength) else given
        if isinstance(given, Value):
            if given.program is not self:
                raise ValueError(f"{given.name} belongs to another program")
            return given
        if isinstance(given, Tensor | str):
            self._residents.add(name := name_of(given, self._client))
            return name
        if isinstance(given, Outputs):
            choices = ", ".join(f"[{name!r}]" for name in given.named)
            raise TypeError(f"this step has several outputs, so pick one: {choices}")
        if type(given) in _inference.PLAIN_TYPES:
            return _as_it_is_now(given)
        raw = to_raw(given)
        return {"datatype": raw.datatype, "shape": raw.shape, "data": raw.numpy().ravel().tolist()}

    def _value(self, given: object) -> Value:
        operand = self._operand(given)
        value: Value = operand if isinstance(operand, Value) else self.detach(given)
        return value

    def _is_read(self, value: Value) -> bool:
        """Whether it is an input or a resident tensor, and no step's result."""
        return value.name in self._inputs or value.name in self._residents

    def output(self, /, **values: Value | Tensor) -> None:
        """Names what a run returns. By default that is the losses, or what no step reads."""
        for name, given in values.items():
            value = self._value(given)
            if self._is_read(value) or not value.name.startswith("%"):
                value = self.detach(value)
            value.name = name
            self._outputs.append(value)
            self._defined = None

    def store(self, value: Value | Tensor, tensor: Tensor | str) -> None:
        """Each run keeps `value` as that tensor, and the next one sees it."""
        name, value = name_of(tensor, self._client), self._value(value)
        is_free = not self._is_read(value) and value not in self._stores
        self._stores[value if is_free else self.detach(value)] = name
        self._defined = None

    def minimize(self, loss: Value, optimizer: Optimizer | str, **parameters: object) -> None:
        """Ends each run with a step of the optimizer, which no op of that run sees.

        Several optimizers may each minimize a loss: all of them step, or none does.
        """
        if not isinstance(optimizer, Optimizer | str):
            raise TypeError(f"minimize() takes a loss and then one optimizer, not {optimizer!r}")
        if not isinstance(optimizer, str):
            self._client._check_shares_names(optimizer.client, optimizer)
            optimizer = optimizer.name
        if any(step.parameters["optimizer"] == optimizer for step in self._minimizations):
            raise ValueError(
                f"a run steps optimizer {optimizer!r} once: minimize the sum of its losses"
            )
        own = _as_it_is_now({"optimizer": optimizer, **parameters})
        with self._whole_or_not_at_all():
            loss = self._value(loss)
            _check_differentiable("minimize", "loss", loss._type)
        self._minimizations.append(_Step("minimize", {"loss": loss}, {}, own))
        self._defined = None

    def _check_names(self) -> None:
        computed = [value.name for step in self._steps for value in step.outputs.values()]
        for name, count in Counter([*self._inputs, *computed, *self._residents]).items():
            if count > 1:
                raise ValueError(f"{name!r} names two things in this program")

    def _define(self) -> _Definition:
        self._check_names()
        steps = self._steps + self._minimizations
        losses = [value for step in self._minimizations for value in _values_read(step)]
        outputs = self._outputs or list({value.name: value for value in losses}.values())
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
            frozenset(
                each.name if isinstance(each, Value) else each
                for step in steps
                for each in step.inputs.values()
                if isinstance(each, Value | str)
            ).intersection(self._residents),
        )
        return self._defined

    def run(self, /, *inputs: object, **named: object) -> Any:
        """Takes its inputs as a model does, and parameters such as `repeat` and `lr`."""
        return one_or_all(self._send(inputs, named, {}).arrays())

    def profile(self, /, *inputs: object, **named: object) -> dict[str, Any]:
        """Runs it, and returns its time in the queue and that of each kernel."""
        return self._send(inputs, named, {"profile": True}).profile()

    def _send(
        self, inputs: Sequence[object], named: Mapping[str, object], more: Mapping[str, object]
    ) -> _inference.Reply:
        defined = self._defined or self._define()
        given, parameters = defined.signature.bind(*with_mapping_spread(inputs, named))
        parameters.update(more)
        for name in defined.needed:
            # The daemon would take a resident tensor of that name.
            if name not in given and f"input.{name}" not in parameters:
                sentence = f'input "{name}" is missing. The inputs are {", ".join(self._inputs)}'
                raise TensordError(sentence, "missing_input", 400)
        for name, value in given.items():
            if type(value) in _inference.PLAIN_TYPES and "datatype" in self._inputs[name]:
                given[name] = _inference.Numbers(self._inputs[name]["datatype"], value)
        for key, tensor in defined.stores.items():
            add_once(parameters, key, tensor)
        ending = b"%b,%b" % (defined.members, _inference.ending_of(parameters))
        created = defined.may_create(parameters) if parameters else ()
        # On the CPU, the daemon may need this core.
        spins = STEP_SPIN_SECONDS if self._minimizations and self._client._has_gpu else 0
        try:
            return _calls.infer(self._client, "/v2/run", given, ending, created, spins)
        except TensordError as error:
            defined.signature.explain_unknown_name(error)
            self._note_lines(error)
            raise

    def _note_lines(self, error: TensordError) -> None:
        """A traceback then shows where the steps that the daemon names were written."""
        steps = self._steps + self._minimizations
        numbers = dict.fromkeys(map(int, re.findall(r"\bstep (\d+) \(", error.message)))
        if notes := [f"step {i} is from {steps[i].line}" for i in numbers if i < len(steps)]:
            error.__notes__ = notes

    def save(
        self,
        name: str,
        *,
        dynamic_batching: bool | Mapping[str, int] = False,
        max_batch_size: int | None = None,
        **defaults: object,
    ) -> Model:
        """Stores it in the daemon, where any client can call it as a model.

        `dynamic_batching` lets calls be joined. It is True, or Triton's settings.
        """
        defined = self._defined or self._define()
        inputs = [
            {"name": name, "datatype": "FP32", "shape": [-1], **declared}
            for name, declared in self._inputs.items()
        ]
        for key, tensor in defined.stores.items():
            add_once(defaults, key, tensor)
        for tensor in filter(UNNAMED.fullmatch, defined.may_create(defaults)):
            raise ValueError(
                f"a saved program would outlast {tensor!r}, and bring it back: name it"
            )
        members: dict[str, object] = {"inputs": inputs, "parameters": defaults}
        if isinstance(dynamic_batching, Mapping):
            members["dynamic_batching"] = dict(dynamic_batching)
        elif dynamic_batching:
            members["dynamic_batching"] = {}
        if max_batch_size is not None:
            members["max_batch_size"] = max_batch_size
        rest = encode_json(members)
        path = path_of("models", name)
        try:
            self._client.request("PUT", path, b"{%b,%b" % (defined.members, rest[1:]))
        except TensordError as error:
            self._note_lines(error)
            raise
        return Model._named(self._client, name)


def _values_read(step: _Step) -> list[Value]:
    return [each for each in step.inputs.values() if isinstance(each, Value)]


def _spread(given: Sequence[Any]) -> Sequence[Any]:
    """Several things come one by one, or as one list."""
    if len(given) == 1 and isinstance(given[0], list | tuple):
        return given[0]
    for each in given:
        if isinstance(each, list | tuple) and any(isinstance(x, Value | Tensor) for x in each):
            raise TypeError("a list of values must stand alone: give a dimension as dim=")
    return given


def _numbered(given: Sequence[object]) -> dict[str, object]:
    if not given:
        raise TypeError("at least one value is needed")
    return {f"x{i}": each for i, each in enumerate(given)}


def _check_differentiable(op: str, port: str, known: ValueType) -> None:
    """The daemon cannot check such a step alone, since it takes those before it."""
    if known.datatype not in (None, *FLOAT_TYPES):
        fault = f'"{port}" is {known.datatype}, and must be of a float type'
    elif port == "loss" and any(length not in (1, -1) for length in known.shape or ()):
        fault = f"the loss has the shape {known.shape}, and must be a scalar"
    else:
        return
    raise TensordError(f"{op}: {fault}", "bad_program", 400)


def _gradient_types(known: Mapping[str, object]) -> dict[str, ValueType]:
    types = {port: each for port, each in known.items() if isinstance(each, ValueType)}
    for port, each in types.items():
        _check_differentiable("gradients", port, each)
    return {port.replace("x", "y"): each for port, each in types.items() if port != "loss"}
