"""A resident tensor up or down: whole, through shared memory, or in stripes side by side."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from . import _inference
from ._arrays import DTYPES, Raw
from ._http import Response
from ._session import Session
from ._shared_memory import SharedMemory
from ._transport import Transport, encode_json, path_of, with_query
from .errors import NoReplyError, TensordError

STRIPE = 16 << 20
FIRST_STRIPE = 4 << 20
SMALLEST_STRIPED = 64 << 20
COPY = path_of("models", "detach", "/infer")


def dims_text(shape: tuple[int, ...]) -> str:
    return ",".join(map(str, shape))


def described_by(response: Response) -> Raw:
    shape = tuple(int(length) for length in response.headers["tensor-shape"].split(",") if length)
    return Raw(response.headers["tensor-datatype"], shape, response.body)


@dataclass
class Transfers:
    transport: Transport
    shared: SharedMemory
    session: Session
    connections: int

    def _in_stripes(self, start: int, size: int, move: Callable[[int, int], object]) -> None:
        with ThreadPoolExecutor(self.connections) as pool:
            list(
                pool.map(
                    lambda first: move(first, min(first + STRIPE, size)), range(start, size, STRIPE)
                )
            )

    def put(
        self, name: str, raw: Raw, ttl: float | None, if_absent: bool, owner: Mapping[str, str]
    ) -> None:
        """`owner` has the header of the session that is to own the name, if any."""
        # The faster ways can neither test the name nor set a ttl, and need more room.
        if ttl is None and not if_absent:
            try:
                if self._put_shared(name, raw, owner) or self._put_striped(name, raw, owner):
                    return
            except TensordError as error:
                if error.status != 507:
                    raise
        path = with_query(
            path_of("tensors", name),
            format="raw",
            datatype=raw.datatype,
            shape=dims_text(raw.shape),
            ttl=ttl,
        )
        headers = {**owner, "If-None-Match": "*"} if if_absent else owner
        self.transport.request("PUT", path, [raw.data], headers)

    def _put_shared(self, name: str, raw: Raw, owner: Mapping[str, str]) -> object:
        def copy_in(region: str, memory: memoryview) -> object:
            memory[: len(raw.data)] = raw.data
            where = _inference.in_region(region, 0, len(raw.data))
            x = {"datatype": raw.datatype, "shape": raw.shape, "parameters": where}
            with self._staged(name, "UINT8", (0,), owner) as staging:
                request = {"inputs": {"x": x}, "parameters": {"store.y": staging}}
                return _inference.send(self.transport, COPY, encode_json(request))

        return self.shared.use(len(raw.data), copy_in)

    @contextlib.contextmanager
    def _staged(
        self, name: str, datatype: str, shape: tuple[int, ...], owner: Mapping[str, str]
    ) -> Iterator[str]:
        """A tensor of the session's, which is then moved to `name` so that nobody sees a part."""
        staging = ""

        def create(new_name: str, headers: Mapping[str, str]) -> None:
            nonlocal staging
            staging = new_name
            query = {"datatype": datatype, "shape": dims_text(shape), "fill": 0}
            self.transport.request(
                "PUT", with_query(path_of("tensors", staging), **query), (), headers
            )

        try:
            yield self.session.create(create)
            move = path_of("tensors", staging, "/move")
            self.transport.request("POST", move, [encode_json({"to": name})], owner)
        except BaseException as error:
            if staging:
                self.session.discard(staging)
            if staging and not isinstance(error, NoReplyError):
                with self.transport.clearing_up():  # at once, since the next try may need the room
                    self.transport.request("DELETE", path_of("tensors", staging))
            raise

    def _put_striped(self, name: str, raw: Raw, owner: Mapping[str, str]) -> bool:
        if len(raw.data) < SMALLEST_STRIPED or self.connections == 1:
            return False
        with self._staged(name, raw.datatype, raw.shape, owner) as staging:
            path = path_of("tensors", staging)
            self._in_stripes(
                0,
                len(raw.data),
                lambda first, end: self.transport.request(
                    "PATCH", f"{path}?offset={first}", [raw.data[first:end]]
                ),
            )
        return True

    def get(self, name: str) -> Raw:
        path = path_of("tensors", name, "?format=raw")
        try:
            first = self.transport.request(
                "GET", path, headers={"Range": f"bytes=0-{FIRST_STRIPE - 1}"}
            )
            size = int(first.headers["content-range"].partition("/")[2])
            if size == len(first.body):
                return described_by(first)
            return self._get_shared(name, size) or self._get_rest(path, first, size)
        except TensordError as error:
            # It is empty, or keeps changing, or there is no room for a copy.
            if error.status not in (412, 416, 507) and error.code != "shape_mismatch":
                raise
        return described_by(self.transport.request("GET", path))

    def _get_shared(self, name: str, size: int) -> Raw | None:
        def copy_out(region: str, memory: memoryview) -> Raw:
            output = {"name": "y", "parameters": _inference.in_region(region, 0, size)}
            request = encode_json({"inputs": {"x": name}, "outputs": [output]})
            raw = _inference.send(self.transport, COPY, request).raw()["y"]
            count = int(np.prod(raw.shape)) * DTYPES[raw.datatype].itemsize
            return Raw(raw.datatype, raw.shape, np.frombuffer(memory, np.uint8, count).copy().data)

        return self.shared.use(size, copy_out)

    def _get_rest(self, path: str, first: Response, size: int) -> Raw:
        raw = described_by(first)
        raw.data = np.empty(size, np.uint8).data
        raw.data[: len(first.body)] = first.body

        def read(start: int, end: int) -> None:
            headers = {"Range": f"bytes={start}-{end - 1}", "If-Match": first.headers["etag"]}
            window = raw.data[start:end]
            if self.transport.request("GET", path, headers=headers, into=window).body is not window:
                raise TensordError("a range came back with another size", "bad_reply")

        self._in_stripes(len(first.body), size, read)
        return raw
