"""The inference request and its reply, with tensors as binary data or in shared memory.

Calls in a loop repeat their names and shapes, so the JSON for those is cached.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ._arrays import DTYPES, Raw, to_raw
from ._http import Bytes
from ._shared_memory import SMALLEST as SMALLEST_SHARED
from ._shared_memory import SharedMemory
from ._transport import Transport, encode_json

ALIGNMENT = 256
LONGEST_CACHED_REPLY = 4096
REQUEST = b'{"inputs":{%b},%b}'
PLAIN_ENDING = b'"parameters":{"binary_data_output":true}'
BARE = REQUEST % (b"", PLAIN_ENDING)
PLAIN_TYPES = frozenset((int, float, bool, list, tuple))

# An output's name, datatype and shape, and where its bytes begin and end.
Place = tuple[str, str, tuple[int, ...], int, int]


def _places(outputs: bytes) -> tuple[Place, ...]:
    """Takes a reply's JSON from the key "outputs" on."""
    places, end = [], 0
    for output in json.loads(b"{" + outputs)["outputs"]:
        start, end = end, end + output.get("parameters", {}).get("binary_data_size", 0)
        places.append((output["name"], output["datatype"], tuple(output["shape"]), start, end))
    return tuple(places)


_cached_places = lru_cache(maxsize=256)(_places)


@dataclass(slots=True)
class Reply:
    text: bytes
    data: memoryview

    def _places(self) -> tuple[Place, ...]:
        # What comes before the outputs differs each time, if it counts an optimizer's steps.
        outputs = self.text[max(self.text.find(b'"outputs":['), 1) :]
        return (_cached_places if len(outputs) <= LONGEST_CACHED_REPLY else _places)(outputs)

    def raw(self) -> dict[str, Raw]:
        return {
            name: Raw(datatype, shape, self.data[start:end])
            for name, datatype, shape, start, end in self._places()
        }

    def arrays(self) -> dict[str, Any]:
        """An output of rank 0 is a NumPy scalar."""
        arrays = {}
        for name, datatype, shape, start, end in self._places():
            if shape or datatype == "BF16":
                arrays[name] = Raw(datatype, shape, self.data[start:end]).numpy()[()]
            else:
                arrays[name] = np.frombuffer(self.data, DTYPES[datatype], 1, start)[0]
        return arrays

    def profile(self) -> dict[str, Any]:
        return dict(json.loads(self.parameters()["profile"]))

    def parameters(self) -> Mapping[str, Any]:
        return dict(json.loads(self.text.decode()).get("parameters", {}))


@dataclass(frozen=True)
class Numbers:
    """Plain numbers of a stated type, which the daemon checks that they fit."""

    datatype: object
    data: object


def _member(name: str, value: object) -> bytes:
    return encode_json({name: value})[1:-1]


_resident = lru_cache(maxsize=4096)(_member)


@lru_cache(maxsize=4096)
def _binary(name: str, datatype: str, shape: tuple[int, ...], size: int) -> bytes:
    where = {"binary_data_size": size}
    return _member(name, {"datatype": datatype, "shape": shape, "parameters": where})


def in_region(region: str, offset: int, size: int) -> dict[str, object]:
    return {
        "shared_memory_region": region,
        "shared_memory_offset": offset,
        "shared_memory_byte_size": size,
    }


def _shared(name: str, raw: Raw, region: str, offset: int) -> bytes:
    where = in_region(region, offset, len(raw.data))
    return _member(name, {"datatype": raw.datatype, "shape": raw.shape, "parameters": where})


def ending_of(parameters: Mapping[str, object], outputs: Sequence[str] = ()) -> bytes:
    """The members of a request that follow its inputs."""
    if not (parameters or outputs):
        return PLAIN_ENDING
    members: dict[str, object] = {"parameters": {"binary_data_output": True, **parameters}}
    if outputs:
        members["outputs"] = outputs
    return encode_json(members)[1:-1]


def send(
    transport: Transport,
    path: str,
    text: bytes,
    data: Sequence[Bytes] = (),
    lines: str = "",
    spins: float = 0,
) -> Reply:
    """`lines` are further headers."""
    if data:  # the daemon takes a body with no such header as JSON alone
        lines += f"Inference-Header-Content-Length: {len(text)}\r\n"
    response = transport.post(path, (text, *data), lines, spins)
    body = response.body
    end = int(response.headers.get("inference-header-content-length") or len(body))
    return Reply(body[:end].tobytes(), body[end:])


def _send_shared(
    transport: Transport,
    path: str,
    members: list[bytes],
    arrays: list[tuple[int, str, Raw]],
    ending: bytes,
    lines: str,
    region: str,
    memory: memoryview,
) -> Reply:
    described, offset = members.copy(), 0
    for position, name, raw in arrays:
        memory[offset : offset + len(raw.data)] = raw.data
        described[position] = _shared(name, raw, region, offset)
        offset += -(-len(raw.data) // ALIGNMENT) * ALIGNMENT
    return send(transport, path, REQUEST % (b",".join(described), ending), (), lines)


def infer(
    transport: Transport,
    shared: SharedMemory,
    path: str,
    inputs: Mapping[str, object],
    ending: bytes,
    lines: str = "",
    spins: float = 0,
) -> Reply:
    """An input is a resident tensor's name, an array, or numbers whose type the op settles."""
    members: list[bytes] = []
    arrays: list[tuple[int, str, Raw]] = []
    data: list[memoryview] = []
    size = 0
    for name, value in inputs.items():
        if isinstance(value, str):
            members.append(_resident(name, value))
        elif type(value) in PLAIN_TYPES:
            members.append(_member(name, value))
        elif type(value) is Numbers:
            members.append(_member(name, vars(value)))
        else:
            raw = to_raw(value)
            length = len(raw.data)
            arrays.append((len(members), name, raw))
            members.append(_binary(name, raw.datatype, raw.shape, length))
            data.append(raw.data)
            size += length + ALIGNMENT

    if size >= SMALLEST_SHARED:
        action = partial(_send_shared, transport, path, members, arrays, ending, lines)
        if reply := shared.use(size, action):
            return reply
    return send(transport, path, REQUEST % (b",".join(members), ending), data, lines, spins)
