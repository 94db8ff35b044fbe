"""Requests with tokens, epochs and retries, over a pool that threads share and fork() empties."""

import contextlib
import itertools
import json
import os
import secrets
import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlencode

from ._http import Address, Bytes, Connection, Request, Response
from .errors import EpochChangedError, NoReplyError, TensordError

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 3.2


@lru_cache(maxsize=1024)
def path_of(kind: str, name: str, rest: str = "") -> str:
    return f"/v2/{kind}/{quote(name, safe='')}{rest}"


def with_query(path: str, **query: object) -> str:
    given = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, quote_via=quote)}" if given else path


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


_encoder = json.JSONEncoder(separators=(",", ":"), default=_plain)


def encode_json(value: object) -> bytes:
    return _encoder.encode(value).encode()


def decode_json(body: memoryview) -> Any:
    return json.loads(str(body, "utf-8"))


@lru_cache(maxsize=256)
def header_line(name: str, value: str) -> str:
    if not (name + value).isprintable():
        raise ValueError(f"the header {name!r} has a control character")
    return f"{name}: {value}\r\n"


class Transport:
    def __init__(
        self, url: str, token: str | None, ca_file: str | None, timeout: float | None, attempts: int
    ) -> None:
        self.url = url
        self.address = Address.parse(url)
        self.timeout = timeout
        self.attempts = attempts
        self.epoch = ""
        self._tls = ssl.create_default_context(cafile=ca_file) if self.address.uses_tls else None
        self._headers = header_line("Host", self.address.authority)
        if token:
            self._headers += header_line("Authorization", f"Bearer {token}")
        self._idle: list[Connection] = []
        self._begin_process()

    def _begin_process(self) -> None:
        """A child must not use its parent's sockets, nor repeat its keys."""
        self.close()
        self._keys = (secrets.token_hex(12), itertools.count())
        self._process = os.getpid()

    def unique_id(self) -> str:
        if self._process != os.getpid():
            self._begin_process()
        prefix, numbers = self._keys
        return f"{prefix}-{next(numbers)}"

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().socket.close()

    def __del__(self) -> None:
        if hasattr(self, "_idle"):
            self.close()

    @contextlib.contextmanager
    def clearing_up(self) -> Iterator[None]:
        """Hides errors, but leaves a restart for the next request to report."""
        epoch = self.epoch
        with contextlib.suppress(TensordError):
            yield
        self.epoch = epoch or self.epoch

    def json(self, method: str, path: str, body: object = None) -> Any:
        return decode_json(
            self.request(method, path, () if body is None else [encode_json(body)]).body
        )

    def request(
        self,
        method: str,
        path: str,
        body: Sequence[Bytes] = (),
        headers: Mapping[str, str] | None = None,
        into: memoryview | None = None,
        waits: float = 0,
        spins: float = 0,
    ) -> Response:
        """Whatever may change state carries a key, so any request can be sent again."""
        key = self.unique_id()
        head = f"{method} {self.address.prefix}{path} HTTP/1.1\r\n{self._headers}"
        if self.epoch:
            head += f"Tensord-Epoch: {self.epoch}\r\n"
        if method not in ("GET", "HEAD"):
            head += f"Content-Length: {sum(map(len, body))}\r\n"
            if not headers or "Idempotency-Key" not in headers:
                head += f"Idempotency-Key: {key}\r\n"
        for name, value in headers.items() if headers else ():
            head += header_line(name, value)
        timeout = None if self.timeout is None else self.timeout + waits
        request = Request([f"{head}\r\n".encode(), *body], method != "HEAD", into, timeout, spins)
        for attempt in range(self.attempts - 1):
            try:
                response = self._attempt(request)
                if not 502 <= response.status <= 504:
                    return self._checked(response)
            except NoReplyError as error:
                if error.code != "no_reply":
                    raise
            time.sleep(min(FIRST_PAUSE * 2**attempt, LONGEST_PAUSE))
        return self._checked(self._attempt(request))

    def _attempt(self, request: Request) -> Response:
        try:
            # A kept connection may have been closed meanwhile, which is no failure.
            try:
                return self._exchange(self._idle.pop(), request)
            except (IndexError, ConnectionError, ssl.SSLEOFError):
                fresh = Connection(self.address.connect(self._tls))
            return self._exchange(fresh, request)
        except (TimeoutError, BlockingIOError) as error:
            raise NoReplyError(f"{self.url} was silent for too long", "timeout") from error
        except ssl.SSLCertVerificationError as error:
            raise NoReplyError(f"{self.url} is not trusted: {error}", "untrusted") from error
        except OSError as error:
            raise NoReplyError(f"no reply from {self.url}: {error}", "no_reply") from error
        except ValueError as error:
            raise NoReplyError(f"{self.url} does not speak HTTP", "bad_reply") from error

    def _exchange(self, connection: Connection, request: Request) -> Response:
        try:
            response = connection.exchange(request)
        except BaseException:
            connection.socket.close()
            raise
        if connection.is_reusable:
            self._idle.append(connection)
        else:
            connection.socket.close()
        return response

    def _checked(self, response: Response) -> Response:
        epoch = response.headers.get("tensord-epoch", "")
        if not self.epoch and response.status < 500:
            self.epoch = epoch
        if response.status < 400:
            return response
        try:
            error = decode_json(response.body)
            details = error["error"], error["code"], response.status, error.get("completed", 0)
        except (ValueError, KeyError, TypeError):
            details = f"{self.url} answered HTTP {response.status}", "bad_reply", response.status, 0
        if details[1] != "epoch_mismatch":
            raise TensordError(*details)
        self.epoch = epoch
        raise EpochChangedError(*details)
