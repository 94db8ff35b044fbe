"""Keeps a name for one process at a time, by a tensor that expires unless it is read."""

import contextlib
import secrets
import threading
import time

from .._transfers import dims_text
from .._transport import path_of, with_query
from ..client import Client
from ..errors import TensordError

SECONDS = 3
RENEWAL_SECONDS = 1
# The daemon looks for what has expired a few times a second.
LONGEST_WAIT = SECONDS + 1
PAUSE = 0.1


class Lease:
    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        client._transport.checks_epoch = False  # a restart is for the optimizer to notice
        self._optimizer = name
        self._name = f"{name}:owner"
        self._path = path_of("tensors", self._name)
        # The tensor is empty, and its shape says whose it is: reading that takes no GPU time.
        self._shape = f"0,{1 + secrets.randbelow(2**31 - 1)}"
        self._is_closed = threading.Event()
        self._is_mine = False
        self.acquire()
        threading.Thread(target=self._renew_until_closed, name="tensord lease", daemon=True).start()

    def acquire(self) -> None:
        """Waits for the lease of a process that has died to run out."""
        deadline = time.monotonic() + LONGEST_WAIT
        create = with_query(self._path, shape=self._shape, fill=0, ttl=SECONDS)
        while True:
            start = time.monotonic()
            try:
                # A listing, unlike a read, does not prolong the lease.
                found = [
                    each for each in self._client.tensors(self._name) if each.name == self._name
                ]
                if not found:
                    self._client.request("PUT", create, headers={"If-None-Match": "*"})
                if (not found or dims_text(found[0].shape) == self._shape) and self._renew():
                    return
            except TensordError as error:
                if error.code != "precondition_failed":
                    raise
            if start > deadline:
                raise TensordError(
                    f"optimizer {self._optimizer!r} is in use by another process", "conflict", 409
                )
            time.sleep(PAUSE)

    def _renew(self) -> bool:
        start, is_mine = time.monotonic(), False
        try:
            reply = self._client._transport.request("HEAD", self._path)
            is_mine = reply.headers["tensor-shape"] == self._shape
        except TensordError as error:
            if error.status != 404:
                raise
        self._renewed, self._is_mine = start, is_mine
        return is_mine

    def _renew_until_closed(self) -> None:
        while not self._is_closed.wait(RENEWAL_SECONDS):
            if self._is_mine:
                with contextlib.suppress(TensordError):
                    self._renew()

    def is_unbroken(self) -> bool:
        """If not, another process may have had the name meanwhile: call `acquire`."""
        return self._is_mine and (time.monotonic() - self._renewed < SECONDS - 1 or self._renew())

    def close(self) -> None:
        self._is_closed.set()
        with contextlib.suppress(TensordError):
            if self._renew():
                self._client.tensor(self._name).delete()
