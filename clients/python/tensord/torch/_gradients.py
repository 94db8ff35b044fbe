"""Tells the daemon where PyTorch's allocator has put each gradient: a region, and an offset."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, count
from operator import sub

from torch import Tensor

from .._arrays import datatype_of
from .._inference import in_region
from .._transport import Transport, encode_json
from . import _segments
from ._cuda import Gpu
from ._segments import Segment, Segments
from ._slots import Selection

ALIGNMENT = 256
KEPT_TABLES = 16


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@dataclass
class Table:
    """Where a step's gradients are, as parts of its request."""

    inputs: bytes
    parameter: bytes
    segments: list[Segment]
    copied: dict[int, Tensor]  # for a gradient that the daemon cannot reach, where to put it


class GradientRegions:
    def __init__(self, transport: Transport, gpu: Gpu) -> None:
        """OSError if the daemon cannot open this process's memory."""
        self._gpu = gpu
        self.segments = Segments(transport, gpu)
        self._selection: Selection | None = None  # the last step's, if its gradients were usual
        self._template = b""
        self._tables: dict[tuple[int, ...], Table] = {}  # by the gradients' addresses
        self._set_staging(_segments.GRANULE)

    def _set_staging(self, size: int) -> None:
        self._tables.clear()
        self._staging = self._gpu.allocate(size)
        self._staging_segment()

    def _staging_segment(self) -> Segment:
        segment = self.segments.at(self._staging.data_ptr(), set())
        if not (segment and segment.region):
            raise OSError("the daemon cannot open this process's memory")
        return segment

    def guess(self, selection: Selection, gradients: list[Tensor]) -> Table | None:
        """Quickly, from addresses alone. It is right if they are usual, and the table is valid."""
        if selection is not self._selection:
            return None
        try:
            addresses = tuple(map(Tensor.data_ptr, gradients))
        except RuntimeError:  # a sparse one has none
            return None
        table = self._tables.get(addresses)
        if not table and (table := self._table_in_known_regions(addresses)):
            self._keep(addresses, table)
        return table

    def is_valid(self, table: Table) -> bool:
        return all(map(self.segments.is_alive, table.segments))

    def _keep(self, addresses: tuple[int, ...], table: Table) -> None:
        if len(self._tables) >= KEPT_TABLES:
            self._tables.clear()
        self._tables[addresses] = table

    def _table_in_known_regions(self, addresses: tuple[int, ...]) -> Table | None:
        """Gradients may move at every step, so this takes no Python loop over them."""
        known = self.segments.known
        places = known.places_of(addresses)
        numbers = dict(zip(set(places), count()))
        segments = [each for each in map(known.segment_in, numbers) if each and each.region]
        if len(segments) < len(numbers):
            return None
        parameter = self._template % (
            encode_json([each.region for each in segments]),
            *map(numbers.__getitem__, places),
            *map(sub, addresses, map(known.starts.__getitem__, places)),
        )
        return Table(b"{}", parameter, segments, {})

    def place(self, selection: Selection, gradients: list[Tensor], are_usual: bool) -> Table:
        """`are_usual`: each is known to have its parameter's type."""
        if selection is not self._selection or not are_usual:
            self._selection = None
            self._tables.clear()
        if not are_usual:
            return self._tabulate(selection, gradients)
        if not self._selection:
            self._template, self._selection = _template_for(selection), selection
        table = self.guess(selection, gradients)
        if not (table and self.is_valid(table)):
            table = self._tabulate(selection, gradients)
            self._keep(tuple(map(Tensor.data_ptr, gradients)), table)
        return table

    def _tabulate(self, selection: Selection, gradients: list[Tensor]) -> Table:
        checked: set[Segment] = set()
        places: dict[int, tuple[Segment, int]] = {}
        unreachable = []
        for index, gradient in enumerate(gradients):
            address = gradient.data_ptr()
            is_here = gradient.nbytes and gradient.device == self._gpu.device
            segment = self.segments.at(address, checked) if is_here else None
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
            self.segments.drop([self._staging_segment()])
            self._set_staging(rounded_up(end, _segments.GRANULE))
        return self._staging_segment(), offsets


def _template_for(selection: Selection) -> bytes:
    """It takes the regions, each gradient's index among them, and then each one's offset."""
    indices, offsets = [b"-1"] * selection.table_length, [b"0"] * selection.table_length
    for position in selection.positions:
        indices[position] = offsets[position] = b"%d"
    return b'{"regions":%%b,"indices":[%b],"offsets":[%b]}' % (
        b",".join(indices),
        b",".join(offsets),
    )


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
