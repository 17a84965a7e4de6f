"""A buffer that several partitions use. It is real memory, since no one order of its writes is known beforehand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from triton_san.frontends.buffers.buffer import Buffer
from triton_san.frontends.buffers.tiles import Axes, Tile, axes_of, shape_of
from triton_san.frontends.buffers.variables import Variable
from triton_san.ir.core import Builder, Value
from triton_san.ir.types import I32, Type


@dataclass(frozen=True, eq=False, kw_only=True)
class _Memory(Variable):
    """A variable that is kept in memory. `get` and `set` copy the whole of it."""

    value: Value

    def get(self, builder: Builder) -> Value:
        return builder.value("san.peek", [self.value, builder.constant(I32, 0)], self.type)

    def set(self, builder: Builder, value: Value) -> None:
        builder.op("san.poke", [self.value, builder.constant(I32, 0), value])


class MemoryBuffer(Buffer):
    """It must be made before the first fork. An access costs its own size, and not the buffer's."""

    _data: _Memory
    _written: _Memory

    def _create(self, type: Type, is_set: bool, only_rises: bool = False) -> _Memory:
        memory = _Memory(type, value=self.tiles.value("san.memory", [], type.with_shape((max(type.lanes, 2),))))
        if is_set:
            memory.set(self.tiles, self.tiles.constant(type, 1))
        return memory

    def _starts(self, indices: Sequence[Tile], axes: Axes, others: Sequence[Tile] = ()) -> tuple[Tile, Axes]:
        """Where each run of an access over `axes` starts. Runs are single lanes, unless the last index is a ramp."""
        *outer, last = indices
        if last.ramp and axes[-1:] == last.axes and axes[-1] not in axes_of([*outer, *others]):
            axis, start = last.ramp
            if axis.extent == axis.size and (start.multiple >= axis.size or last.lies_in(0, self.extents[-1] - 1)):
                return self.lane_of([*outer, start]), axes[:-1]
        return self.lane_of(indices), axes

    def _take(self, held: Variable, indices: Sequence[Tile]) -> Tile:
        assert isinstance(held, _Memory)
        tiles, axes = self.tiles, axes_of(indices)
        starts, rows = self._starts(indices, axes) if indices else (tiles.number("i32", 0), axes)
        type = held.type.with_shape(shape_of(axes))
        return Tile(tiles.value("san.peek", [held.value, tiles.spread(starts, rows)], type), axes)

    def write(self, indices: Sequence[Tile], value: Tile) -> None:
        tiles = self.tiles
        axes = axes_of([*indices, value, *tiles.conditions])
        active = tiles.active(axes)
        starts, rows = self._starts(indices, axes, [active]) if indices else (tiles.number("i32", 0), axes)
        firsts = tiles.spread(tiles.choose(active, starts, -1), rows)
        for held, tile in ((self._data, value), (self._written, tiles.number("i1", 1))):
            tiles.op("san.poke", [held.value, firsts, tiles.spread(tile, axes)])
