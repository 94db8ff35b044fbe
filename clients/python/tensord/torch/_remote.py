"""The optimizer in the daemon: its definition, its tensors and its state."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _safetensors
from .._arrays import Raw, to_raw
from .._ignoring import Ignoring
from .._transport import decode_json, path_of, with_query
from ..client import Client
from ..errors import EpochChangedError, SessionEndedError, TensordError
from ..tensor import TensorInfo


def unless_absent() -> Ignoring:
    return Ignoring(lambda error: error.code == "not_found")


@dataclass(frozen=True)
class Stored:
    """What the daemon has of an optimizer. Nothing, if there is none."""

    step: int = 0
    groups: Sequence[Sequence[str]] = ()
    algorithm: str = ""

    @property
    def names(self) -> list[str]:
        return [name for group in self.groups for name in group]


class Remote:
    def __init__(self, client: Client, name: str, settings: Mapping[str, object]) -> None:
        self.client = client
        self.name = name
        self.step_path = self.path("/step")
        # An optimizer that exists for a moment, so that new tensors are exported as one block.
        self.holder_name = f"{name}:new"
        self.step = 0  # the daemon's count, which each step states as `expected_step`
        self.has_restarted = False  # read() saw a new epoch
        self.garbage: set[str] = set()  # tensors to delete, once no definition lists them
        self._settings = settings
        self._groups: list[dict[str, Any]] | None = None

    def path(self, rest: str = "") -> str:
        return path_of("optimizers", self.name, rest)

    def read(self) -> Stored:
        self._groups = None
        while True:
            try:
                found = self.client.request("GET", self.path())
            except EpochChangedError:
                self.has_restarted = True
            except TensordError as error:
                if error.code != "not_found":
                    raise
                if not (isinstance(error, SessionEndedError) and self.client._session.owns_all):
                    return Stored()
                self.client._session.own_all()
            else:
                groups = [group["params"] for group in found.get("groups", [found])]
                return Stored(found["step"], groups, found["algorithm"])

    def define(self, groups: list[dict[str, Any]]) -> None:
        """The parameters that stay keep their state. With no groups, there is no optimizer."""
        if groups == self._groups:
            return
        self._groups = None
        definition = {**self._settings, "groups": groups}
        if not groups:
            with unless_absent():
                self.client.request("DELETE", self.path())
            self.step = 0
        elif not self._change(definition):
            self.client.request("PUT", self.path(), definition)
        self._groups = groups
        self.garbage.difference_update(name for group in groups for name in group["params"])

    def _change(self, definition: Mapping[str, object]) -> bool:
        with unless_absent():
            self.client.request("PATCH", self.path(), definition)
            return True
        return False

    def describe(self, names: Collection[str]) -> dict[str, TensorInfo]:
        prefix = os.path.commonprefix(list(names))  # noqa: RUF071 (they are no paths)
        listed = self.client.tensors(prefix) if names else []
        return {each.name: each for each in listed if each.name in names}

    def delete_holder(self) -> None:
        with unless_absent():
            self.client.optimizer(self.holder_name).delete()

    def collect_garbage(self) -> None:
        for name in sorted(self.garbage):
            self.delete_tensor(name)
            self.garbage.discard(name)

    def delete_tensor(self, name: str) -> None:
        tensor = self.client.tensor(name)
        with unless_absent():
            try:
                tensor.delete()
            except TensordError as error:
                if error.code != "conflict":
                    raise
                tensor.release()  # an export holds it
                tensor.delete()

    def read_state(self, param: str | None = None) -> dict[str, Raw]:
        reply = self.client._transport.request("GET", with_query(self.path("/state"), param=param))
        return _safetensors.decode(reply.body)[0]

    def write_state(self, tensors: Mapping[str, Any]) -> None:
        file = _safetensors.encode({key: to_raw(tensor) for key, tensor in tensors.items()})
        self.client._transport.request("PATCH", self.path("/state"), file)

    def fence(self) -> bool:
        """Takes an empty step, so that a request that is still on its way can no longer apply.

        False if that request came first.
        """
        body = b'{"parameters":{"expected_step":%d}}' % self.step
        try:
            reply = self.client._transport.post(self.step_path, [body])
        except TensordError as error:
            if error.code != "step_mismatch":
                raise
            return False
        self.step = decode_json(reply.body)["parameters"]["step"]
        return True
