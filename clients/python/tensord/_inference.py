"""The inference request and its reply, with tensors as binary data or in shared memory."""

from collections.abc import Mapping
from typing import Any

from ._arrays import Raw, to_raw
from ._shared_memory import SharedMemory
from ._transport import Transport, decode_json, encode_json
from .tensor import Tensor

ALIGNMENT = 256
JSON_LENGTH = "Inference-Header-Content-Length"

Reply = tuple[dict[str, Raw], dict[str, Any]]  # the outputs, and the parameters


def in_region(region: str, offset: int, size: int) -> dict[str, object]:
    return {
        "shared_memory_region": region,
        "shared_memory_offset": offset,
        "shared_memory_byte_size": size,
    }


def send(
    transport: Transport, path: str, request: Mapping[str, object], data: list[memoryview]
) -> Reply:
    text = encode_json(request)
    response = transport.request("POST", path, [text, *data], {JSON_LENGTH: str(len(text))})
    end = int(response.headers.get("inference-header-content-length", len(response.body)))
    reply = decode_json(response.body[:end])
    outputs = {}
    for output in reply["outputs"]:
        start = end
        end += output["parameters"]["binary_data_size"] if "parameters" in output else 0
        outputs[output["name"]] = Raw(
            output["datatype"], tuple(output["shape"]), response.body[start:end]
        )
    return outputs, reply.get("parameters", {})


def infer(
    transport: Transport,
    shared: SharedMemory,
    path: str,
    inputs: Mapping[str, object],
    parameters: Mapping[str, object],
    **rest: object,
) -> Reply:
    """An input is a resident tensor or its name, an array, or numbers whose type the op settles."""
    described: dict[str, Any] = {}
    arrays: list[tuple[dict[str, object], memoryview]] = []
    size = 0
    for name, value in inputs.items():
        if isinstance(value, Tensor):
            described[name] = value.name
        elif type(value) in (str, int, float, bool, list, tuple):
            described[name] = value
        else:
            raw = to_raw(value)
            where = {"binary_data_size": len(raw.data)}
            described[name] = {"datatype": raw.datatype, "shape": raw.shape, "parameters": where}
            arrays.append((described[name], raw.data))
            size += len(raw.data) + ALIGNMENT
    request = {
        "inputs": described,
        "parameters": {"binary_data_output": True, **parameters},
        **rest,
    }

    def send_shared(region: str, memory: memoryview) -> Reply:
        offset = 0
        for description, data in arrays:
            memory[offset : offset + len(data)] = data
            description["parameters"] = in_region(region, offset, len(data))
            offset += -(-len(data) // ALIGNMENT) * ALIGNMENT
        try:
            return send(transport, path, request, [])
        finally:
            for description, data in arrays:
                description["parameters"] = {"binary_data_size": len(data)}

    return shared.use(size, send_shared) or send(
        transport, path, request, [data for _, data in arrays]
    )
