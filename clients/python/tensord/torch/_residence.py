"""The caller's parameters as tensors of an optimizer in the daemon, and the link to them."""

import contextlib
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from ..errors import StepsLostError
from . import _cuda
from ._device_link import DeviceLink
from ._host_link import HostLink
from ._link import Link
from ._moments import Moments
from ._names import REAL_TYPES, Groups, Numbering, is_storable, match, slot_for, telling_names
from ._remote import Remote, Stored
from ._rules import Rule
from ._slots import Slot, daemon_shape
from ._tensors import can_be_trained


class Residence:
    """A call that is cut off leaves it fit for `verify`, after which it can be made again."""

    def __init__(self, remote: Remote, rule: Rule, is_named: bool, keeps_weights: bool) -> None:
        """`keeps_weights`: the caller's weights win over stored ones."""
        self._remote = remote
        self._rule = rule
        self._is_named = is_named
        self._keeps_weights = keeps_weights
        self.slots: dict[Tensor, Slot] = {}
        self.moments = Moments(remote, rule, self.slots)
        self.link: Link | None = None
        self._devices: set[torch.device] = set()
        self._numbering = Numbering(remote.name)
        # Stored tensors that no parameter has claimed yet. They stay, as a group of their own.
        self._unclaimed: list[str] = []

    def open(self, groups: Groups) -> None:
        """Takes up what the daemon has under the name."""
        remote = self._remote
        stored = remote.read()
        present = {each.name for each in remote.client.tensors(remote.name)}
        self._numbering = Numbering(
            remote.name, present if stored.groups or not self._keeps_weights else ()
        )
        remote.delete_holder()
        if not stored.groups:
            self._check_unused(groups, present)
            return
        if stored.algorithm != self._rule.algorithm:
            raise ValueError(f"the stored optimizer {remote.name!r} is {stored.algorithm}")
        remote.step, self._unclaimed = stored.step, stored.names
        self._claim(match(remote.name, groups, stored))

    def _check_unused(self, groups: Groups, present: Collection[str]) -> None:
        name = self._remote.name
        count = sum(len(group["params"]) for group in groups)
        wanted = [*telling_names(name, groups).values(), *(f"{name}.{i}" for i in range(count))]
        if not self._keeps_weights and (taken := set(wanted).intersection(present)):
            raise ValueError(
                f"there is no optimizer {name!r}, but there is a tensor {min(taken)!r}: "
                'delete it, or replace it with resume="model"'
            )

    def _claim(self, names: dict[Tensor, str]) -> None:
        """It writes to no parameter until all that can fail is done."""
        client = self._remote.client
        tensors = self._remote.describe(set(names.values()))
        slots = [slot_for(param, tensors[name]) for param, name in names.items()]
        self.moments.survey(slots)
        taken = [
            slot
            for slot in slots
            if not self._keeps_weights or torch.nn.parameter.is_lazy(slot.param)
        ]
        weights = {slot: slot.from_daemon(client._transfers.get(slot.name)) for slot in taken}
        state = self.moments.state
        for slot in slots:
            if torch.nn.parameter.is_lazy(slot.param):
                slot.param.materialize(slot.shape)
            if slot in weights:
                slot.param.copy_(weights[slot])
            slot.has_weights = slot in weights
            self.slots[slot.param] = slot
            if slot.has_state and state is not None and not state.peek(slot.param):
                state.put_away(slot.param, ())
        claimed = set(names.values())
        self._unclaimed = [name for name in self._unclaimed if name not in claimed]

    def _is_wanted(self, param: Tensor) -> bool:
        """Frozen parameters cost the daemon nothing, unless it is to keep them."""
        return can_be_trained(param) and (
            self._is_named or param in self.slots or param.requires_grad or param.grad is not None
        )

    def follow(self, groups: Groups) -> list[Slot]:
        """Makes the daemon's optimizer what the groups say. Returns the slots in its order."""
        listed = [param for group in groups for param in group["params"]]
        if not all(isinstance(param, Tensor) for param in listed):
            raise TypeError("optimizer can only optimize Tensors")
        names = telling_names(self._remote.name, groups) if self._is_named else {}
        unclaimed = set(self._unclaimed)
        if claims := {
            param: name
            for param, name in names.items()
            if name in unclaimed and param not in self.slots and is_storable(param)
        }:
            self._claim(claims)
        wanted = dict.fromkeys(filter(self._is_wanted, listed))
        self._retire([slot for slot in self.slots.values() if not self._can_stay(slot, wanted)])
        devices = {param.device for param in wanted}
        if devices != self._devices or not self.slots:
            self.unlink()
        if self._remote.garbage:
            self._remote.define(self.definition(groups))
            self._remote.collect_garbage()

        in_use = {slot.name for slot in self.slots.values()}.union(self._unclaimed)
        joining = [
            self._add(each, names.get(each), in_use) for each in wanted if each not in self.slots
        ]
        for slot in self.slots.values():
            if not slot.has_weights:
                self._remote.client.put(slot.name, slot.for_daemon(slot.param))
                slot.has_weights = True
        if self.link:
            self.link.welcome(joining)
        self._remote.define(self.definition(groups))
        slots = [self.slots[param] for param in wanted]
        if slots:
            self._devices = devices
            self.link = self.link or self._new_link()
            self.link.arrange(slots)
        return slots

    def _can_stay(self, slot: Slot, wanted: Collection[Tensor]) -> bool:
        return slot.param in wanted and slot.fits() and (not self.link or self.link.can_keep(slot))

    def _retire(self, slots: list[Slot]) -> None:
        self.moments.bring(slots)
        for slot in slots:
            if self.link:
                self.link.remove(slot)
            self._remote.garbage.add(slot.name)
            del self.slots[slot.param]

    def _add(self, param: Tensor, name: str | None, in_use: Collection[str]) -> Slot:
        name = self._numbering.next() if name is None or name in in_use else name
        if self._is_named:
            self._remote.delete_tensor(name)  # a process that died may have left it
        slot = self.slots[param] = Slot(param, name, param.dtype, param.shape)
        return slot

    def members(self, groups: Groups) -> list[list[Slot]]:
        """Each group's slots. A parameter that is listed twice is in the first place."""
        left = dict(self.slots)
        return [[left.pop(each) for each in group["params"] if each in left] for group in groups]

    def definition(self, groups: Groups) -> list[dict[str, Any]]:
        """The daemon has no empty groups."""
        defined = [
            {"params": [slot.name for slot in slots], **self._rule.settings(group)}
            for group, slots in zip(groups, self.members(groups), strict=True)
            if slots
        ]
        return [*defined, {"params": self._unclaimed}] if self._unclaimed else defined

    @property
    def unclaimed_count(self) -> int:
        return len(self._unclaimed)

    def _new_link(self) -> Link:
        gpu = _cuda.gpu_of(*self._devices) if len(self._devices) == 1 else None
        if gpu and "cuda_shared_memory" in self._remote.client.info()["extensions"]:
            with contextlib.suppress(OSError):
                return DeviceLink(self._remote, gpu)
        return HostLink(self._remote)

    def unlink(self) -> None:
        if self.link:
            for slot in self.slots.values():
                slot.has_weights = False
            self.link.detach()
            self.link.release()
            self.link = None

    def verify(self, accepts_loss: bool = False) -> None:
        """Starts again from what the daemon has, after a restart or a call that was cut off."""
        remote = self._remote
        stored = remote.read()
        if stored.step != remote.step and self.slots and not accepts_loss:
            raise StepsLostError(
                f"optimizer {remote.name!r} has taken {remote.step} steps here, and the daemon has "
                f"{stored.step}. recover() goes on with your weights and the daemon's moments",
                "steps_lost",
            )
        kept, state = self._surviving(stored), self.moments.state
        # An optimizer that was made anew counts from 0 again, so equal counts prove nothing.
        missing = [slot for slot in self.slots.values() if slot.has_state and slot not in kept]
        if not accepts_loss and state is not None and any(s.param in state.away for s in missing):
            raise StepsLostError(
                f"the daemon has lost moments of optimizer {remote.name!r}. recover() goes on with "
                "your weights and the moments that it has",
                "steps_lost",
            )
        self.unlink()
        remote.delete_holder()
        if accepts_loss:
            self.moments.survey(kept)
        for slot in list(self.slots.values()):
            slot.has_weights = False
            if state is not None and not (slot in kept and slot.has_state):
                state.forget(slot.param)
            if state is None or slot.param not in state.away:
                slot.has_state = True  # it may have: a clearing could be among what was lost
            if slot not in kept:
                remote.garbage.add(slot.name)
                del self.slots[slot.param]
        known = set(stored.names)
        self._unclaimed = [name for name in self._unclaimed if name in known]
        remote.garbage |= known.difference(self._unclaimed, (slot.name for slot in kept))
        remote.step, remote.has_restarted = stored.step, False

    def _surviving(self, stored: Stored) -> set[Slot]:
        types = {
            name: (REAL_TYPES[each.datatype], each.shape)
            for name, each in self._remote.describe(set(stored.names)).items()
        }
        return {
            slot
            for slot in self.slots.values()
            if types.get(slot.name) == (slot.dtype.to_real(), daemon_shape(slot.shape, slot.dtype))
        }

    def delete_strays(self, stored: Stored) -> None:
        """Deletes the tensors that were sent for an optimizer which never came to list them."""
        remote = self._remote
        remote.garbage.update(slot.name for slot in self.slots.values())
        remote.garbage.difference_update(stored.names)
        remote.delete_holder()
        remote.collect_garbage()
