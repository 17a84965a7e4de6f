"""Decides which tensors are hollow, and makes them."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch

from triton_san.hooks.hollow import set_contents
from triton_san.hooks.storages import Contents
from triton_san.host.dry.mappings import map_zeros

FLOATS_FROM = 8 << 20
_COSTLY_FROM = 1 << 20  # of floats that were made from hollow data
_INTEGERS_FROM = {1: 16 << 20, 2: 128 << 20, 4: 512 << 20, 8: 512 << 20}  # by element size; bytes are rarely indices
# Thousands of middling tensors, such as the weights of experts, must not fill the machine either.
_MIDDLING_FROM = {True: 64 << 10, False: 16 << 20}  # by whether they hold floats
_MOST_MIDDLING_BYTES = {True: 512 << 20, False: 1 << 30}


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


class Allocator:
    def __init__(self, floats_from: int, integers_from: int | None) -> None:
        self._floats_from, self._integers_from = max(floats_from, 1), integers_from
        self._middling_bytes = dict.fromkeys(_MIDDLING_FROM, 0)

    def is_large(self, dtype: torch.dtype, size: int) -> bool:
        if holds_floats(dtype):
            return size >= self._floats_from
        return size >= (self._integers_from or _INTEGERS_FROM[dtype.itemsize])

    def is_costly(self, dtype: torch.dtype, size: int) -> bool:
        """Whether it is too large to compute with, where the result would be untrue anyway."""
        return self.is_large(dtype, size) or (holds_floats(dtype) and size >= _COSTLY_FROM)

    def would_be_hollow(self, dtype: torch.dtype, size: int) -> bool:
        kind = holds_floats(dtype)
        is_one_too_many = (
            size >= _MIDDLING_FROM[kind] and self._middling_bytes[kind] + size > _MOST_MIDDLING_BYTES[kind]
        )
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
        if is_hollow or layout.bytes >= _COSTLY_FROM:
            storage = map_zeros(layout.bytes)
        else:
            storage = torch.zeros(layout.bytes, dtype=torch.uint8).untyped_storage()
        set_contents(storage, Contents.NOTHING if is_hollow else Contents.DERIVED)
        return torch.empty(0, dtype=layout.dtype).set_(storage, 0, layout.shape, layout.strides)
