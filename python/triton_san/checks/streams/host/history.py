"""The accesses to one storage that may still be in flight."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import reduce

from triton_san.checks.streams.host.extents import Extents
from triton_san.device.order import Queue
from triton_san.report.finding import Frame, Site

# Past this many, a source's older half counts as being as old as its oldest. That can only hide a race.
_STAMPS_KEPT = 128


@dataclass(frozen=True)
class StreamAccess:
    queue: Queue | None  # None is the host
    source: Hashable  # the same for each time that one place in the program does this
    what: str  # such as "`scale`" or "torch's `add`"
    writes: bool
    site: Callable[[], Site]
    kernel: str = ""
    launched_at: Frame | None = None
    atomic: bool = False
    releases: bool = False
    in_backward: bool = False

    def conflicts_with(self, other: StreamAccess) -> bool:
        return (self.writes or other.writes) and not (self.atomic and other.atomic)


@dataclass
class _Trail:
    """What one source has touched on one queue, by rising stamp."""

    access: StreamAccess
    touches: list[tuple[int, Extents]] = field(default_factory=list)

    def add(self, stamp: int, extents: Extents) -> None:
        if self.touches and self.touches[-1][0] == stamp:
            extents = self.touches.pop()[1].union(extents)
        while self.touches and extents.holds(self.touches[-1][1]):
            self.touches.pop()
        self.touches.append((stamp, extents))
        if len(self.touches) > _STAMPS_KEPT:
            older = self.touches[: _STAMPS_KEPT // 2]
            self.touches[: len(older)] = [(older[0][0], reduce(Extents.union, (touched for _, touched in older)))]


@dataclass(frozen=True)
class Rival:
    access: StreamAccess
    stamp: int
    address: int

    def precedes(self, later: Queue | None) -> bool:
        assert self.access.queue
        return self.access.queue.precedes(self.stamp, later)


@dataclass
class History:
    home: Queue | None  # the allocator hands its memory out again on this queue; None if that is always safe
    size: int
    is_pinned: bool = False
    shared_with: set[Queue] = field(default_factory=set)  # by `record_stream`
    _trails: dict[tuple[Queue, Hashable], _Trail] = field(default_factory=dict)

    def add(self, access: StreamAccess, extents: Extents) -> None:
        assert access.queue
        trail = self._trails.setdefault((access.queue, access.source), _Trail(access))
        trail.access = access
        trail.add(access.queue.stamp(), extents)

    def unordered(self, later: Queue | None, extents: Extents | None = None) -> Iterator[Rival]:
        """The latest access of each source to any of the bytes that `later` has not waited for."""
        for key, trail in list(self._trails.items()):
            queue = key[0]
            if queue.precedes(trail.touches[-1][0], None):
                del self._trails[key]
            for stamp, touched in reversed(trail.touches):
                if queue.precedes(stamp, later):
                    break
                if (address := touched.first_shared(extents) if extents else touched.begin) is not None:
                    yield Rival(trail.access, stamp, address)
                    break
