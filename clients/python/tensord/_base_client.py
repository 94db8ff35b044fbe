"""The way to a daemon. Tensors, optimizers and programs build on it, and Client on those."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeVar

from ._session import Session
from ._shared_memory import SharedMemory
from ._signatures import INSTEAD_OF_PYTORCH, Signature, op_signatures
from ._transfers import Transfers
from ._transport import Transport, decode_json, encode_json

Self = TypeVar("Self", bound="BaseClient")


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | None = None,
        timeout: float | None = 300,
        attempts: int = 4,
        connections: int = 4,
        shared_memory: bool = True,
        durability: str | None = None,
        session_label: str | None = None,
        session_ttl: float = 60,
    ) -> None:
        """The first three default to $TENSORD_URL, $TENSORD_TOKEN and $TENSORD_CA_FILE.

        `timeout` is the seconds of silence after which a request is given up. `attempts` are made
        if a connection fails or the daemon is busy. A large tensor travels over `connections`.
        `durability` is "sync" or "deferred", and defaults to $TENSORD_DURABILITY or the daemon's.

        What is made without a name goes at `close()`, or `session_ttl` seconds after this process
        has died. `session_label` says whose it is, by default with the script's name and the pid.
        """
        if not session_ttl > 0:
            raise ValueError("session_ttl must be above 0")
        if attempts < 1 or connections < 1:
            raise ValueError("attempts and connections must be at least 1")
        url = url or os.environ.get("TENSORD_URL") or "http://127.0.0.1:8000"
        self._token = os.environ.get("TENSORD_TOKEN", "") if token is None else token
        ca_file = os.environ.get("TENSORD_CA_FILE", "") if ca_file is None else ca_file
        durability = durability or os.environ.get("TENSORD_DURABILITY") or None
        if durability not in (None, "sync", "deferred"):
            raise ValueError(f"the durability {durability!r} is neither sync nor deferred")
        self._arguments: dict[str, Any] = {
            "url": url,
            "token": self._token,
            "ca_file": ca_file,
            "timeout": timeout,
            "attempts": attempts,
            "connections": connections,
            "shared_memory": shared_memory,
            "durability": durability,
            "session_label": session_label,
            "session_ttl": session_ttl,
        }
        self._transport = Transport(url, self._token, ca_file or None, timeout, attempts)
        if durability:
            self._transport.add_header("Tensord-Durability", durability)
        self._shared = SharedMemory(self._transport, shared_memory)
        self._session = Session(self._transport, session_label, session_ttl)
        self._transfers = Transfers(self._transport, self._shared, self._session, connections)
        self._signatures: dict[str, Signature] = {}

    def __getstate__(self) -> tuple[Mapping[str, Any], str]:
        """A copy in another process has the same token and epoch, and a session of its own."""
        return self._arguments, self.epoch

    def __setstate__(self, state: tuple[Mapping[str, Any], str]) -> None:
        arguments, epoch = state
        BaseClient.__init__(self, **arguments)
        self._transport.epoch = epoch

    def _sibling(self: Self) -> Self:
        """A client with its own epoch, headers and session, which uses this one's connections."""
        sibling = type(self).__new__(type(self))
        BaseClient.__init__(sibling, **self._arguments)
        sibling._transport.use_connections_of(self._transport)
        return sibling

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Deletes what was made without a name. The client can still be used."""
        with self._transport.clearing_up():
            self._shared.close()
        self._session.close()
        self._transport.close()

    @property
    def url(self) -> str:
        return self._transport.url

    @property
    def epoch(self) -> str:
        """It changes when a restart may have lost state. Empty before the first reply."""
        return self._transport.epoch

    def request(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """Reaches any route. Bytes go and come as they are, and all else as JSON."""
        if not (path.startswith("/") and path.isprintable()) or " " in path:
            raise ValueError(f"the path {path!r} must start with /, and be percent-encoded")
        if body is not None and not isinstance(body, bytes | bytearray | memoryview):
            body = encode_json(body)
        elif isinstance(body, memoryview) and (len(body) != body.nbytes or not body.c_contiguous):
            body = body.tobytes()
        response = self._transport.request(method.upper(), path, [body] if body else [], headers)
        is_json = response.body and response.headers.get("content-type") == "application/json"
        return decode_json(response.body) if is_json else bytes(response.body)

    def info(self) -> dict[str, Any]:
        """The daemon's version and device, and this tenant's memory."""
        return dict(self.request("GET", "/v2"))

    @cached_property
    def _has_gpu(self) -> bool:
        return bool(self.info()["device"] != "cpu")

    def _check_shares_names(self, owner: "BaseClient", handle: object) -> None:
        """A handle is only a name, which another daemon or tenant may give to something else."""
        if owner._token == self._token:
            if owner.url == self.url:
                return
            for client in self, owner:
                if not client.epoch:
                    client.info()
            if owner.epoch == self.epoch:  # one daemon, at two addresses
                return
        raise ValueError(
            f"{handle!r} was made for another daemon or token, at {owner.url}: "
            "pass its data, or its name if the one here is meant"
        )

    def _ops(self) -> dict[str, Signature]:
        if not self._signatures:
            self._signatures = op_signatures(self.request("GET", "/v2/ops")["ops"])
        return self._signatures

    def _signature(self, op: str) -> Signature:
        if op.startswith("_") or op not in self._ops():
            advice = f": use {INSTEAD_OF_PYTORCH[op]}" if op in INSTEAD_OF_PYTORCH else ""
            raise AttributeError(f"tensord has no op {op!r}{advice}")
        return self._signatures[op]
