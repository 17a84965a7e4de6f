"""Decides which tensors are hollow, and makes them."""

import mmap
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from triton_san.process.hollow import Contents, set_contents
from triton_san.report.dry_run import show_bytes

FLOATS_FROM = 4 << 20
_INTEGERS_FROM = {1: 16 << 20, 2: 128 << 20, 4: 512 << 20, 8: 512 << 20}  # by element size; bytes are rarely indices
# Thousands of middling tensors, such as the weights of experts, must not fill the machine either.
_MIDDLING_FROM = {True: 64 << 10, False: 16 << 20}  # by whether they hold floats
_MOST_MIDDLING_BYTES = 1 << 30
_MAP_NORESERVE = 0x4000


def holds_floats(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @property
    def bytes(self) -> int:
        last = sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else (last + 1) * self.dtype.itemsize


def _map_zeros(size: int) -> Any:
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    except (OSError, OverflowError) as error:
        raise torch.OutOfMemoryError(
            f"triton-san has no address space for a hollow tensor of {show_bytes(size)}: {error}"
        ) from None
    return torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()


class Allocator:
    def __init__(self, floats_from: int, integers_from: int | None) -> None:
        self._floats_from, self._integers_from = max(floats_from, 1), integers_from
        self._middling_bytes = dict.fromkeys(_MIDDLING_FROM, 0)

    def is_large(self, dtype: torch.dtype, size: int) -> bool:
        if holds_floats(dtype):
            return size >= self._floats_from
        return size >= (self._integers_from or _INTEGERS_FROM[dtype.itemsize])

    def would_be_hollow(self, dtype: torch.dtype, size: int) -> bool:
        kind = holds_floats(dtype)
        is_one_too_many = size >= _MIDDLING_FROM[kind] and self._middling_bytes[kind] + size > _MOST_MIDDLING_BYTES
        return is_one_too_many or self.is_large(dtype, size)

    def note_real(self, storage: Any, dtype: torch.dtype) -> None:
        kind, size = holds_floats(dtype), storage.nbytes()
        if size >= _MIDDLING_FROM[kind]:
            self._count(kind, size)
            weakref.finalize(storage, self._count, kind, -size).atexit = False

    def _count(self, kind: bool, size: int) -> None:
        self._middling_bytes[kind] += size

    def zeros(self, layout: Layout) -> torch.Tensor:
        """Hollow if it is large. Otherwise it has memory, and is marked as made from hollow data."""
        is_hollow = self.would_be_hollow(layout.dtype, layout.bytes)
        if is_hollow or layout.bytes >= FLOATS_FROM:
            storage = _map_zeros(layout.bytes)
        else:
            storage = torch.zeros(layout.bytes, dtype=torch.uint8).untyped_storage()
        set_contents(storage, Contents.NOTHING if is_hollow else Contents.DERIVED)
        return torch.empty(0, dtype=layout.dtype).set_(storage, 0, layout.shape, layout.strides)
