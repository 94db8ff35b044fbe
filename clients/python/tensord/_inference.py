"""The inference request and its reply, with tensors as binary data or in shared memory.

Calls in a loop repeat their names and shapes, so the JSON for those is cached.
"""

import json
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from ._arrays import Raw, to_raw
from ._shared_memory import SMALLEST as SMALLEST_SHARED
from ._shared_memory import SharedMemory
from ._transport import Transport, encode_json
from .tensor import Tensor

ALIGNMENT = 256
JSON_LENGTH = "Inference-Header-Content-Length"
LONGEST_CACHED_REPLY = 4096
REQUEST = b'{"inputs":{%b},%b'
PLAIN_TYPES = frozenset((int, float, bool, list, tuple))

Reply = tuple[dict[str, Raw], Mapping[str, Any]]  # the outputs, and the parameters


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


_decode_short = lru_cache(maxsize=64)(json.loads)


def send(transport: Transport, path: str, text: bytes, data: list[memoryview]) -> Reply:
    response = transport.request("POST", path, [text, *data], {JSON_LENGTH: str(len(text))})
    end = int(response.headers.get("inference-header-content-length", len(response.body)))
    decode = _decode_short if end <= LONGEST_CACHED_REPLY else json.loads
    reply = decode(bytes(response.body[:end]))
    outputs = {}
    for output in reply["outputs"]:
        start = end
        end += output["parameters"]["binary_data_size"] if "parameters" in output else 0
        outputs[output["name"]] = Raw(
            output["datatype"], tuple(output["shape"]), response.body[start:end]
        )
    return outputs, reply.get("parameters", {})


def _send_shared(
    transport: Transport,
    path: str,
    members: list[bytes],
    arrays: list[tuple[int, str, Raw]],
    ending: bytes,
    region: str,
    memory: memoryview,
) -> Reply:
    described, offset = members.copy(), 0
    for position, name, raw in arrays:
        memory[offset : offset + len(raw.data)] = raw.data
        described[position] = _shared(name, raw, region, offset)
        offset += -(-len(raw.data) // ALIGNMENT) * ALIGNMENT
    return send(transport, path, REQUEST % (b",".join(described), ending), [])


def infer(
    transport: Transport,
    shared: SharedMemory,
    path: str,
    inputs: Mapping[str, object],
    parameters: Mapping[str, object],
    **rest: object,
) -> Reply:
    """An input is a resident tensor or its name, an array, or numbers whose type the op settles."""
    members: list[bytes] = []
    arrays: list[tuple[int, str, Raw]] = []
    data: list[memoryview] = []
    size = 0
    for name, value in inputs.items():
        if isinstance(value, Tensor):
            members.append(_resident(name, value.name))
        elif type(value) is str:
            members.append(_resident(name, value))
        elif type(value) in PLAIN_TYPES:
            members.append(_member(name, value))
        else:
            raw = to_raw(value)
            length = len(raw.data)
            arrays.append((len(members), name, raw))
            members.append(_binary(name, raw.datatype, raw.shape, length))
            data.append(raw.data)
            size += length + ALIGNMENT
    ending = b'"parameters":{"binary_data_output":true}}'
    if parameters or rest:
        ending = encode_json({"parameters": {"binary_data_output": True, **parameters}, **rest})[1:]

    if size >= SMALLEST_SHARED:
        action = partial(_send_shared, transport, path, members, arrays, ending)
        if reply := shared.use(size, action):
            return reply
    return send(transport, path, REQUEST % (b",".join(members), ending), data)
