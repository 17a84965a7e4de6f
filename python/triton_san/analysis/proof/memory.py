"""Whether addresses stay inside a tensor, and what a load from a table of integers may give."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy

from triton_san.analysis.proof.forms import Form, limits
from triton_san.analysis.proof.numbers import Flags, Numbers, negate, quotient, some
from triton_san.analysis.proof.values import Path

_MOST_ENTRIES_READ = 1 << 26  # for one load; past this, all boxes share one range


class Change(IntEnum):
    """What a launch may do to a tensor, and so what its present values say of those that the launch will load."""

    NONE = 0
    COUNTS = 1  # it adds ones, which is taken not to wrap
    ANY = 2


@dataclass(frozen=True)
class TensorBounds:
    data: int
    storage: range
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    element_size: int = 1
    change: Change = Change.ANY

    @cached_property
    def _layout(self) -> tuple[list[tuple[int, int]], int]:
        """The extent and the stride of each axis that leaves gaps, widest first, and the bytes in a gapless run."""
        run, axes = self.element_size * (0 not in self.shape), list[tuple[int, int]]()
        for stride, extent in sorted(zip(self.strides, self.shape, strict=True)) if run else ():
            stride *= self.element_size
            if extent == 1:
                continue
            if not axes and stride <= run:
                run += (extent - 1) * stride
            elif axes and stride == axes[0][0] * axes[0][1]:
                axes[0] = axes[0][0] * extent, axes[0][1]
            else:
                axes.insert(0, (extent, stride))
        return axes, run

    def may_leave_storage(self, address: Form, size: int, path: Path) -> Flags:
        return path.may_leave(address, float(self.storage.start), float(self.storage.stop - size))

    def may_leave_view(self, address: Form, size: int, path: Path) -> Flags:
        """Writes the offset as an index along each axis, and bounds each index."""
        (axes, run), rest, leaves = self._layout, address - float(self.data), False
        if run == len(self.storage):
            return False
        for extent, stride in axes:
            scales = {variable: quotient(scale, stride) for variable, scale in rest.terms.items()}
            index = Form(rest.constant // stride, {variable: one for variable, one in scales.items() if some(one != 0)})
            leaves, rest = leaves | path.may_leave(index, 0.0, extent - 1.0), rest - index.times(stride)
        return leaves | path.may_leave(rest, 0.0, float(run - size))

    def read(self, address: Form, size: int, path: Path) -> tuple[Numbers, Numbers]:
        """The least and the most of the signed integers in reach, and zero if a lane may be refused."""
        count = len(self.storage) // size
        if not count:
            return 0.0, 0.0
        memory = (ctypes.c_char * (count * size)).from_address(self.storage.start)
        table = numpy.frombuffer(memoryview(memory), f"i{size}")
        first, last = ((end - self.storage.start) // size for end in limits(address, path.facts))
        strays = (first < 0) | (last >= count)
        first, last, reached = numpy.broadcast_arrays(numpy.atleast_1d(first), last, path.reached)
        first = numpy.clip(first, 0, count - 1).astype(numpy.int64)
        last = numpy.where(reached, numpy.clip(last, first, count - 1), first).astype(numpy.int64)
        low, high = (extreme.astype(float) for extreme in _extremes(table, first, last))
        if some(strays := strays | negate(address.is_multiple_of(size))):
            low, high = numpy.where(strays, numpy.minimum(low, 0), low), numpy.where(strays, high.clip(0), high)
        return (low.item(), high.item()) if low.size == 1 else (low, high)


def _extremes(table: Numbers, first: Numbers, last: Numbers) -> tuple[Numbers, Numbers]:
    if (first == last).all():
        return table[first], table[first]
    keys, boxes = numpy.unique(first + 1j * last, return_inverse=True)  # in order, so that gaps are read once at most
    first, last = keys.real.astype(numpy.int64), keys.imag.astype(numpy.int64)
    if len(keys) == 1 or (last - first).sum() > _MOST_ENTRIES_READ:
        part = table[first[0] : last.max() + 1]
        return part.min(keepdims=True), part.max(keepdims=True)
    edges, part = numpy.stack([first, last], 1).ravel(), table[: last.max() + 1]
    low, high = (pick(pick.reduceat(part, edges)[::2], table[last]) for pick in (numpy.minimum, numpy.maximum))
    return low[boxes], high[boxes]


def may_leave_all(allocations: Sequence[range], address: Form, size: int, path: Path) -> Flags:
    """For a pointer of unknown origin, which is fine inside any one allocation."""
    if not allocations:
        return path.reached
    starts, stops = numpy.array(sorted((block.start, block.stop) for block in allocations), float).T
    index = (numpy.searchsorted(starts, limits(address, path.facts)[0], "right") - 1).clip(0)
    return path.may_leave(address, starts[index], stops[index] - size)
