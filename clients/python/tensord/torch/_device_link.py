"""The link on the daemon's own GPU, over which nothing passes through the host.

A parameter becomes a view of the daemon's tensor. One that cannot, since it is not row-major or
another tensor uses its memory, is copied there and back within the card.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack

from .._http import STEP_SPIN_SECONDS, Request
from ..errors import TensordError
from ._cuda import Gpu
from ._gradients import GradientRegions, Table
from ._host_link import check_apart
from ._remote import Remote, unless_absent
from ._slots import Selection, Slot
from ._tensors import is_aliased

REQUEST = b'{"inputs":%b,"parameters":{"gradients":%b,%b}}'


def _request(table: Table, parameters: bytes) -> bytes:
    return REQUEST % (table.inputs, table.parameter, parameters)


class DeviceLink:
    def __init__(self, remote: Remote, gpu: Gpu) -> None:
        """OSError if the two processes cannot open each other's memory on that GPU."""
        self._remote = remote
        self._transport = remote.client._transport
        self._gpu = gpu
        self._exported: dict[str, Tensor] = {}  # the bytes of tensors that have no view yet
        self._views: dict[Slot, Tensor] = {}
        self._shared_params: list[Tensor] = []
        self._shared_views: list[Tensor] = []
        self._copied: dict[Slot, int] = {}  # with the parameter's version when it was last sent
        self._checked: Selection | None = None
        self._begun: tuple[Table, Request] | None = None
        optimizer = remote.client.optimizer(remote.name)
        optimizer.release()  # a process that died may have left several blocks
        try:
            self._open(optimizer.export())
            self._gradients = GradientRegions(self._transport, gpu)
        except OSError:
            self._exported = {}
            optimizer.release()
            raise

    def _open(self, export: Mapping[str, Any]) -> None:
        block = self._gpu.open(export)
        for place in export["tensors"]:
            self._exported[place["name"]] = block[place["offset"] :][: place["byte_size"]]

    def _view_of(self, slot: Slot) -> Tensor:
        """It has a storage of its own, so that saving or copying it does not take the block."""
        memory = self._exported.pop(slot.name)
        if not len(memory):
            return torch.empty(slot.shape, dtype=slot.dtype, device=memory.device)
        return from_dlpack(to_dlpack(memory)).view(slot.dtype).view(slot.shape).data

    def _can_share(self, param: Tensor) -> bool:
        return param.is_contiguous() and not (is_aliased(param) or param.is_conj())

    def is_current(self) -> bool:
        return all(map(Tensor.is_set_to, self._shared_params, self._shared_views)) and all(
            slot.fits()
            and slot.param.device == self._gpu.device
            and not self._can_share(slot.param)
            for slot in self._copied
        )

    def can_keep(self, slot: Slot) -> bool:
        """After `old = param.data; param.data = new`, steps must leave `old` alone."""
        view = self._views.get(slot)
        return view is None or slot.param.is_set_to(view) or not is_aliased(view)

    def welcome(self, slots: Sequence[Slot]) -> None:
        if names := [slot.name for slot in slots if slot.name not in self._exported]:
            holder = self._remote.client.sgd(self._remote.holder_name, names)
            try:
                self._open(holder.export())
            finally:
                holder.delete()

    def arrange(self, slots: Sequence[Slot]) -> None:
        self._checked = None
        for slot in slots:
            if slot not in self._views:
                self._views[slot] = self._view_of(slot)
            param, view = slot.param, self._views[slot]
            if not param.is_set_to(view) and self._can_share(param):
                param.data = view.copy_(param)
        self._copied = {slot: -1 for slot in slots if not slot.param.is_set_to(self._views[slot])}
        self._shared_params = [slot.param for slot in slots if slot not in self._copied]
        self._shared_views = [self._views[slot] for slot in slots if slot not in self._copied]

    def remove(self, slot: Slot) -> None:
        self._shared_params, self._shared_views = [], []
        self._copied.pop(slot, None)
        if slot in self._views:
            self._unshare(slot)
            self._gpu.wait_for_all()
            del self._views[slot]

    def _unshare(self, slot: Slot) -> None:
        param, memory = slot.param, self._views[slot].untyped_storage()
        if param.untyped_storage().data_ptr() == memory.data_ptr():
            param.data = param.data.clone()

    def send_weights(self, slots: Sequence[Slot]) -> None:
        if self._copied:
            for slot in filter(self._copied.__contains__, slots):
                self._views[slot].copy_(slot.param)

    def anticipate(self, selection: Selection, gradients: list[Tensor], parameters: bytes) -> None:
        """The daemon reads the request while Python checks it and the backward pass ends."""
        if table := self._gradients.guess(selection, gradients):
            path, text = self._remote.step_path, _request(table, parameters)
            self._begun = table, self._transport.begin_inference(path, text, STEP_SPIN_SECONDS)

    def withdraw(self) -> None:
        begun, self._begun = self._begun, None
        if begun:
            self._transport.withdraw(begun[1])

    def prepare(
        self, selection: Selection, gradients: list[Tensor], parameters: bytes, are_usual: bool
    ) -> Callable[[], None]:
        """The GPU may be waiting for all of this, so the usual step takes no Python loop."""
        copied = [slot for slot in selection.slots if slot in self._copied] if self._copied else []
        if copied or selection is not self._checked:
            check_apart(selection.params)
            self._checked = selection
        if self._begun and are_usual and self._gradients.is_valid(self._begun[0]):
            table = self._begun[0]
        else:
            self.withdraw()
            table = self._gradients.place(selection, gradients, are_usual)
        torch.autograd.graph.increment_version(selection.params)
        for slot in copied:
            self._copied[slot] = slot.param._version

        def step() -> None:
            try:
                self._post(table, gradients, parameters)
            except TensordError as error:
                if error.code != "not_found" or not self._gradients.segments.forget_ended():
                    raise
                self.withdraw()
                afresh = self._gradients.place(selection, gradients, are_usual)
                self._post(afresh, gradients, parameters)
            for slot in copied:
                slot.param.copy_(self._views[slot])

        return step

    def _post(self, table: Table, gradients: list[Tensor], parameters: bytes) -> None:
        for index, staged in table.copied.items():
            staged.copy_(gradients[index])
        self._gpu.wait_for_stream()
        if self._begun:
            self._transport.finish(self._begun[1])
        else:
            text = _request(table, parameters)
            self._transport.post(self._remote.step_path, [text], spins=STEP_SPIN_SECONDS)

    def catch_up(self, selection: Selection) -> None:
        for slot in selection.slots:
            if self._copied.get(slot) == slot.param._version and slot.fits():
                slot.param.copy_(self._views[slot])

    def detach(self) -> None:
        self.withdraw()
        self._gradients.segments.stop_watching()
        self._shared_params, self._shared_views, self._copied = [], [], {}
        for slot in self._views:
            self._unshare(slot)
        self._gpu.wait_for_all()
        self._views, self._exported = {}, {}

    def release(self) -> None:
        with unless_absent():
            self._remote.client.optimizer(self._remote.name).release()
        self._gradients.segments.drop_all()
