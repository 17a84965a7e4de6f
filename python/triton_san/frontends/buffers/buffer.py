"""Reads and writes of a program's own buffer, at any indices.

An access whose indices run along whole aligned stretches is a view or a select. Any other is a gather or a scatter.
checks/buffers.py judges the indices, and the reads of what nothing wrote.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, replace

from triton_san.diagnosis.buffers import BufferFacts
from triton_san.frontends.buffers.tiles import Axes, Tile, TileAxis, Tiles, axes_of, operation_for, shape_of
from triton_san.frontends.buffers.variables import Variable
from triton_san.ir.types import Type
from triton_san.ir.views import ALWAYS_ONE, ALWAYS_ZERO, axis_bits, bit_count

Stretch = tuple[TileAxis | None, Tile]  # the axis that an index runs along, if any, and the scalar at which it starts


def check_indices(tiles: Tiles, facts: BufferFacts, indices: Sequence[Tile], writes: bool) -> list[Tile]:
    """Claims that each index is in range. Returns the conditions under which they are."""
    conditions = []
    for axis, (index, extent) in enumerate(zip(indices, facts.shape, strict=True)):
        if not index.lies_in(0, extent - 1):
            wide = tiles.convert(index, "i64")
            inside = tiles.test("lt", Tile(wide.value, wide.axes, unsigned=True), extent)
            outside = tiles.all_of([tiles.negate(inside), tiles.active(index.axes)])
            operands = [outside.value, tiles.spread(wide, outside.axes)]
            tiles.op("san.buffer_index", operands, facts={**asdict(facts), "axis": axis, "writes": writes})
            conditions.append(inside)
    return conditions


def unravel(tiles: Tiles, offset: Tile, shape: Sequence[int]) -> list[Tile]:
    indices = []
    for extent in reversed(shape[1:]):
        indices.append(tiles.binary("rem", offset, extent))
        offset = tiles.binary("div", offset, extent)
    return [offset, *reversed(indices)] if shape else []


class Buffer:
    """Its methods act on the lanes that run, whose indices must be in range."""

    def __init__(self, tiles: Tiles, element: str, extents: Sequence[int], is_zeroed: bool = False) -> None:
        self.tiles, self.element, self.extents = tiles, element, tuple(extents)
        self._dimensions = [TileAxis(extent) for extent in extents]
        self._axes = tuple(axis for axis in self._dimensions if axis.extent > 1)
        self._shape = shape_of(self._axes)
        self._data = self._create(Type(element, self._shape), False)
        self._written = self._create(Type("i1", self._shape), is_zeroed, only_rises=True)

    def _create(self, type: Type, is_set: bool, only_rises: bool = False) -> Variable:
        variable = Variable(type, only_rises)
        variable.set(self.tiles, self.tiles.constant(type, int(is_set)))
        return variable

    @property
    def lanes(self) -> int:
        return math.prod(self._shape)

    def lane_of(self, indices: Sequence[Tile]) -> Tile:
        lane = self.tiles.number("i32", 0)
        for dimension, index in self._pairs(indices):
            # Wrapping is harmless here, since only lanes whose indices are in range run.
            lane = self.tiles.binary("mul", self.tiles.convert(lane, "i32", True), dimension.size)
            lane = self.tiles.binary("add", lane, index)
        return self.tiles.convert(lane, "i32")

    def _pairs(self, indices: Sequence[Tile]) -> list[tuple[TileAxis, Tile]]:
        return [(axis, index) for axis, index in zip(self._dimensions, indices, strict=True) if axis.extent > 1]

    def _stretches(self, indices: Sequence[Tile]) -> list[Stretch] | None:
        stretches: list[Stretch] = []
        for dimension, index in self._pairs(indices):
            if not index.axes:
                stretches.append((None, index))
            elif index.ramp and index.ramp[0].size <= min(dimension.size, index.ramp[1].multiple):
                stretches.append(index.ramp)
            else:
                return None
        moving = [axis for axis, _ in stretches if axis]
        return stretches if len(set(moving)) == len(moving) else None

    def _take(self, held: Variable, indices: Sequence[Tile]) -> Tile:
        whole, stretches = held.get(self.tiles), self._stretches(indices)
        if stretches is None or any(start.number is None for _, start in stretches):
            lane = self.lane_of(indices)
            return Tile(self.tiles.pick(whole, lane), lane.axes)
        axes = tuple(sorted(axis for axis, _ in stretches if axis))
        bits: list[int] = []
        for dimension, (axis, start) in reversed(list(zip(self._axes, stretches, strict=True))):
            moving = axis_bits(shape_of(axes), axes.index(axis)) if axis else ()
            fixed = range(len(moving), bit_count(dimension.size))
            bits += [*moving, *(ALWAYS_ONE if start.number >> bit & 1 else ALWAYS_ZERO for bit in fixed)]
        return Tile(self.tiles.arrange(whole, shape_of(axes), bits), axes)

    def read(self, indices: Sequence[Tile], facts: BufferFacts, excused: Tile | None = None) -> Tile:
        """It needn't have been written in the lanes that are `excused`."""
        tiles = self.tiles
        value, written = (self._take(variable, indices) for variable in (self._data, self._written))
        written = tiles.each("arith.ori", [written, excused]) if excused else written
        axes = axes_of([value, written])
        operands = [tiles.spread(tile, axes) for tile in (value, written)]
        return Tile(tiles.value("san.buffer_read", operands, operands[0].type, source_facts=asdict(facts)), axes)

    def _lay(self, tile: Tile, stretches: list[Stretch]) -> Tile:
        """Repeats a tile over the buffer, so that each stretch like the one that is written holds it."""
        places = {axis: number for number, (axis, _) in enumerate(stretches)}
        bits = [
            bit for axis in reversed(tile.axes) for bit in axis_bits(self._shape, places[axis])[: bit_count(axis.size)]
        ]
        return Tile(self.tiles.arrange(tile.value, self._shape, bits), self._axes, bounds=tile.bounds)

    def _reached(self, stretches: list[Stretch], mask: Tile) -> Tile:
        tiles, conditions = self.tiles, [self._lay(mask, stretches)]
        for dimension, (axis, start) in zip(self._axes, stretches, strict=True):
            extent = axis.extent if axis else 1
            if start.number != 0 or extent < dimension.extent:
                position = replace(tiles.position(dimension), bounds=None, ramp=None)
                gone = tiles.binary("sub", tiles.convert(position, "i32", True), start)
                conditions.append(tiles.test("lt", gone, extent))
        return tiles.all_of(conditions)

    def _replace(self, where: Tile, value: Tile) -> None:
        tiles = self.tiles
        data, written = (Tile(variable.get(tiles), self._axes) for variable in (self._data, self._written))
        self._data.set(tiles, tiles.spread(tiles.choose(where, value, data), self._axes))
        self._written.set(tiles, tiles.each("arith.ori", [where, written]).value)

    def _scatter(self, name: str, lane: Tile, value: Tile, axes: Axes) -> tuple[Tile, Tile]:
        """What the lanes that run add up to at each element, and what each lane finds there before its own turn."""
        tiles = self.tiles
        target = tiles.choose(tiles.active(axes), lane, -1)
        types = [Type(value.element, shape) for shape in (self._shape, shape_of(axes))]
        named = {
            "lane": tiles.spread(target, axes),
            "addend": tiles.spread(value, axes),
            "start": tiles.spread(tiles.identity(name, value), self._axes),
        }
        op = tiles.op("san.scatter", [], types, combiner=operation_for(name, value))
        op.named = named
        return Tile(op.results[0], self._axes, value.unsigned), Tile(op.results[1], axes, value.unsigned)

    def _last_writers(self, lane: Tile, axes: Axes) -> Tile:
        """For each element, the number of the last lane that reaches it. Negative if none does."""
        numbers = self.tiles.position(TileAxis(math.prod(shape_of(axes))))
        return self._scatter("max", lane, Tile(self.tiles.reshape(numbers.value, shape_of(axes)), axes), axes)[0]

    def write(self, indices: Sequence[Tile], value: Tile) -> None:
        tiles, stretches = self.tiles, self._stretches(indices)
        moving = {axis for axis, _ in stretches or () if axis}
        if stretches is not None and moving.issuperset(value.axes):
            mask = tiles.all_of(tiles.conditions)
            mask = tiles.reduce("or", mask, [axis for axis in mask.axes if axis not in moving])
            return self._replace(self._reached(stretches, mask), self._lay(value, stretches))
        lane = self.lane_of(indices)
        axes = axes_of([lane, value, *tiles.conditions])
        writers = self._last_writers(lane, axes)
        chosen = Tile(tiles.pick(tiles.spread(value, axes), writers), self._axes) if value.axes else value
        self._replace(tiles.test("ge", writers, 0), chosen)

    def update(self, name: str, indices: Sequence[Tile], value: Tile, facts: BufferFacts) -> Tile:
        """Combines each lane of `value` into its element, one after another. Returns what each lane found."""
        tiles, lane = self.tiles, self.lane_of(indices)
        axes = axes_of([lane, value, *tiles.conditions])
        wide = tiles.convert(value, "f32") if value.value.type.is_narrow_float else value

        def combine(old: Tile, more: Tile) -> Tile:
            old = tiles.convert(replace(old, unsigned=value.unsigned), wide.element, value.unsigned)
            return tiles.convert(tiles.binary(name, old, more), value.element, value.unsigned)

        totals, earlier = self._scatter(name, lane, wide, axes)
        found = combine(self.read(indices, facts), earlier)
        whole = self.read([tiles.position(dimension) for dimension in self._dimensions], facts)
        self._replace(tiles.test("ge", self._last_writers(lane, axes), 0), combine(whole, totals))
        return found
