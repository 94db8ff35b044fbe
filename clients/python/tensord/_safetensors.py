"""safetensors, without copies. The format's own library has no BF16 for NumPy."""

from collections.abc import Mapping

from ._arrays import DATATYPES, Raw
from ._http import Bytes
from ._transport import decode_json, encode_json

METADATA = "__metadata__"
_NAMES = {code: name for name, (_, code) in DATATYPES.items()}


def encode(tensors: Mapping[str, Raw], metadata: Mapping[str, str] | None = None) -> list[Bytes]:
    if METADATA in tensors:
        raise ValueError(f"safetensors reserves the name {METADATA!r}")
    header: dict[str, object] = {METADATA: dict(metadata)} if metadata else {}
    end = 0
    for name, raw in tensors.items():
        start, end = end, end + len(raw.data)
        header[name] = {
            "dtype": DATATYPES[raw.datatype][1],
            "shape": raw.shape,
            "data_offsets": [start, end],
        }
    text = encode_json(header)
    return [len(text).to_bytes(8, "little"), text, *(raw.data for raw in tensors.values())]


def decode(file: memoryview) -> tuple[dict[str, Raw], dict[str, str]]:
    """The tensors, and the metadata."""
    start = 8 + int.from_bytes(file[:8], "little")
    header = decode_json(file[8:start])
    metadata = header.pop(METADATA, {})
    data = file[start:]
    return {
        name: Raw(
            _NAMES[entry["dtype"]], tuple(entry["shape"]), data[slice(*entry["data_offsets"])]
        )
        for name, entry in header.items()
    }, metadata
