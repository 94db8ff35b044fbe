"""A client's session, which owns what is made without a name, and ends when its process does."""

import atexit
import contextlib
import itertools
import os
import queue
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from ._transport import Transport, path_of, with_query
from ._unnamed import UNNAMED, unnamed_prefix
from .errors import SessionEndedError, TensordError

HEADER = "Tensord-Session"
RENEWALS_PER_TTL = 4
LONGEST_RENEWAL_PAUSE = 15
# A renewal or an end that gets no reply is given up soon: there is the next one, or the ttl.
PATIENCE_SECONDS = 10
LONGEST_LABEL_PART = 40

_keepers: set["_Keeper"] = set()
os.register_at_fork(after_in_child=_keepers.clear)


@atexit.register
def _end_all() -> None:
    for keeper in list(_keepers):
        keeper.end()


def _default_label() -> str:
    path = Path(sys.argv[0] if sys.argv else "")
    script = path.parent.name if path.name == "__main__.py" else path.name
    if not script or script.startswith("-"):
        script = "python"
    label = f"{script[:LONGEST_LABEL_PART]}, pid {os.getpid()} on {socket.gethostname()[:64]}"
    return "".join(filter(str.isprintable, label))


class _Keeper:
    """Opens a session, and keeps it alive over a connection of its own."""

    def __init__(self, transport: Transport, label: str, ttl: float) -> None:
        self._transport = transport
        self.id: str = transport.json("POST", "/v2/sessions", {"label": label, "ttl": ttl})["id"]
        self.prefix = unnamed_prefix(self.id)
        self.has_ended = False
        self.garbage: set[str] = set()  # tensors that could not be deleted at the time
        self._stops: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe in a finalizer
        transport.attempts, transport.timeout = 1, PATIENCE_SECONDS
        _keepers.add(self)
        self._renew()  # from now on, a process that is stopped keeps it
        pause = min(ttl / RENEWALS_PER_TTL, LONGEST_RENEWAL_PAUSE)
        threading.Thread(
            target=self._run, args=[pause], name="tensord session", daemon=True
        ).start()

    def _renew(self) -> None:
        try:
            self._transport.request("GET", "/v2", headers={HEADER: self.id})
        except SessionEndedError:
            self.has_ended = True
        except TensordError:
            return
        for name in list(self.garbage):
            try:
                self._transport.request("DELETE", path_of("tensors", name))
            except TensordError as error:
                if error.status != 404:
                    return
            self.garbage.discard(name)

    def _run(self, pause: float) -> None:
        while not self.has_ended:
            try:
                self._stops.get(timeout=pause)
                break
            except queue.Empty:
                self._renew()
        self.end()

    def end_soon(self) -> None:
        self._stops.put(None)

    def end(self) -> None:
        if not self.has_ended:
            with contextlib.suppress(TensordError):
                self._transport.request("DELETE", path_of("sessions", self.id))
        self.has_ended = True
        _keepers.discard(self)
        self.end_soon()
        self._transport.close()


class Session:
    """It is opened on first need, and again once it has ended. A forked child has its own."""

    def __init__(self, transport: Transport, label: str | None, ttl: float) -> None:
        self._transport = transport
        self._label = label
        self._ttl = ttl
        self._numbers = itertools.count()
        self.owns_all = False
        self._begin_process()

    def _begin_process(self) -> None:
        self._lock = threading.RLock()
        self._keeper: _Keeper | None = None
        self._process = os.getpid()

    def _present(self) -> _Keeper | None:
        if self._process != os.getpid():
            self._begin_process()
        keeper = self._keeper
        return keeper if keeper and not keeper.has_ended else None

    def _opened(self, ended: _Keeper | None = None) -> _Keeper:
        """`ended` is one that the daemon has just refused."""
        if ended:
            ended.has_ended = True
        if keeper := self._present():
            return keeper
        with self._lock:
            keeper = self._present() or _Keeper(
                self._transport.apart(), self._label or _default_label(), self._ttl
            )
            self._keeper = keeper
            return keeper

    def own_all(self) -> None:
        """Opens a new one, to which all that the client creates belongs. Only close() ends it."""
        self.close()
        self.owns_all = True
        self._transport.add_header(HEADER, self._opened().id)

    def create(self, make: Callable[[str, dict[str, str]], object]) -> str:
        """Has `make` create something under a new name, with these headers. Returns the name."""

        def attempt(keeper: _Keeper) -> str:
            name = f"{keeper.prefix}{next(self._numbers)}"
            make(name, {HEADER: keeper.id})
            return name

        keeper = self._opened()
        try:
            return attempt(keeper)
        except SessionEndedError as error:
            # It may be about another session's tensor, which the new thing was to hold.
            if self.owns_all or keeper.id not in error.message:
                raise
        return attempt(self._opened(keeper))

    def discard(self, name: str) -> None:
        """Deletes a tensor of its own, once the daemon answers again."""
        if keeper := self._present():
            keeper.garbage.add(name)

    def headers_to_write(self, *names: str) -> dict[str, str]:
        """A write must not bring back a tensor that had no name, as one that nobody owns.

        A session gets all that a request creates, so its header serves only if all names are its.
        """
        unnamed = list(filter(UNNAMED.fullmatch, names))
        keeper = self._present() if unnamed else None
        if keeper and all(name.startswith(keeper.prefix) for name in names):
            return {HEADER: keeper.id}
        for name in unnamed:
            listed = self._transport.json("GET", with_query("/v2/tensors", prefix=name))["tensors"]
            if all(each["name"] != name for each in listed):
                self._transport.request("GET", path_of("tensors", name))  # raises, and says why
        return {}

    def close(self) -> None:
        if keeper := self._present():
            keeper.end()

    def __del__(self) -> None:
        if not self.owns_all and (keeper := self._present()):
            keeper.end_soon()
