"""Lets the daemon read gradients where PyTorch's allocator has put them.

That allocator carves tensors out of a few large allocations, its segments. Each segment that holds
a gradient is registered once as a region, and a step gives each gradient's region and offset.
"""

from bisect import bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter

from torch import Tensor

from .._arrays import datatype_of
from .._inference import in_region
from .._transport import encode_json, path_of
from ..client import Client
from ..errors import TensordError
from ._cuda import Gpu
from ._slots import Selection

# The driver packs smaller allocations together, and a handle would show their neighbours.
GRANULE = 2 << 20
ALIGNMENT = 256
# A region keeps memory from the card even after PyTorch has freed it, so an idle one soon ends.
IDLE_SECONDS = 10
KEPT_TABLES = 16
START = attrgetter("start")


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@dataclass(eq=False)
class Segment:
    start: int
    size: int
    identity: int | None
    region: str | None  # None if the daemon cannot open it


@dataclass
class Table:
    """Where a step's gradients are, as parts of its request."""

    inputs: bytes
    parameter: bytes
    segments: list[Segment]
    copied: dict[int, Tensor]  # for a gradient that the daemon cannot reach, where to put it


class GradientRegions:
    def __init__(self, client: Client, gpu: Gpu) -> None:
        """OSError if the daemon cannot open this process's memory."""
        self._client = client
        self._gpu = gpu
        self._segments: list[Segment] = []  # in order of address
        self._selection: Selection | None = None
        self._tables: dict[tuple[int, ...], Table] = {}  # by the gradients' addresses
        self._set_staging(GRANULE)

    def _set_staging(self, size: int) -> None:
        self._tables.clear()
        self._staging = self._gpu.allocate(size)
        self._staging_segment()

    def _staging_segment(self) -> Segment:
        segment = self._segment_at(self._staging.data_ptr())
        if not (segment and segment.region):
            raise OSError("the daemon cannot open this process's memory")
        return segment

    def place(self, selection: Selection, gradients: list[Tensor], are_usual: bool) -> Table:
        """`are_usual`: each is known to have its parameter's type."""
        if selection is not self._selection or len(self._tables) > KEPT_TABLES or not are_usual:
            self._tables.clear()
            self._selection = selection
        addresses = tuple(map(Tensor.data_ptr, gradients))
        table = self._tables.get(addresses)
        if not (table and all(map(self._is_alive, table.segments))):
            table = self._tabulate(selection, gradients)
            if are_usual:
                self._tables[addresses] = table
        for index, staged in table.copied.items():
            staged.copy_(gradients[index])
        return table

    def _is_alive(self, segment: Segment) -> bool:
        return self._gpu.identity(segment.start) == segment.identity

    def _tabulate(self, selection: Selection, gradients: list[Tensor]) -> Table:
        checked: set[Segment] = set()
        places: dict[int, tuple[Segment, int]] = {}
        unreachable = []
        for index, gradient in enumerate(gradients):
            address = gradient.data_ptr()
            is_here = gradient.nbytes and gradient.device == self._gpu.device
            segment = self._segment_at(address, checked) if is_here else None
            if segment and segment.region:
                places[index] = segment, address - segment.start
            else:
                unreachable.append(index)
        copied = {}
        if unreachable:
            segment, offsets = self._stage([gradients[index].nbytes for index in unreachable])
            for index, offset in zip(unreachable, offsets, strict=True):
                gradient, places[index] = gradients[index], (segment, offset)
                memory = self._staging[offset : offset + gradient.nbytes]
                copied[index] = memory.view(gradient.dtype).view(gradient.shape)
        return _table_of(selection, gradients, places, copied)

    def _stage(self, sizes: Sequence[int]) -> tuple[Segment, list[int]]:
        *offsets, end = accumulate((rounded_up(size, ALIGNMENT) for size in sizes), initial=0)
        if end > len(self._staging):
            self._drop([self._staging_segment()])
            self._set_staging(rounded_up(end, GRANULE))
        return self._staging_segment(), offsets

    def _segment_at(self, address: int, checked: set[Segment] | None = None) -> Segment | None:
        """`checked` are those that are known to be alive."""
        checked = set() if checked is None else checked
        if after := bisect_right(self._segments, address, key=START):
            segment = self._segments[after - 1]
            if address < segment.start + segment.size and (
                segment in checked or self._is_alive(segment)
            ):
                checked.add(segment)
                return segment
        # The daemon cannot open memory at an address where it still has other memory open.
        self._drop([segment for segment in self._segments if not self._is_alive(segment)])
        allocation = self._gpu.allocation_at(address)
        if not allocation:
            return None
        start, size = allocation
        segment = Segment(start, size, self._gpu.identity(start), None)
        if segment.identity is not None and size % GRANULE == 0:
            segment.region = self._register(start, size)
        insort(self._segments, segment, key=START)
        return segment

    def _register(self, start: int, size: int) -> str | None:
        handle = self._gpu.handle(start)
        if not handle:
            return None
        name = f"torch-{self._client._transport.unique_id()}"
        region = {"raw_handle": {"b64": handle}, "byte_size": size, "ttl": IDLE_SECONDS}
        try:
            self._client.request("POST", _region_path(name, "/register"), region)
        except TensordError as error:
            if error.status not in (400, 507):
                raise
            return None
        return name

    def _drop(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            self._tables.clear()
            self._segments.remove(segment)
            if segment.region:
                self._client.request("POST", _region_path(segment.region, "/unregister"))

    def forget_ended(self) -> bool:
        """Returns whether any region had ended."""
        status = self._client.request("GET", "/v2/cudasharedmemory/status")
        present = {None, *(region["name"] for region in status)}
        ended = [segment for segment in self._segments if segment.region not in present]
        self._drop(ended)
        return bool(ended)

    def close(self) -> None:
        self._drop(list(self._segments))


def _region_path(name: str, rest: str) -> str:
    return path_of("cudasharedmemory/region", name, rest)


def _table_of(
    selection: Selection,
    gradients: list[Tensor],
    places: dict[int, tuple[Segment, int]],
    copied: dict[int, Tensor],
) -> Table:
    indices, offsets = [-1] * selection.table_length, [0] * selection.table_length
    segments: dict[Segment, int] = {}
    inputs = {}
    for index, (segment, offset) in places.items():
        slot, gradient, position = (
            selection.slots[index],
            gradients[index],
            selection.positions[index],
        )
        number = segments.setdefault(segment, len(segments))
        if gradient.dtype == slot.dtype:
            indices[position], offsets[position] = number, offset
        else:
            real = slot.for_daemon(gradient)
            inputs[slot.name] = {
                "datatype": datatype_of(real.dtype),
                "shape": tuple(real.shape),
                "parameters": in_region(str(segment.region), offset, gradient.nbytes),
            }
    regions = [segment.region for segment in segments]
    parameter = encode_json({"regions": regions, "indices": indices, "offsets": offsets})
    return Table(encode_json(inputs), parameter, list(segments), copied)
