"""One HTTP/1.1 connection. The standard library's parser alone takes longer than a small call."""

import contextlib
import os
import select
import socket
import ssl
import struct
import sys
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

import numpy as np

Bytes = bytes | bytearray | memoryview

LARGEST_JOINED = 1 << 16
# PyTorch spins while it waits for a GPU, too. Waking can take half as long as a large step.
STEP_SPIN_SECONDS = 0.01
LARGEST_HEAD = 1 << 16
CONNECT_SECONDS = 10
RECONNECTS = 16


class _OpenSockets:
    """A forked child closes them, or it would keep the sessions of a parent that has died."""

    def __init__(self) -> None:
        self.all: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self.forks = 0
        os.register_at_fork(after_in_parent=self._count_fork, after_in_child=self._close_all)

    def _count_fork(self) -> None:
        self.forks += 1

    def _close_all(self) -> None:
        for each in list(self.all):
            each.close()


_open_sockets = _OpenSockets()


@dataclass(frozen=True)
class Address:
    authority: str
    endpoint: tuple[str, int] = ("", 0)
    prefix: str = ""
    socket_path: str = ""
    uses_tls: bool = False

    @staticmethod
    def parse(url: str) -> "Address":
        if url.startswith("unix:"):
            return Address("localhost", socket_path=url.removeprefix("unix:"))
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"the URL {url!r} does not start with http://, https:// or unix:")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError(
                "the URL cannot have a user, a query or a fragment: pass a token apart"
            )
        uses_tls = parts.scheme == "https"
        endpoint = parts.hostname, parts.port or (443 if uses_tls else 80)
        return Address(parts.netloc, endpoint, parts.path.rstrip("/"), uses_tls=uses_tls)

    def connect(self, tls: ssl.SSLContext | None) -> socket.socket:
        for retries_left in range(RECONNECTS, -1, -1):
            forks = _open_sockets.forks
            connected = self._connect(tls)
            _open_sockets.all.add(connected)
            if forks == _open_sockets.forks or not retries_left:
                break
            connected.close()  # another thread's child has it, and does not know
        return connected

    def _connect(self, tls: ssl.SSLContext | None) -> socket.socket:
        if self.socket_path:
            local = socket.socket(socket.AF_UNIX)
            try:
                local.connect(self.socket_path)
            except OSError:
                local.close()
                raise
            return local
        plain = socket.create_connection(self.endpoint, CONNECT_SECONDS)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tls.wrap_socket(plain, server_hostname=self.endpoint[0]) if tls else plain


@dataclass(slots=True)
class Request:
    head: bytes
    body: Sequence[Bytes]
    body_size: int
    reply_has_body: bool
    timeout: float | None
    into: memoryview | None = None  # takes the body of a success, if it has that size
    spins: float = 0  # seconds for which to await the reply without sleeping
    begun_on: "Connection | None" = None  # has had all but the body's last piece


@dataclass(slots=True)
class Response:
    status: int
    headers: Mapping[str, str]  # by lower-case name
    body: memoryview


@lru_cache(maxsize=64)
def _parse_head(head: bytes) -> tuple[int, Mapping[str, str], int | None, bool]:
    """The status, the headers, the body's size if it is stated, and whether it is the last."""
    first, *lines = head.decode("latin-1").split("\r\n")
    headers = {}
    for line in lines:
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    size = int(headers["content-length"]) if "content-length" in headers else None
    return int(first[9:12]), headers, size, headers.get("connection", "").lower() == "close"


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.is_reusable = True
        self._is_begun = False
        self._unread = b""
        self._timeout: float | None = -1

    def _set_timeout(self, seconds: float | None) -> None:
        """When it passes, exchange() raises TimeoutError or BlockingIOError."""
        self._timeout = seconds
        if isinstance(self.socket, ssl.SSLSocket) or sys.platform != "linux":
            self.socket.settimeout(seconds)
            return
        # Python's own timeout costs a poll() before each send and receive.
        microseconds = 0 if seconds is None else max(1, int(seconds * 1e6))
        limit = struct.pack("ll", *divmod(microseconds, 1_000_000))
        self.socket.setblocking(True)
        for option in socket.SO_RCVTIMEO, socket.SO_SNDTIMEO:
            self.socket.setsockopt(socket.SOL_SOCKET, option, limit)

    def begin(self, request: Request) -> None:
        """Sends all but the body's last piece. exchange() or withdraw() must follow."""
        if request.timeout != self._timeout:
            self._set_timeout(request.timeout)
        self._is_begun = True
        self.socket.sendall(b"".join([request.head, *request.body[:-1]]))

    def withdraw(self) -> None:
        """Closes it, and waits for the daemon to let go of what the request named."""
        with self.socket, contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            while self.socket.recv(LARGEST_HEAD):
                pass

    def exchange(self, request: Request) -> Response:
        if request.timeout != self._timeout:
            self._set_timeout(request.timeout)
        try:
            if self._is_begun:
                self._is_begun = False
                self.socket.sendall(request.body[-1])
            elif request.body_size <= LARGEST_JOINED:
                self.socket.sendall(request.head + b"".join(request.body))
            else:
                self._send_in_pieces([request.head, *request.body])
        except (BrokenPipeError, ConnectionResetError):
            self.is_reusable = False  # a refusal may have come before the end
        if request.spins:
            self._spin(request.spins)
        status, headers, size, is_last = _parse_head(self._read_until(b"\r\n\r\n"))
        if is_last:
            self.is_reusable = False
        if not request.reply_has_body or status == 304:
            return Response(status, headers, memoryview(b""))
        if size is None:
            return Response(status, headers, self._read_chunks())
        into = request.into
        fits = into is not None and status < 300 and len(into) == size
        return Response(status, headers, self._read(size, into if fits else None))

    def _send_in_pieces(self, pieces: Sequence[Bytes]) -> None:
        small: list[Bytes] = []
        for piece in pieces:
            if len(piece) <= LARGEST_JOINED:
                small.append(piece)
                continue
            self.socket.sendall(b"".join(small))
            small = []
            # The timeout is for silence, and sendall() would apply it to the whole.
            rest = memoryview(piece)
            while rest:
                rest = rest[self.socket.send(rest[: 1 << 24]) :]
        if small:
            self.socket.sendall(b"".join(small))

    def _spin(self, seconds: float) -> None:
        watcher = select.poll()
        watcher.register(self.socket, select.POLLIN)
        deadline = time.monotonic() + seconds
        while not watcher.poll(0) and time.monotonic() < deadline:
            pass

    def _read_until(self, end: bytes) -> bytes:
        unread = self._unread or self.socket.recv(LARGEST_HEAD)
        found, ending, self._unread = unread.partition(end)
        while not ending:
            more = found and self.socket.recv(LARGEST_HEAD)
            if not more or len(found) > LARGEST_HEAD:
                raise ConnectionError("the connection closed before a whole reply")
            found, ending, self._unread = (found + more).partition(end)
        return found

    def _read(self, size: int, into: memoryview | None = None) -> memoryview:
        taken, self._unread = self._unread[:size], self._unread[size:]
        if into is None and len(taken) == size:
            return memoryview(bytearray(taken))
        body = np.empty(size, np.uint8).data if into is None else into
        done = len(taken)
        body[:done] = taken
        while done < size:
            if not (count := self.socket.recv_into(body[done:])):
                raise ConnectionError("the connection closed before a whole reply")
            done += count
        return body

    def _read_chunks(self) -> memoryview:
        body = bytearray()
        while size := int(self._read_until(b"\r\n").partition(b";")[0], 16):
            body += self._read(size + 2)[:size]
        self._read_until(b"\r\n")
        return memoryview(body)
