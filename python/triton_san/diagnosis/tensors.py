"""Speaks of addresses in a tensor's own terms."""

from __future__ import annotations

import math
from dataclasses import dataclass

from triton_san.hooks.lifetimes import Lifetime
from triton_san.ir.types import FLOAT_FORMATS
from triton_san.report.finding import Frame


@dataclass(frozen=True)
class TensorFacts:
    name: str
    dtype: str = ""
    shape: tuple[int, ...] | None = None  # None if the argument is only a pointer
    strides: tuple[int, ...] = ()
    size: int = 1
    data: int = 0
    storage: range = range(0)
    allocated_at: Frame | None = None
    freed: Lifetime | None = None  # of the storage that a CUDA graph held in its place
    stand_in: str = ""  # "meta" or "fake", for a tensor that has a shape and no memory

    def describe(self) -> str:
        text = f"{self.name} is {self.dtype}{list(self.shape or ())}, strides {self.strides}"
        held, offset = len(self.storage) // self.size, (self.data - self.storage.start) // self.size
        return text + f", at element {offset} of a storage of {held}" * (
            held != math.prod(self.shape or ()) and not self.stand_in
        )

    def offset_of(self, address: int) -> int:
        return (address - self.data) // self.size

    def coordinates(self, address: int) -> list[int] | None:
        """Only the outermost index may be out of range. None if the address lies in a gap between elements."""
        shape, offset = self.shape or (), self.offset_of(address)
        axes = sorted(
            (axis for axis, stride in enumerate(self.strides) if stride),
            key=lambda axis: (-self.strides[axis], shape[axis] == 1),
        )
        index = [0] * len(shape)
        for axis in axes:
            index[axis], offset = divmod(offset, self.strides[axis])
        return None if offset or any(index[axis] >= max(shape[axis], 1) for axis in axes[1:]) else index

    def element_at(self, address: int) -> str:
        if self.shape is None:
            return f"address {address % 2**64:#x}"
        index = self.coordinates(address)
        return f"{self.name}{index}" if index else f"{self.name} + {self.offset_of(address)}"

    def elements(self, lowest: int, highest: int) -> str:
        ends = list(dict.fromkeys([lowest, highest]))
        indices = [self.coordinates(address) for address in ends]
        if not all(indices):
            return f"offset{'s' * (len(ends) > 1)} {'..'.join(str(self.offset_of(address)) for address in ends)}"
        named = (str(index if len(index) > 1 else index[0]) for index in indices if index)
        return f"element{'s' * (len(ends) > 1)} {'..'.join(named)}"


def show_value(bits: int, element: str, is_unsigned: bool = False) -> str:
    if element in FLOAT_FORMATS:
        return f"{FLOAT_FORMATS[element].decode(bits % 2**64):.9g}"
    width = int(element[1:]) if element.startswith("i") else 64
    half = 0 if is_unsigned or width == 1 else 1 << width - 1
    return str((bits + half) % (1 << width) - half)
