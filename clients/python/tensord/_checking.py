"""Asks the daemon for the types of a step's outputs, so that a mistake shows where it is made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._base_client import BaseClient
from ._transport import encode_json
from .errors import TensordError
from .tensor import Tensor

# A longer step is mostly constants, and does not come again.
LONGEST_REMEMBERED = 4096


@dataclass(frozen=True)
class ValueType:
    """As much as is known before the program runs. -1 is a free dimension."""

    datatype: str | None = None
    shape: tuple[int, ...] | None = None


class Checker:
    def __init__(self, client: BaseClient) -> None:
        self._client = client
        self._residents: dict[str, ValueType] = {}
        self._answers: dict[bytes, dict[str, ValueType]] = {}
        self._is_served = True

    def resident(self, name: str) -> ValueType:
        """A tensor need not exist until the program runs."""
        if name not in self._residents:
            try:
                info = Tensor(self._client, name).info()
            except TensordError as error:
                if error.status not in (400, 403, 404):
                    raise
                return ValueType()
            self._residents[name] = ValueType(info.datatype, info.shape)
        return self._residents[name]

    def outputs(
        self, op: str, inputs: Mapping[str, object], parameters: Mapping[str, object]
    ) -> dict[str, ValueType]:
        """By port. Each input is a ValueType or a constant, and all shapes must be known."""
        types = {port: each for port, each in inputs.items() if isinstance(each, ValueType)}
        if not self._is_served or any(each.shape is None for each in types.values()):
            return {}
        declared = [
            {"name": port, "datatype": each.datatype or "FP32", "shape": each.shape}
            for port, each in types.items()
        ]
        operands = {**inputs, **{port: port for port in types}}
        step = {"op": op, "inputs": operands, "parameters": parameters}
        is_guess = any(each.datatype is None for each in types.values())
        try:
            outputs = self._ask(encode_json({"inputs": declared, "steps": [step]}))
        except TensordError as error:
            # An older daemon, or a proxy, may not have the route.
            self._is_served = error.status not in (403, 404)
            if not self._is_served or (is_guess and error.code in ("bad_datatype", "bad_data")):
                return {}
            if error.status != 400:
                raise
            message = error.message.replace(f"step 0 ({op})", op, 1)
            raise TensordError(message, error.code, error.status) from None
        if is_guess:
            return {port: ValueType(None, each.shape) for port, each in outputs.items()}
        return outputs

    def _ask(self, definition: bytes) -> dict[str, ValueType]:
        if definition in self._answers:
            return self._answers[definition]
        reply: dict[str, Any] = self._client.request("POST", "/v2/check", definition)
        outputs = {
            each["name"]: ValueType(each["datatype"], tuple(each["shape"]))
            for each in reply["outputs"]
        }
        if len(definition) <= LONGEST_REMEMBERED:
            self._answers[definition] = outputs
        return outputs
