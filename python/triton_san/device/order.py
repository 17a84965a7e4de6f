"""Happens-before between streams and the host, as vector clocks.

Work is stamped with its queue's `tick`, which moves on whenever an event is recorded there. What the host has waited
for comes before all work that is issued later, on any queue, so it is kept once and not copied into the clocks.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from triton_san.report.finding import Frame

if TYPE_CHECKING:
    from triton_san.device.capture import Capture


@dataclass(frozen=True)
class Mark:
    """All the work that comes before a point of one queue."""

    queue: Queue
    ticks: Mapping[Queue, int]
    made_at: Frame | None


@dataclass(eq=False)
class Queue:
    """What the device knows of a stream."""

    device: int
    handle: int
    name: str
    variable: str | None = None  # an expression that gives its stream in the program
    capture: Capture | None = None
    tick: int = 1
    worked: int = 0  # the stamp of its latest work
    finished: int = 0  # the host knows that the work with stamps up to this is done
    out_of_sight: int = 0  # the host may have waited for the work up to this while nothing watched
    was_asked: bool = False  # `query` has just said that it is busy
    asleep_until: float = 0  # by the host's clock
    known: dict[Queue, int] = field(default_factory=dict)  # the same, for work that is issued here from now on
    awaited: dict[Queue, Frame | None] = field(default_factory=dict)  # where the latest mark of each was made

    def stamp(self) -> int:
        self.worked = self.tick
        return self.tick

    def is_behind(self, stamp: int) -> bool:
        """Whether the host has surely not waited for the work with this stamp."""
        return stamp > max(self.finished, self.out_of_sight)

    def mark(self, made_at: Frame | None = None) -> Mark:
        self.tick += 1
        return Mark(self, {**self.known, self: self.tick - 1}, made_at)

    def wait(self, mark: Mark) -> None:
        if mark.ticks[mark.queue] > self.known.get(mark.queue, 0):
            self.awaited[mark.queue] = mark.made_at
        for queue, tick in mark.ticks.items():
            self.known[queue] = max(tick, self.known.get(queue, 0))

    def precedes(self, stamp: int, later: Queue | None) -> bool:
        """Whether the work with this stamp is done before what `later`, or else the host, does next."""
        return stamp <= self.finished or (later is not None and (later is self or stamp <= later.known.get(self, 0)))


def wait_on_host(marks: Iterable[Mark]) -> None:
    for mark in marks:
        for queue, tick in mark.ticks.items():
            queue.finished = max(tick, queue.finished)
