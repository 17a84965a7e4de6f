"""Streams and events. All work is done before its call returns, so there is never anything to wait for."""

from __future__ import annotations

import itertools
import threading
import time
from typing import Any

import torch

from triton_san.host.cuda.residence import DEVICE

_handles = itertools.count()


class Event(torch.Event):
    device = DEVICE

    def __new__(cls, *args: Any, **kwargs: Any) -> Event:
        return super().__new__(cls, "cpu")

    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        self._time: float | None = None

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        if self._time is None or end_event._time is None:
            raise RuntimeError("Both events must be recorded before calculating elapsed time.")
        return (end_event._time - self._time) * 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream(torch.Stream):
    device, device_index = DEVICE, 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Stream:
        return super().__new__(cls, "cpu")

    def __init__(self, device: Any = None, priority: int = 0, **kwargs: Any) -> None:
        self.priority, self.cuda_stream = priority, next(_handles)
        self._contexts: list[StreamContext] = []

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __hash__(self) -> int:
        return self.cuda_stream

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
        return 0, -3

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Stream) -> None:
        pass

    def synchronize(self) -> None:
        pass


_default = Stream()
_chosen = threading.local()


def default_stream(device: Any = None) -> Stream:
    return _default


def current_stream(device: Any = None) -> Stream:
    return vars(_chosen).get("stream", _default)


def set_stream(stream: Stream | None) -> None:
    _chosen.stream = stream or current_stream()


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self.previous = current_stream()
        set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        set_stream(self.previous)
