from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _calls, _inference, _safetensors
from ._arrays import Array, Raw, to_raw
from ._base_client import BaseClient
from ._signatures import add_once
from ._transport import decode_json, path_of, with_query
from .model import Model
from .tensor import Tensor, name_of, one_or_many

Names = Tensor | Iterable[Tensor | str]
Params = Names | Mapping[str, Any] | Iterable[Mapping[str, Any]]


def definition_of(
    client: BaseClient, params: Params, settings: Mapping[str, object]
) -> dict[str, object]:
    if isinstance(params, Model):
        raise TypeError("an optimizer takes a model's `weights`, or some of them")
    definition, listed = dict(settings), one_or_many(params)
    if not (listed and isinstance(listed[0], Mapping)):
        definition["params"] = [name_of(tensor, client) for tensor in listed]
    elif all(isinstance(group, Mapping) and "params" in group for group in listed):
        groups = [definition_of(client, group["params"], group) for group in listed]
        add_once(definition, "groups", groups)
    else:
        raise TypeError('pass a list of tensors, or groups that each have "params"')
    return definition


@dataclass(frozen=True)
class StepResult:
    step: int  # the steps applied so far
    applied: bool  # false while `accumulate` waits for more
    grad_norm: float | None  # with `max_grad_norm`
    params: dict[str, Array]  # those asked for, after the step


@dataclass(frozen=True)
class Optimizer:
    """The name of an optimizer in the daemon."""

    client: BaseClient
    name: str

    def _path(self, rest: str = "") -> str:
        return path_of("optimizers", self.name, rest)

    def step(
        self,
        gradients: Mapping[Any, object],
        *,
        outputs: Names = (),
        **parameters: object,
    ) -> StepResult:
        """`gradients` are by Tensor or name. `parameters` are such as lr and expected_step."""
        inputs: dict[str, object] = {}
        for tensor, gradient in gradients.items():
            add_once(inputs, name_of(tensor, self.client), gradient)
        return self._submit("/step", inputs, outputs, parameters)

    def flush(self, *, outputs: Names = (), **parameters: object) -> StepResult:
        """Applies a partial round of `accumulate`."""
        return self._submit("/flush", {}, outputs, parameters)

    def _submit(
        self,
        route: str,
        inputs: Mapping[str, object],
        outputs: Names,
        parameters: Mapping[str, object],
    ) -> StepResult:
        given = {key: value for key, value in parameters.items() if value is not None}
        wanted = [name_of(tensor, self.client) for tensor in one_or_many(outputs)]
        ending = _inference.ending_of(given, wanted)
        reply = _calls.infer(self.client, self._path(route), inputs, ending)
        params, outcome = reply.arrays(), reply.parameters()
        norm = outcome.get("grad_norm")
        return StepResult(
            outcome["step"], outcome["applied"], None if norm is None else float(norm), params
        )

    def info(self) -> dict[str, Any]:
        """Its settings, `step`, `pending` and recent `losses`."""
        return dict(self.client.request("GET", self._path()))

    def wait(self, step: int, timeout: float = 30) -> int:
        """Returns its step, once that has reached `step`; TimeoutError if it does not."""
        path = with_query(self._path(), wait_step=step, timeout=timeout)
        reached: int = decode_json(self.client._transport.request("GET", path, waits=timeout).body)[
            "step"
        ]
        if reached < step:
            raise TimeoutError(
                f"optimizer {self.name!r} is at step {reached}, not {step}, after {timeout} s"
            )
        return reached

    def change(self, params: Params | None = None, **settings: object) -> None:
        changes = settings if params is None else definition_of(self.client, params, settings)
        self.client.request("PATCH", self._path(), changes)

    def reset(self) -> None:
        self.client.request("POST", self._path("/reset"))

    def delete(self) -> None:
        """The parameters stay."""
        self.client.request("DELETE", self._path())

    def state(self) -> dict[str, Array]:
        """`P.step`, `P.exp_avg` and so on, for each parameter P, and its own `step`."""
        tensors, metadata = self._raw_state()
        arrays = {key: raw.numpy() for key, raw in tensors.items()}
        return {**arrays, "step": np.array(int(metadata["step"]))}

    def _raw_state(self) -> tuple[dict[str, Raw], dict[str, str]]:
        return _safetensors.decode(self.client._transport.request("GET", self._path("/state")).body)

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Without a `step`, that becomes the highest of the parameters' counts."""
        metadata = {"step": str(int(state["step"]))} if "step" in state else None
        tensors = {key: to_raw(array) for key, array in state.items() if key != "step"}
        file = _safetensors.encode(tensors, metadata)
        self.client._transport.request("PUT", self._path("/state"), file)

    def export(self) -> dict[str, Any]:
        """A CUDA IPC handle for all its parameters, with their offsets."""
        return dict(self.client.request("POST", self._path("/export")))

    def release(self) -> None:
        self.client.request("DELETE", self._path("/export"))
