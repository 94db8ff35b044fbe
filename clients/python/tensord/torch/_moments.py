"""Moves the entries of `optimizer.state` to the daemon and back."""

import weakref
from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor

from ._remote import Remote
from ._rules import Rule
from ._slots import Slot
from ._state import LiveState, Source
from ._tensors import overlap


class Moments:
    def __init__(self, remote: Remote, rule: Rule, slots: dict[Tensor, Slot]) -> None:
        self._remote = remote
        self._rule = rule
        self._slots = slots
        # The state refers to us. It is gone if the caller has replaced it and kept no reference.
        self._state: weakref.ref[LiveState] | None = None

    @property
    def state(self) -> LiveState | None:
        return self._state() if self._state else None

    def adopt(self, state: LiveState, source: Source) -> None:
        """The daemon's moments will now be this state's, so the former one takes its own."""
        if (former := self.state) is not None:
            former.items()
            former.source = None
        state.source, state.is_touched = source, True
        self._state = weakref.ref(state)

    def read(self, slots: Sequence[Slot]) -> list[dict[str, Tensor]]:
        if 2 * len(slots) > len(self._slots):
            saved = self._remote.read_state()
            return [self._rule.decode(saved, slot) for slot in slots]
        return [self._rule.decode(self._remote.read_state(slot.name), slot) for slot in slots]

    def bring(self, slots: Iterable[Slot]) -> None:
        """For slots that are about to go."""
        if (state := self.state) is not None:
            away = [slot for slot in slots if slot.param in state.away]
            state.fill([slot.param for slot in away], self.read(away))

    def survey(self, slots: Collection[Slot]) -> None:
        """Asks the daemon which of these have state."""
        saved = self._remote.read_state() if slots else {}
        for slot in slots:
            slot.has_state = self._rule.is_stored(saved, slot.name)

    def send(self, state: LiveState, stepping: Collection[Slot] = ()) -> None:
        """Makes the daemon's state what the entries that are here say."""
        tensors, written = {}, {}
        for slot in self._slots.values():
            if slot.param in state.away:
                continue
            try:
                encoded = self._rule.encode(state.peek(slot.param), slot)
            except (KeyError, RuntimeError):
                if slot in stepping:
                    raise
                continue  # PyTorch looks at no entry whose parameter has no gradient
            if encoded or slot.has_state:
                written[slot] = bool(encoded)
                for name, tensor in (encoded or {"step": torch.tensor(0, device="cpu")}).items():
                    tensors[f"{slot.name}.{name}"] = tensor
        self._check_apart(state, [slot for slot in written if slot in stepping])
        if tensors:
            for slot in written:
                slot.has_state = True  # until the reply, it may have
            self._remote.write_state(tensors)
            for slot, has_state in written.items():
                slot.has_state = has_state

    def _check_apart(self, state: LiveState, slots: Sequence[Slot]) -> None:
        values = [
            state.peek(slot.param).get(name) for slot in slots for name in self._rule.state_names
        ]
        if overlap(each for each in values if isinstance(each, Tensor) and not each.is_sparse):
            raise RuntimeError(
                "two entries of the optimizer's state share memory, and the daemon cannot update "
                "one after the other: clone their tensors"
            )

    def _is_sendable(self, state: LiveState, slot: Slot) -> bool:
        try:
            self._rule.check(state.peek(slot.param), slot)
        except (KeyError, RuntimeError):
            return False
        return True

    def put_away(self, state: LiveState, stepped: Collection[Slot]) -> None:
        """After a step, which has changed the state of `stepped`."""
        names, stale = self._rule.state_names, []
        state.is_touched = False  # first, since a signal handler may look meanwhile
        for slot in self._slots.values():
            slot.has_state |= slot in stepped
            if slot.param in state.away:
                continue
            if state.is_held(slot.param, names) or not self._is_sendable(state, slot):
                state.is_touched = True
                if slot in stepped:
                    stale.append(slot)
            elif slot.has_state:
                state.put_away(slot.param, names)
        for slot, fresh in zip(stale, self.read(stale), strict=True):
            state.refresh(slot.param, fresh, names)
