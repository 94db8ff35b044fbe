"""An ONNX file with its external data, as a request's body. The daemon checks the rest."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ._http import Bytes
from ._transport import encode_json

LARGEST_FILE = 2**31 - 1

# The numbers of ONNX's fields. A route leads from the model to tensors.
GRAPH, NODE, INITIALIZER, ATTRIBUTE, TENSOR = 7, 1, 5, 5, 5
ROUTES = (GRAPH, INITIALIZER), (GRAPH, NODE, ATTRIBUTE, TENSOR)
EXTERNAL_DATA, DATA_LOCATION, KEY, VALUE = 13, 14, 1, 2
IS_EXTERNAL = 1

# How a protocol buffer encodes a field.
VARINT, DELIMITED = 0, 2
FIXED_SIZES = {1: 8, 5: 4}


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for i, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, start + i + 1
    raise LookupError


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    """Each one's number and contents, up to the first that is damaged."""
    at = 0
    try:
        while at < len(message):
            tag, at = _varint(message, at)
            number, encoding = divmod(tag, 8)
            if encoding not in (VARINT, DELIMITED):
                at += FIXED_SIZES[encoding]
                continue
            value, at = _varint(message, at)
            if number == 0 or (encoding == DELIMITED and value > len(message) - at):
                return
            yield number, value if encoding == VARINT else message[at : at + value]
            at += value if encoding == DELIMITED else 0
    except LookupError:
        return


def _messages(message: memoryview, route: Sequence[int]) -> Iterator[memoryview]:
    for number, contents in _fields(message):
        if number == route[0] and isinstance(contents, memoryview):
            yield from _messages(contents, route[1:]) if route[1:] else [contents]


def _locations(model: memoryview) -> Iterator[str]:
    for tensor in (each for route in ROUTES for each in _messages(model, route)):
        if dict(_fields(tensor)).get(DATA_LOCATION) != IS_EXTERNAL:
            continue
        for entry in map(dict, map(_fields, _messages(tensor, [EXTERNAL_DATA]))):
            location = entry.get(VALUE)
            if entry.get(KEY) == memoryview(b"location") and isinstance(location, memoryview):
                yield str(location, "utf-8", "replace")


def _allowed_folders(folder: Path) -> Iterator[Path]:
    """In Hugging Face's cache, a snapshot's files are links to its model's or the cache's blobs."""
    yield folder
    for snapshots in (each for each in folder.parents if each.name == "snapshots"):
        yield snapshots.parent / "blobs"
        if snapshots.parent.name.startswith("models--"):
            yield snapshots.parent.parent / "blobs"


def _read_external(folder: Path, location: str) -> bytes:
    path = Path(os.path.realpath(folder / location))
    is_inside = any(path.is_relative_to(each) for each in _allowed_folders(folder))
    if location.startswith("/") or ".." in location.split("/") or not is_inside:
        raise ValueError(f"the external data {location!r} is outside the model's folder")
    if not path.is_file():
        raise FileNotFoundError(f"the model's external data {location!r} is no file in {folder}")
    return path.read_bytes()


def upload_of(file: str | os.PathLike[str] | bytes) -> tuple[list[Bytes], dict[str, str]]:
    """The body's pieces, and its headers."""
    if isinstance(file, bytes | bytearray | memoryview):
        return [memoryview(file).cast("B")], {}
    path = Path(file)
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{path} is over ONNX's limit of 2 GiB: save its weights as external data")
    model, folder = memoryview(path.read_bytes()), path.parent.resolve()
    external = {name: _read_external(folder, name) for name in dict.fromkeys(_locations(model))}
    if not external:
        return [model], {}
    sizes = [{"name": name, "size": len(data)} for name, data in external.items()]
    listing = encode_json({"external": sizes})
    headers = {"Inference-Header-Content-Length": str(len(listing))}
    return [listing, model, *external.values()], headers
