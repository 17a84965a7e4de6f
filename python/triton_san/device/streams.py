"""Streams and events. Work is done before its call returns, so a wait only moves the clocks of `order`."""

from __future__ import annotations

import itertools
import linecache
import re
import threading
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from triton_san.device import capture, order
from triton_san.device.capture import CapturedMark
from triton_san.device.order import Mark, Queue
from triton_san.device.residence import index_of
from triton_san.process.callers import user_frame
from triton_san.process.events import Announcement
from triton_san.process.selection import DEFAULT_STREAM, selection
from triton_san.process.state import resettable
from triton_san.report.text import place

_POOL_SIZE = 32  # torch hands out this many streams of each priority in turn, which also keeps the clocks short
_LOWEST_PRIORITY, _HIGHEST_PRIORITY = 0, -3
_SWITCHES_KEPT = 1 << 16
_SYNC_DEBUG_MODES = ("default", "warn", "error")
_CYCLES_A_SECOND = 2e9
_SURELY_DONE_AFTER = 0.25  # seconds, by when a program may take a GPU to have reached an event
_ONLY_IN_ITS_GRAPH = "CUDA error: invalid argument: the event was recorded in a capture, and means nothing outside it"
_ASSIGNMENT = re.compile(r"\s*([\w.]+)\s*=\s*[\w.]*Stream\(")

stream_made: Announcement[[Stream]] = Announcement()  # by the program
device_awaited: Announcement[[]] = Announcement()  # the host has waited for all of a device's work
cache_emptied: Announcement[[]] = Announcement()
progress_wanted: Announcement[[]] = Announcement()  # the program may soon ask whether its work is done

_turns: dict[tuple[int, int], Iterator[int]] = resettable(defaultdict(lambda: itertools.cycle(range(_POOL_SIZE))))
_queues: dict[tuple[int, int], Queue] = resettable({})  # by device and handle


class _Switches(threading.local):
    """This thread's choices of streams, each with the number of the first autograd node that was made under it."""

    def __init__(self) -> None:
        self.log: deque[tuple[int, Mapping[int, int]]] = deque(maxlen=_SWITCHES_KEPT)


class _SyncDebug:
    level = 0  # an index into the modes


switches, sync_debug = resettable(_Switches()), resettable(_SyncDebug())


def device_index(device: Any) -> int:
    """The index that an optional `device` argument means."""
    if device is None:
        return selection.device
    if isinstance(device, torch.cuda.device):  # as in `device(device_of(x))`
        return device.idx
    if (index := index_of(device)) is None:
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return index


def exchange_device(device: Any) -> int:
    """Returns the device that was current. A negative index selects nothing."""
    if type(device) is int and device < 0:
        return -1
    previous, selection.device = selection.device, device_index(device)
    return previous


def queue_of(device: int, handle: int | None = None) -> Queue:
    """The queue of a stream, by default of the device's current one."""
    handle = selection.stream(device) if handle is None else handle
    if (device, handle) not in _queues:
        name = f"stream {handle}" if handle else "the default stream"
        variable = None if handle else f"torch.cuda.default_stream({device or ''})"
        _queues.setdefault(
            (device, handle), Queue(device, handle, name + f" of cuda:{device}" * bool(device), variable)
        )
    return _queues[device, handle]


def all_queues() -> list[Queue]:
    return list(_queues.values())


def wait_on_host(queue: Queue, what: str) -> None:
    capture.forbid_wait(what, queue)
    if sync_debug.level == _SYNC_DEBUG_MODES.index("error"):
        raise RuntimeError("called a synchronizing CUDA operation")
    if sync_debug.level:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=2)
    order.wait_on_host([queue.mark()])


def synchronize(device: Any = None) -> None:
    index = device_index(device)
    queues = [queue for queue in all_queues() if queue.device == index]
    for queue in queues:
        capture.forbid_wait("torch.cuda.synchronize()", queue)
    order.wait_on_host([queue.mark() for queue in queues])
    device_awaited.emit()


def empty_cache() -> None:
    """It waits only if it has memory to give back, so a program can't count on it."""
    cache_emptied.emit()


def sleep(cycles: int) -> None:
    progress_wanted.emit()
    queue = queue_of(selection.device)
    queue.stamp()
    queue.asleep_until = max(queue.asleep_until, time.perf_counter()) + cycles / _CYCLES_A_SECOND


def set_sync_debug_mode(debug_mode: int | str) -> None:
    if debug_mode not in (*_SYNC_DEBUG_MODES, *range(len(_SYNC_DEBUG_MODES))):
        raise RuntimeError("invalid value of debug_mode, expected one of `default`, `warn`, `error`")
    sync_debug.level = _SYNC_DEBUG_MODES.index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    progress_wanted.emit()


def _mark(queue: Queue) -> Mark | CapturedMark:
    return queue.capture.record(queue) if queue.capture else queue.mark(user_frame())


def _wait(queue: Queue, mark: Mark | CapturedMark | None) -> None:
    if isinstance(mark, Mark):
        if queue.capture:
            queue.capture.refuse("dependency created on uncaptured work in another stream")
        queue.wait(mark)
    elif mark and mark.capture in capture.under_way:
        if queue is queue_of(queue.device, DEFAULT_STREAM):
            mark.capture.refuse("operation would make the legacy stream depend on a capturing blocking stream")
        mark.capture.wait(queue, mark)
    elif mark:
        raise RuntimeError(_ONLY_IN_ITS_GRAPH)


def wait_for(waiter: Queue, awaited: Queue) -> None:
    if waiter is not awaited:
        _wait(waiter, _mark(awaited))


def _queue_for(stream: Any) -> Queue:
    return stream.queue if isinstance(stream, Stream) else queue_of(selection.device)


class Event(torch.Event):
    def __new__(cls, *args: Any, **kwargs: Any) -> Event:
        return super().__new__(cls, "cpu")

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> None:
        self._is_external = external  # a graph records and awaits it anew in each replay
        self._times = enable_timing
        self._time: float | None = None
        self._work = 0  # the stamp of the latest work before it on its stream
        self._was_asked = False
        self._mark: Mark | CapturedMark | None = None
        self._device = selection.device

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self._device)

    @property
    def cuda_event(self) -> int:
        """Like a real event, it has no handle until it is recorded."""
        return id(self) if self._mark else 0

    def _is_pending(self) -> bool:
        return isinstance(self._mark, Mark) and self._mark.queue.is_behind(self._work)

    def _is_running(self) -> bool:
        """Whether a GPU could not have reached the event yet, as far as a program can know."""
        if not (isinstance(self._mark, Mark) and self._time and self._is_pending()):
            return False
        return time.perf_counter() < max(self._time, self._mark.queue.asleep_until) + _SURELY_DONE_AFTER

    def _record(self, queue: Queue) -> None:
        self._time, self._mark, self._device = time.perf_counter(), _mark(queue), queue.device
        self._work, self._was_asked = queue.worked, False

    def _hold_up(self, queue: Queue) -> None:
        _wait(queue, self._mark)

    def _issue(self, step: capture.Step, queue: Queue) -> None:
        if self._is_external and queue.capture:
            queue.capture.add(queue, step)
        else:
            step(queue)

    def record(self, stream: Any = None) -> None:
        if self._times:
            progress_wanted.emit()
        self._issue(self._record, _queue_for(stream))

    def wait(self, stream: Any = None) -> None:
        self._issue(self._hold_up, _queue_for(stream))

    def synchronize(self) -> None:
        if isinstance(self._mark, Mark):
            capture.forbid_wait("an event's synchronize() or query()")
            order.wait_on_host([self._mark])
        elif self._mark and self._mark.capture in capture.under_way:
            self._mark.capture.refuse("operation not permitted on an event last recorded in a capturing stream")
        elif self._mark:
            raise RuntimeError(_ONLY_IN_ITS_GRAPH)

    def query(self) -> bool:
        """After work that the host has not waited for, the first answer is no. A yes counts as a wait."""
        if self._is_pending() and not self._was_asked and not capture.under_way:
            self._was_asked = True
            return False
        self.synchronize()
        return True

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._times and end_event._times):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._time is None or end_event._time is None:
            raise RuntimeError("Both events must be recorded before calculating elapsed time.")
        if self._is_running() or end_event._is_running():
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        self.synchronize()
        end_event.synchronize()
        return (end_event._time - self._time) * 1000


class Stream(torch.Stream):
    def __new__(cls, *args: Any, **kwargs: Any) -> Stream:
        return super().__new__(cls, "cpu")

    def __init__(self, device: Any = None, priority: int = 0, **identity: int) -> None:
        """With a `stream_id` and a `device_index`, it is a stream that exists already."""
        index = device_index(identity.get("device_index", device))
        level = -min(max(priority, _HIGHEST_PRIORITY), _LOWEST_PRIORITY)
        is_new = "stream_id" not in identity
        self.cuda_stream = 1 + level * _POOL_SIZE + next(_turns[index, level]) if is_new else identity["stream_id"]
        self.priority = max(-(max(self.cuda_stream - 1, 0) // _POOL_SIZE), _HIGHEST_PRIORITY)
        self.queue = queue_of(index, self.cuda_stream)
        self._contexts: list[StreamContext] = []
        if is_new:
            self._take_name()
            stream_made.emit(self)

    def _take_name(self) -> None:
        if frame := user_frame():
            assigned = _ASSIGNMENT.match(linecache.getline(frame.file, frame.line))
            self.queue.variable = assigned[1] if assigned else None
            made = f"stream {self.cuda_stream} (made at {place(frame)})"
            self.queue.name = f"the stream `{assigned[1]}`" if assigned else made

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.queue.device)

    @property
    def device_index(self) -> int:
        return self.queue.device

    @property
    def stream_id(self) -> int:
        return self.cuda_stream

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.queue is other.queue

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.queue)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"

    def __enter__(self) -> Stream:
        self._contexts.append(StreamContext(self))
        self._contexts[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._contexts.pop().__exit__()

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return _LOWEST_PRIORITY, _HIGHEST_PRIORITY

    def is_capturing(self) -> bool:
        return self.queue.capture is not None

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        wait_for(self.queue, stream.queue)

    def synchronize(self) -> None:
        wait_on_host(self.queue, "a stream's synchronize()")

    def query(self) -> bool:
        """As an event's."""
        queue = self.queue
        capture.forbid_wait("a stream's query()", queue)
        queue.was_asked = queue.is_behind(queue.worked) and not queue.was_asked
        if not queue.was_asked:
            order.wait_on_host([queue.mark()])
        return not queue.was_asked


def default_stream(device: Any = None) -> Stream:
    return Stream(device, stream_id=DEFAULT_STREAM)


def current_stream(device: Any = None) -> Stream:
    return Stream(device, stream_id=selection.stream(device_index(device)))


def choose_streams(handles: Mapping[int, int]) -> None:
    if handles != selection.streams:
        number, log = torch._C._autograd._get_sequence_nr(), switches.log
        if not log:
            log.append((0, selection.streams))
        if log[-1][0] == number:
            log.pop()
        log.append((number, handles))
        selection.streams = handles


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        selection.device = stream.device_index
        chosen = {**selection.streams, stream.device_index: stream.cuda_stream}
        choose_streams({device: handle for device, handle in chosen.items() if handle != DEFAULT_STREAM})


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self._previous = selection.device, selection.streams
        set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            selection.device = self._previous[0]
            choose_streams(self._previous[1])
