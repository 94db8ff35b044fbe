"""The link that works anywhere: gradients go up and weights come down with each step."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .. import _inference
from .._arrays import Raw
from .._transport import encode_json
from ._remote import Remote
from ._slots import Selection, Slot
from ._tensors import overlap

ENDING = b'"parameters":{"binary_data_output":true,%b},"outputs":%b'


def check_apart(params: Sequence[Tensor]) -> None:
    if overlap(params):
        raise RuntimeError(
            "two parameters that share memory both have gradients, and the daemon cannot step one "
            "after the other: tie weights by using one Parameter twice, and list it once"
        )


class HostLink:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        # Only a comparison shows a write through `data`, which leaves no version behind.
        self._in_daemon: dict[Slot, Tensor] = {}

    def is_current(self) -> bool:
        return all(
            slot.fits() and slot.param.device == copy.device
            for slot, copy in self._in_daemon.items()
        )

    def can_keep(self, slot: Slot) -> bool:
        return True

    def welcome(self, slots: Sequence[Slot]) -> None:
        pass

    def arrange(self, slots: Sequence[Slot]) -> None:
        former = self._in_daemon
        self._in_daemon = {
            slot: former[slot].to(slot.param.device) if slot in former else slot.param.clone()
            for slot in slots
        }

    def remove(self, slot: Slot) -> None:
        self._in_daemon.pop(slot, None)

    def _is_unchanged(self, slot: Slot) -> bool:
        copy = self._in_daemon[slot]
        return slot.fits() and bool(torch.equal(slot.param, copy.to(slot.param.device)))

    def send_weights(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            if not self._is_unchanged(slot):
                self._remote.client.put(slot.name, slot.for_daemon(slot.param))
                self._in_daemon[slot].copy_(slot.param)

    def anticipate(self, selection: Selection, gradients: list[Tensor], parameters: bytes) -> None:
        pass

    def withdraw(self) -> None:
        pass

    def prepare(
        self, selection: Selection, gradients: list[Tensor], parameters: bytes, are_usual: bool
    ) -> Callable[[], None]:
        check_apart(selection.params)
        client, slots = self._remote.client, selection.slots
        inputs = {
            slot.name: slot.for_daemon(gradient)
            for slot, gradient in zip(slots, gradients, strict=True)
        }
        ending = ENDING % (parameters, encode_json(list(inputs)))

        def step() -> None:
            path = self._remote.step_path
            reply = _inference.infer(client._transport, client._shared, path, inputs, ending)
            for slot, raw in zip(slots, reply.raw().values(), strict=True):
                self._receive(slot, raw, True)

        return step

    def _receive(self, slot: Slot, raw: Raw, moves_param: bool) -> None:
        weights = slot.from_daemon(raw)
        if moves_param:
            weights = slot.param.copy_(weights)
        self._in_daemon[slot].copy_(weights)

    def catch_up(self, selection: Selection) -> None:
        for slot in selection.slots:
            raw = self._remote.client._transfers.get(slot.name)
            self._receive(slot, raw, self._is_unchanged(slot))

    def detach(self) -> None:
        self._in_daemon = {}

    def release(self) -> None:
        pass
