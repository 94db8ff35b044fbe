"""How a step's gradients reach the daemon, and its weights the parameters."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

from ._slots import Selection, Slot


class Link(Protocol):
    def is_current(self) -> bool:
        """Whether the parameters are as `arrange` left them. Each step asks, so it is quick."""

    def can_keep(self, slot: Slot) -> bool:
        """Whether the slot's tensor can go on standing for its parameter."""

    def welcome(self, slots: Sequence[Slot]) -> None:
        """Takes the slots that are about to join the optimizer."""

    def arrange(self, slots: Sequence[Slot]) -> None:
        """Takes all slots, in the optimizer's order. The daemon has the weights of new ones."""

    def remove(self, slot: Slot) -> None: ...

    def send_weights(self, slots: Sequence[Slot]) -> None:
        """Gives the daemon what the caller has written to these parameters."""

    def anticipate(self, selection: Selection, gradients: list[Tensor], parameters: bytes) -> None:
        """May give the daemon a head start on that step, before anything in it has been checked.

        `prepare` for the same step may follow, and `withdraw` must.
        """

    def withdraw(self) -> None:
        """Takes back the step that was anticipated, unless it has been sent."""

    def prepare(
        self, selection: Selection, gradients: list[Tensor], parameters: bytes, are_usual: bool
    ) -> Callable[[], None]:
        """Returns what takes the step.

        `parameters` are members of the request's JSON. The gradients are dense and row-major, and
        with `are_usual` of their parameters' types.
        """

    def catch_up(self, selection: Selection) -> None:
        """Takes the weights of a step that was interrupted, where the caller has written none."""

    def detach(self) -> None:
        """Leaves the parameters on memory of their own. It needs no daemon."""

    def release(self) -> None:
        """Then ends what it had in the daemon."""
