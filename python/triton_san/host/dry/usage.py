"""Counts the memory that a program's tensors would take on the device."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from triton_san import settings
from triton_san.device.residence import storage_is_on_device
from triton_san.report.dry_run import show_bytes

_BLOCK_BYTES = 512  # torch's CUDA allocator rounds up to this


def _is_counted(storage: Any) -> bool:
    return not settings.current().cuda or storage_is_on_device(storage)


class MemoryUsage:
    """In bytes, of the tensors made since the dry run began."""

    def __init__(self, limit: int | None, on_peak: Callable[[int], None]) -> None:
        self.limit, self._on_peak = limit, on_peak
        self._live = self._peak = self._recent_peak = 0
        self._unplaced: list[Any] = []
        self._lock = threading.RLock()

    @property
    def live(self) -> int:
        self.settle()
        return self._live

    @property
    def peak(self) -> int:
        self.settle()
        return self._peak

    @property
    def recent_peak(self) -> int:
        """Since the program last reset torch's statistics."""
        self.settle()
        return self._recent_peak

    def reset_recent_peak(self) -> None:
        self._recent_peak = self.live

    def add(self, storage: Any, sources: list[Any]) -> None:
        """A new storage is on the side of its sources. Without any, its side is known once torch's call returns."""
        if sources and not any(map(_is_counted, sources)):
            return
        if self.limit is not None and self._live + storage.nbytes() > self.limit:
            raise torch.OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {show_bytes(storage.nbytes())}, "
                f"with {show_bytes(self._live)} of the dry run's {show_bytes(self.limit)} in use"
            )
        if sources:
            self._count(storage)
        else:
            self._unplaced.append(storage)

    def settle(self) -> None:
        with self._lock:
            while self._unplaced:
                if _is_counted(storage := self._unplaced.pop()):
                    self._count(storage)

    def _count(self, storage: Any) -> None:
        size = storage.nbytes() + -storage.nbytes() % _BLOCK_BYTES
        weakref.finalize(storage, self._change, -size).atexit = False
        self._change(size)

    def _change(self, size: int) -> None:
        with self._lock:
            self._live += size
            self._recent_peak = max(self._recent_peak, self._live)
            if self._live > self._peak:
                self._peak = self._live
                self._on_peak(self._peak)
