"""Takes an optimizer's steps in the daemon, each exactly once, whatever interrupts them."""

import contextlib
import os
import secrets
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import torch
from torch import Tensor

from ..client import Client
from ..errors import StepsLostError, TensordError
from ._device_link import DeviceLink
from ._layout import Layout
from ._lease import Lease
from ._link import Link
from ._names import Groups
from ._remote import Remote
from ._residence import Residence
from ._rules import Rule
from ._slots import Selection
from ._state import LiveState
from ._unsaved import UnsavedNote

Result = TypeVar("Result")
Call = tuple[Selection, list[Tensor], bytes]  # with the gradients, and the request's parameters

# After these the daemon may not be as we left it.
SURPRISES = ("epoch_mismatch", "step_mismatch", "not_found")
# These refusals may answer the second attempt at a request whose first was applied.
AFTER_AN_ATTEMPT = ("epoch_mismatch", "already_applied")


@dataclass(frozen=True)
class Options:
    client: Client | None
    max_grad_norm: float
    check_finite: bool
    durable: bool


@dataclass
class Pending:
    """A step that may have reached the daemon, and whose results are not all here yet."""

    number: int
    selection: Selection
    state: LiveState
    layout: Layout
    changes_entries: bool  # if not, they are all away, and stay so
    gradients: list[tuple[weakref.ref[Tensor], int]] = field(default_factory=list)

    def is_repeated(self) -> bool:
        """Whether the caller comes again with the very gradients of the step that failed."""
        present = [param.grad for param in self.selection.params]
        return bool(self.gradients) and all(
            gradient is not None and gradient._version == version and gradient is former()
            for gradient, (former, version) in zip(present, self.gradients, strict=True)
        )


def _outside_autograd() -> contextlib.AbstractContextManager[None]:
    return _outside_inference() if torch.is_inference_mode_enabled() else torch.no_grad()


@contextlib.contextmanager
def _outside_inference() -> Iterator[None]:
    """What is made under the caller's inference mode could not be written to later."""
    with torch.inference_mode(False), torch.no_grad():
        yield


class Stepper:
    def __init__(
        self,
        rule: Rule,
        options: Options,
        name: str | None = None,
        resume: Literal["daemon", "model"] | None = None,
    ) -> None:
        self._rule = rule
        self._is_durable = options.durable
        self._resume = resume
        self.is_named = name is not None
        # A client of its own, so that it and the caller each learn of a restart.
        self._owner = options.client or Client()
        client = self._owner._sibling()
        client._transport.add_header(
            "Tensord-Durability", "sync" if options.durable else "deferred"
        )
        settings = {
            "algorithm": rule.algorithm,
            "max_grad_norm": options.max_grad_norm,
            "check_finite": options.check_finite,
        }
        name = f"torch-{secrets.token_urlsafe(8)}" if name is None else name
        self._remote = Remote(client, name, settings)
        self._residence = Residence(self._remote, rule, self.is_named, resume == "model")
        self._note = UnsavedNote(self._remote)
        self._lease: Lease | None = None
        self._layout: Layout | None = None
        self._finished: Selection | None = None  # the last step's
        self._pending: Pending | None = None
        self._is_in_doubt = False
        self._is_stepping = False
        self.is_closed = False
        self._process = os.getpid()

    @property
    def identity(self) -> tuple[object, ...]:
        return self._owner.url, self._owner._token, self._remote.name

    @property
    def shares_memory(self) -> bool:
        return isinstance(self._residence.link, DeviceLink) and not self.is_closed

    def open(self, groups: Groups, state: LiveState) -> None:
        self._residence.moments.adopt(state, self)
        with _outside_autograd():
            if not self.is_named:
                # Not the caller's session, whose end would take memory that the parameters use.
                self._remote.client._session.own_all()
            else:
                self._lease = Lease(self._owner._sibling(), self._remote.name)
                self._remote.read()  # learns the epoch
                if self._note.tells_of_loss() and not self._resume:
                    raise StepsLostError(
                        f"the daemon crashed, and may have lost steps of {self._remote.name!r}: "
                        'say whose weights win, with resume="daemon" or resume="model"',
                        "steps_lost",
                    )
                self._residence.open(groups)
            self._follow(groups)

    def _check_usable(self) -> None:
        if self.is_closed:
            raise RuntimeError("this optimizer is closed")
        if self._process != os.getpid():
            raise RuntimeError("this optimizer's state is the parent process's: make another here")

    def _reliably(self, action: Callable[[], Result], accepts_loss: bool = False) -> Result:
        """Runs it on a daemon that is known to be as we left it."""
        self._check_usable()
        with _outside_autograd():
            try:
                self._settle(accepts_loss)
                return action()
            except TensordError as error:
                if error.code not in SURPRISES:
                    raise
                self._is_in_doubt = True
            self._settle(accepts_loss)
            return action()

    def _settle(self, accepts_loss: bool = False) -> None:
        if self._lease and not self._lease.is_unbroken():
            self._is_in_doubt = True
            self._note.doubt()
            self._lease.acquire()
        if self._pending:
            self._conclude(self._pending)
        if self._is_in_doubt or accepts_loss:
            self._is_in_doubt, self._layout = True, None
            self._residence.verify(accepts_loss)
            self._is_in_doubt = False

    def _follow(self, groups: Groups) -> Layout:
        residence = self._residence
        self._is_in_doubt, self._layout = True, None
        residence.follow(groups)
        if (state := residence.moments.state) is not None:
            state.is_touched = True
        layout = Layout(self._rule, groups, residence.members(groups), residence.unclaimed_count)
        self._layout, self._is_in_doubt = layout, False
        return layout

    def follow(self, groups: Groups, state: LiveState) -> None:
        self._adopt(state)
        self._reliably(lambda: self._follow(groups))

    def _adopt(self, state: LiveState) -> None:
        # The garbage collector clears weak references before it has an optimizer close.
        if state.source is not self or self._residence.moments.state is None:
            self._check_usable()
            self._residence.moments.adopt(state, self)

    def step(self, groups: Groups, state: LiveState) -> None:
        self._check_usable()
        try:
            self._is_stepping = True
            with _outside_autograd():
                self._step_once(groups, state)
        finally:
            self._is_stepping = False

    def _step_once(self, groups: Groups, state: LiveState) -> None:
        pending = self._pending
        if pending and self._conclude(pending) and pending.is_repeated():
            return
        self._adopt(state)
        try:
            self._step(groups, state)
            return
        except TensordError as error:
            if error.code not in SURPRISES + AFTER_AN_ATTEMPT:
                raise
            self._is_in_doubt |= error.code in SURPRISES
        if not (self._pending and self._conclude(self._pending)):
            self._step(groups, state)

    def _step(self, groups: Groups, state: LiveState) -> None:
        if link := self._residence.link:
            link.withdraw()  # Ctrl-C may have kept the last step from it
        self._settle()
        layout, link = self._layout, self._residence.link
        if layout and layout.is_current(groups):
            if not link:
                return
            call = self._call_for(layout, groups)
            try:
                link.anticipate(*call)
                if link.is_current():
                    self._take(call, layout, link, state)
                    return
            finally:
                link.withdraw()
        layout, link = self._follow(groups), self._residence.link
        layout.check_all_are_stepped()
        if link:
            self._take(self._call_for(layout, groups), layout, link, state)

    def _call_for(self, layout: Layout, groups: Groups) -> Call:
        parameters = b'%b"expected_step":%d' % (layout.overrides(groups), self._remote.step)
        return *layout.select(), parameters

    def _take(self, call: Call, layout: Layout, link: Link, state: LiveState) -> None:
        selection, gradients, parameters = call
        are_usual = selection.are_plain(gradients)
        plain = gradients if are_usual else selection.made_plain(gradients)
        if self._is_durable:
            self._note.delete()  # a run that was not durable may have left it
        elif self.is_named:
            self._note.write()
        link.send_weights(layout.slots if self.is_named else selection.slots)
        send = link.prepare(selection, plain, parameters, are_usual)
        if state.is_touched:
            self._residence.moments.send(state, layout.with_moments(selection))
        pending = Pending(
            self._remote.step, selection, state, layout, selection is not self._finished
        )
        self._exchange(pending, send, gradients)

    def _exchange(
        self, pending: Pending, send: Callable[[], None], gradients: list[Tensor]
    ) -> None:
        was_sent = False
        try:
            self._pending = pending
            send()
            was_sent = True
            self._finish(pending)
        except TensordError as error:
            is_refusal = 400 <= error.status < 500 or error.status == 507
            if is_refusal and error.code not in AFTER_AN_ATTEMPT and not was_sent:
                self._pending = None
            pending.gradients = [(weakref.ref(each), each._version) for each in gradients]
            raise
        except BaseException:
            # After Ctrl-C, the caller should find the weights as the daemon has them.
            with contextlib.suppress(TensordError):
                if self._pending:
                    self._conclude(pending)
            raise

    def _finish(self, pending: Pending) -> None:
        self._remote.step = pending.number + 1
        # Only now is it known whether somebody has looked: a signal handler can, during the step.
        pending.changes_entries |= pending.state.is_touched
        if pending.changes_entries:
            stepped = pending.layout.with_moments(pending.selection)
            self._residence.moments.put_away(pending.state, stepped)
        self._finished, self._pending = pending.selection, None

    def _conclude(self, pending: Pending) -> bool:
        """Returns whether the daemon took that step. If it has not, it no longer can."""
        remote, link = self._remote, self._residence.link
        self._is_in_doubt, was_in_doubt = True, self._is_in_doubt
        stored = remote.read()
        is_fenced = bool(stored.groups) and stored.step == pending.number and remote.fence()
        is_applied = not is_fenced and remote.read().step == pending.number + 1
        if is_applied and link:
            link.catch_up(pending.selection)
            self._finish(pending)
        self._pending = None
        self._is_in_doubt = was_in_doubt or remote.has_restarted or not (is_fenced or is_applied)
        return is_applied

    def conclude(self) -> None:
        if self._pending and not self.is_closed and self._process == os.getpid():
            with _outside_autograd():
                self._conclude(self._pending)

    def fetch(self, params: list[Tensor]) -> list[dict[str, Tensor]]:
        slots, moments = self._residence.slots, self._residence.moments

        def read() -> list[dict[str, Tensor]]:
            return moments.read([slots[param] for param in params])

        if not self._is_stepping:
            return self._reliably(read)
        with _outside_autograd():  # for a signal handler, which must not undo the step's work
            return read()

    def recover(self, groups: Groups, state: LiveState) -> None:
        self._reliably(lambda: None, accepts_loss=True)
        self.follow(groups, state)

    def _save(self, groups: Groups, state: LiveState) -> None:
        """Leaves under the name what the caller has changed since the last step."""
        layout = self._follow(groups)
        if link := self._residence.link:
            link.send_weights(layout.slots)
        self._residence.moments.send(state)

    def close(self, groups: Groups | None = None, state: LiveState | None = None) -> None:
        """With no groups, as after a failed start, nothing is saved."""
        if self.is_closed or self._process != os.getpid():
            return
        is_saved = False
        try:
            if self.is_named and groups is not None and state is not None:
                with contextlib.suppress(StepsLostError):
                    self._adopt(state)
                    self._reliably(lambda: self._save(groups, state))
                    is_saved = True
            else:
                self.conclude()
        except TensordError:
            pass
        finally:
            self.is_closed = True
            with _outside_autograd():
                self._clear_up(is_saved)

    def _clear_up(self, is_saved: bool) -> None:
        if self._residence.link:
            self._residence.link.detach()
        # Even after Ctrl-C, or their threads would keep the name and the memory.
        with contextlib.ExitStack() as endings, contextlib.suppress(TensordError):
            endings.callback(self._remote.client.close)
            if self._lease:
                endings.callback(self._lease.close)
            if not self.is_named:
                self._residence.unlink()  # the rest goes with the session
            elif self._lease and self._lease.is_unbroken():
                stored = self._remote.read()  # also moves on to the present epoch
                self._residence.unlink()
                if is_saved:
                    self._note.delete()
                else:
                    self._residence.delete_strays(stored)
