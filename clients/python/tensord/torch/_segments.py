"""The memory of this process that the daemon has open.

PyTorch's allocator carves tensors out of a few large allocations, its segments. Each segment that
holds a gradient is registered once as a region.
"""

import contextlib
import itertools
import queue
import secrets
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from .._transport import Transport, path_of
from ..errors import TensordError
from ._cuda import Gpu

# The driver packs smaller allocations together, and a handle would show their neighbours.
GRANULE = 2 << 20
# A region keeps its memory from the card until it ends, even once the process has freed it or died.
IDLE_SECONDS = 10
WATCH_SECONDS = 0.1
WATCHER_PATIENCE_SECONDS = 10


@dataclass(eq=False)
class Segment:
    start: int
    size: int
    identity: int | None
    region: str | None  # None if the daemon cannot open it
    is_dropped: bool = False


class AddressMap:
    """Places alternate between a gap and a segment. It never changes, so it needs no lock."""

    def __init__(self, segments: Iterable[Segment] = ()) -> None:
        self.segments = sorted(segments, key=attrgetter("start"))
        self._bounds = [
            bound for each in self.segments for bound in (each.start, each.start + each.size)
        ]
        self.starts = [0, *self._bounds]  # of each place

    def places_of(self, addresses: Iterable[int]) -> list[int]:
        return list(map(bisect_right, itertools.repeat(self._bounds), addresses))

    def segment_in(self, place: int) -> Segment | None:
        return self.segments[place // 2] if place % 2 else None


class Segments:
    def __init__(self, transport: Transport, gpu: Gpu) -> None:
        self._transport = transport
        self._gpu = gpu
        self.known = AddressMap()
        # Short names, since each step's request lists them.
        self._names = map(f"torch-{secrets.token_urlsafe(6)}{{}}".format, itertools.count())
        self._lock = threading.RLock()  # held while regions begin or end
        self._stops: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe in a finalizer
        threading.Thread(
            target=_watch,
            args=[weakref.ref(self), self._stops, transport.apart()],
            name="tensord segments",
            daemon=True,
        ).start()

    def is_alive(self, segment: Segment) -> bool:
        return not segment.is_dropped and self._gpu.identity(segment.start) == segment.identity

    def at(self, address: int, checked: set[Segment]) -> Segment | None:
        """Registers it if it is new. `checked` are those that are known to be alive."""
        known = self.known
        segment = known.segment_in(*known.places_of([address]))
        if not (segment and (segment in checked or self.is_alive(segment))):
            with self._lock:
                # The daemon cannot open memory at an address where it still has other memory open.
                self.drop_freed(self._transport)
                segment = self._add(address)
        if segment:
            checked.add(segment)
        return segment

    def _add(self, address: int) -> Segment | None:
        allocation = self._gpu.allocation_at(address)
        if not allocation:
            return None
        start, size = allocation
        segment = Segment(start, size, self._gpu.identity(start), None)
        if segment.identity is not None and size % GRANULE == 0:
            segment.region = self._register(start, size)
        self.known = AddressMap([*self.known.segments, segment])
        return segment

    def _register(self, start: int, size: int) -> str | None:
        handle = self._gpu.handle(start)
        if not handle:
            return None
        name = next(self._names)
        region = {"raw_handle": {"b64": handle}, "byte_size": size, "ttl": IDLE_SECONDS}
        try:
            self._transport.json("POST", _region_path(name, "/register"), region)
        except TensordError as error:
            if error.status not in (400, 507):
                raise
            return None
        return name

    def drop(self, segments: Sequence[Segment], transport: Transport | None = None) -> None:
        with self._lock:
            for segment in segments:
                self.known = AddressMap(each for each in self.known.segments if each is not segment)
                segment.is_dropped = True
                if segment.region:
                    path = _region_path(segment.region, "/unregister")
                    (transport or self._transport).request("POST", path)

    def drop_freed(self, transport: Transport) -> None:
        self.drop([each for each in self.known.segments if not self.is_alive(each)], transport)

    def drop_all(self) -> None:
        self.drop(self.known.segments)

    def forget_ended(self) -> bool:
        """Returns whether any region had ended."""
        status = self._transport.json("GET", "/v2/cudasharedmemory/status")
        present = {None, *(region["name"] for region in status)}
        ended = [each for each in self.known.segments if each.region not in present]
        self.drop(ended)
        return bool(ended)

    def stop_watching(self) -> None:
        self._stops.put(None)


def _region_path(name: str, rest: str) -> str:
    return path_of("cudasharedmemory/region", name, rest)


def _watch(
    owner: "weakref.ref[Segments]", stops: "queue.SimpleQueue[None]", transport: Transport
) -> None:
    """PyTorch tells nobody when it frees a segment, as at `empty_cache()`, and no step may follow.

    The transport is the watcher's own, so that the optimizer's still learns of a restart.
    """
    transport.attempts, transport.timeout = 1, WATCHER_PATIENCE_SECONDS
    with contextlib.closing(transport):
        while segments := owner():
            with contextlib.suppress(TensordError):
                segments.drop_freed(transport)
            del segments
            with contextlib.suppress(queue.Empty):
                stops.get(timeout=WATCH_SECONDS)
                break
