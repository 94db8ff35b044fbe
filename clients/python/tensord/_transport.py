"""Requests with tokens, epochs and retries, over a pool that threads share and fork() empties."""

import contextlib
import copy
import itertools
import json
import os
import secrets
import ssl
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

from ._http import Address, Bytes, Connection, Request, Response
from ._ignoring import Ignoring
from ._unnamed import UNNAMED, unnamed_prefix
from .errors import EpochChangedError, NoReplyError, SessionEndedError, TensordError

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 3.2
LAST_CHUNK = b"0\r\n\r\n"
ABOUT_MISSING = "not_found", "bad_program", "missing_input"
NO_SESSION = "there is no session"
WHY_SESSIONS_END = "it was closed, its process was out of reach for too long, or a restart lost it"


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


def header_lines(headers: Mapping[str, str]) -> str:
    return "".join(itertools.starmap(header_line, headers.items()))


class Transport:
    def __init__(
        self, url: str, token: str | None, ca_file: str | None, timeout: float | None, attempts: int
    ) -> None:
        self.url = url
        self.address = Address.parse(url)
        self.timeout = timeout
        self.attempts = attempts
        self.epoch = ""
        self.checks_epoch = True
        self._tls = ssl.create_default_context(cafile=ca_file) if self.address.uses_tls else None
        self._headers = {"Host": self.address.authority}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._header_lines = header_lines(self._headers)
        self._idle: list[Connection] = []
        self._lender: Transport | None = None  # whose pool that is, if another's
        self._begin_process()

    def add_header(self, name: str, value: str) -> None:
        """For all later requests."""
        self._headers[name] = value
        self._header_lines = header_lines(self._headers)

    def apart(self) -> "Transport":
        """One to the same daemon, with connections of its own, that takes no note of restarts."""
        other = copy.copy(self)
        other._idle, other._lender, other._headers = [], None, dict(self._headers)
        other.epoch, other.checks_epoch = "", False
        other.remove_header("Tensord-Session")
        other._begin_process()
        return other

    def remove_header(self, name: str) -> None:
        self._headers.pop(name, None)
        self._header_lines = header_lines(self._headers)

    def use_connections_of(self, lender: "Transport") -> None:
        lender.unique_id()  # after a fork, this empties its pool
        self._lender, self._idle = lender, lender._idle

    def _begin_process(self) -> None:
        """A child must not use its parent's sockets, nor repeat its keys."""
        self._close_idle()
        self._keys = (secrets.token_hex(12), itertools.count())
        self._process = os.getpid()

    def unique_id(self) -> str:
        if self._process != os.getpid():
            self._begin_process()
        prefix, numbers = self._keys
        return f"{prefix}-{next(numbers)}"

    def close(self) -> None:
        if not self._lender:
            self._close_idle()

    def _close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().socket.close()

    def __del__(self) -> None:
        if hasattr(self, "_lender"):
            self.close()

    def clearing_up(self) -> Ignoring:
        """Hides errors, but leaves a restart for the next request to report."""
        epoch = self.epoch

        def hide(_: TensordError) -> bool:
            self.epoch = epoch or self.epoch
            return True

        return Ignoring(hide)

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
    ) -> Response:
        """Whatever may change state carries a key, so any request can be sent again.

        The caller's headers take the place of ours.
        """
        key, size = self.unique_id(), sum(map(len, body))
        own = dict(self._headers)
        if self.epoch:
            own["Tensord-Epoch"] = self.epoch
        if method not in ("GET", "HEAD"):
            own["Idempotency-Key"] = key
        if size or "Idempotency-Key" in own:
            own["Content-Length"] = str(size)
        if headers:
            replaced = {name.lower() for name in headers}
            own = {name: value for name, value in own.items() if name.lower() not in replaced}
        lines = "".join([f"{name}: {value}\r\n" for name, value in own.items()])
        if headers:
            lines += header_lines(headers)
        head = f"{method} {self.address.prefix}{path} HTTP/1.1\r\n{lines}\r\n"
        timeout = None if self.timeout is None else self.timeout + waits
        return self._send(Request(head.encode(), body, size, method != "HEAD", timeout, into))

    def post(self, path: str, body: Sequence[Bytes], lines: str = "", spins: float = 0) -> Response:
        """As request(), in fewer steps for calls in a loop. `lines` are further headers."""
        size = sum(map(len, body))
        head = self._post_head(path, f"{lines}Content-Length: {size}\r\n")
        return self._send(Request(head, body, size, True, self.timeout, None, spins))

    def _post_head(self, path: str, lines: str) -> bytes:
        if self.epoch:
            lines = f"{lines}Tensord-Epoch: {self.epoch}\r\n"
        return (
            f"POST {self.address.prefix}{path} HTTP/1.1\r\n{self._header_lines}{lines}"
            f"Idempotency-Key: {self.unique_id()}\r\n\r\n"
        ).encode()

    def begin_inference(self, path: str, text: bytes, spins: float = 0) -> Request:
        """Lets the daemon parse and bind this JSON. It runs at finish(), or never after withdraw().

        The body goes in chunks, of which the empty last one is held back.
        """
        lines = f"Transfer-Encoding: chunked\r\nInference-Header-Content-Length: {len(text)}\r\n"
        body = b"%x\r\n%b\r\n" % (len(text), text), LAST_CHUNK
        size = len(body[0]) + len(LAST_CHUNK)
        request = Request(self._post_head(path, lines), body, size, True, self.timeout, None, spins)
        try:
            request.begun_on = self._idle.pop()
            request.begun_on.begin(request)
        except (IndexError, OSError):
            self.withdraw(request)  # finish() then sends it whole
        return request

    def finish(self, request: Request) -> Response:
        return self._send(request)

    def withdraw(self, request: Request) -> None:
        connection, request.begun_on = request.begun_on, None
        if connection:
            connection.withdraw()

    def _send(self, request: Request) -> Response:
        attempt = 1
        while True:
            pause = FIRST_PAUSE * 2 ** min(attempt - 1, 16)
            try:
                response = self._attempt(request)
            except NoReplyError as error:
                if error.code != "no_reply" or attempt >= self.attempts:
                    raise
            else:
                if response.status == 200 and self.epoch:
                    return response
                if not 502 <= response.status <= 504 or attempt >= self.attempts:
                    return self._checked(response)
                asked = response.headers.get("retry-after", "")
                pause = max(pause, float(asked) if asked.isdecimal() else 0)
            time.sleep(min(pause, LONGEST_PAUSE))
            attempt += 1

    def _attempt(self, request: Request) -> Response:
        try:
            # A kept connection may have been closed meanwhile, which is no failure.
            try:
                if request.begun_on:
                    return self._exchange_begun(request.begun_on, request)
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

    def _exchange_begun(self, connection: Connection, request: Request) -> Response:
        request.begun_on = None
        response = self._exchange(connection, request)
        if response.status == HTTPStatus.REQUEST_TIMEOUT:
            raise ConnectionError("the daemon would wait no longer for the body's end")
        return response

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
        if self.checks_epoch and not self.epoch and response.status < 500:
            self.epoch = epoch
        if response.status < 400:
            return response
        try:
            error = decode_json(response.body)
            details = error["error"], error["code"], response.status, error.get("completed", 0)
        except (ValueError, KeyError, TypeError):
            details = f"{self.url} answered HTTP {response.status}", "bad_reply", response.status, 0
        if details[1] in ABOUT_MISSING and (reason := self._ended_session(details[0])):
            raise SessionEndedError(reason, *details[1:])
        if details[1] != "epoch_mismatch":
            raise TensordError(*details)
        self.epoch = epoch
        raise EpochChangedError(*details)

    def _ended_session(self, sentence: str) -> str | None:
        """A fuller sentence, if the thing is missing because a session has ended."""
        if sentence.startswith(NO_SESSION):
            return f"{sentence}: {WHY_SESSIONS_END}"
        if not (name := UNNAMED.search(sentence)):
            return None
        # To ask under that session would prolong it, and it may be another process's.
        with self.clearing_up():
            sessions = self.json("GET", "/v2/usage")["sessions"]
            if all(each["ended"] or unnamed_prefix(each["id"]) != name[1] for each in sessions):
                return f"{sentence}. Its session has ended: {WHY_SESSIONS_END}"
        return None
