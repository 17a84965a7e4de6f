"""One capture of a CUDA graph: the streams that take part, the steps so far, and what CUDA forbids meanwhile."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from triton_san.device.order import Mark, Queue
from triton_san.process.state import resettable

MODES = ("global", "thread_local", "relaxed")

Step = Callable[[Queue], None]  # does its part of a replay, on that queue

under_way: list[Capture] = resettable([])


@dataclass(eq=False)
class CapturedMark:
    """An event that was recorded in a capture. It is an edge of the graph, and means nothing outside it."""

    capture: Capture
    mark: Mark
    replayed: Mark | None = None

    def make(self, queue: Queue) -> None:
        self.replayed = queue.mark()

    def wait(self, queue: Queue) -> None:
        assert self.replayed
        queue.wait(self.replayed)


@dataclass(eq=False)
class Capture:
    origin: Queue
    pool: tuple[int, int]
    mode: str
    thread: int = field(default_factory=threading.get_ident)
    steps: list[tuple[Queue, Step]] = field(default_factory=list)
    lanes: dict[Queue, Queue] = field(default_factory=dict)  # each member's clock inside the graph
    generators: list[Any] = field(default_factory=list)  # those beside the default ones that it may draw from
    failure: str | None = None

    def begin(self) -> None:
        under_way.append(self)
        self._admit(self.origin)

    def _admit(self, queue: Queue) -> None:
        queue.capture, self.lanes[queue] = self, Queue(queue.device, queue.handle, queue.name)

    def refuse(self, message: str) -> NoReturn:
        self.failure = self.failure or message
        raise RuntimeError(f"CUDA error: {message}")

    def _require_no_failure(self) -> None:
        if self.failure:
            raise RuntimeError(f"CUDA error: operation failed due to a previous error during capture ({self.failure})")

    def add(self, queue: Queue, step: Step) -> None:
        self._require_no_failure()
        self.lanes[queue].stamp()
        self.steps.append((queue, step))

    def record(self, queue: Queue) -> CapturedMark:
        captured = CapturedMark(self, self.lanes[queue].mark())
        self.steps.append((queue, captured.make))
        return captured

    def wait(self, queue: Queue, captured: CapturedMark) -> None:
        if queue.capture is None:
            self._admit(queue)
        elif queue.capture is not self:
            self.refuse("operation would result in a merge of separate capture sequences")
        self.lanes[queue].wait(captured.mark)
        self.steps.append((queue, captured.wait))

    def end(self) -> None:
        under_way.remove(self)
        for queue in self.lanes:
            queue.capture = None
        self._require_no_failure()
        for lane in self.lanes.values():
            if not lane.precedes(lane.worked, self.lanes[self.origin]):
                self.refuse(f"capturing stream has unjoined work: nothing waits for {lane.name}")


def forbid_wait(what: str, queue: Queue | None = None) -> None:
    """Raises if the host may not wait now: for a queue, or else for something that no capture holds."""
    for capture in under_way:
        is_bound = capture.mode == "global" or (
            capture.mode == "thread_local" and capture.thread == threading.get_ident()
        )
        if is_bound or queue in capture.lanes:
            capture.refuse(f"operation not permitted when stream is capturing: {what} makes the host wait")
