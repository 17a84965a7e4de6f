"""Reads and writes through a view of shared memory, and what the check of asynchronous operations is told of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import reduce

from triton_san.abi import Async
from triton_san.frontends.buffers.buffer import Buffer, check_indices
from triton_san.frontends.buffers.tiles import Axes, Axis, Tile, Tiles, shape_of
from triton_san.frontends.gluon.views import Storage, View, dense_strides
from triton_san.ir import views
from triton_san.ir.core import Value, constant_of
from triton_san.ir.types import Type


def scalar(tiles: Tiles, value: Value) -> Tile:
    known = constant_of(value)
    return Tile(value, unsigned=value.type.bits == 1) if known is None else tiles.number(value.type.element, known)


def axes_for(shape: Sequence[int]) -> Axes:
    return tuple(map(Axis, shape))


def allocate(tiles: Tiles, storage: Storage) -> None:
    storage.buffer = Buffer(tiles, storage.element, [storage.bytes // Type(storage.element).size])


def announce(tiles: Tiles, event: Async, *operands: Tile | int, **facts: object) -> None:
    """See triton_san_async in the runtime. A lane of its own says whether the event happens."""
    words = [tiles.convert(tiles.like(tiles.number("i64", 0), one), "i64").value for one in operands]
    tiles.op("san.async", [tiles.all_of(tiles.conditions).value, *words], event=event, facts=facts)


@dataclass(frozen=True)
class Shared:
    """A view, at a point in the kernel."""

    tiles: Tiles
    view: View
    start: Tile  # in bytes

    @property
    def address(self) -> Tile:
        """A number that no other byte of shared memory has."""
        return self.tiles.binary("add", self.tiles.convert(self.start, "i64"), self.view.storage.number << 32)

    @contextmanager
    def in_range(self, writes: bool) -> Iterator[None]:
        """An index may be out of range until it is used. Only the first of an allocation's axes is judged."""
        tiles, facts = self.tiles, self.view.storage.facts
        slot = self.view.storage.bytes // facts.shape[0]
        before = tiles.choose(tiles.test("lt", self.start, 0), tiles.like(self.start, slot - 1), 0)
        index = tiles.binary("div", tiles.binary("sub", self.start, before), slot)
        indices = [index, *(tiles.like(index, 0) for _ in facts.shape[1:])]
        with tiles.under(*check_indices(tiles, facts, indices, writes)):
            yield

    def announce(self, event: Async, *more: Tile | int) -> None:
        """Extents and strides are powers of two, so the bytes of a view differ in some bits alone."""
        type, facts = self.view.type, asdict(self.view.storage.facts)
        spans = (
            ((1 << (n - 1).bit_length()) - 1) * step for n, step in zip(type.shape, self.view.strides, strict=True)
        )
        announce(
            self.tiles, event, self.address, (sum(spans) + 1) * type.size - 1, *more, **facts, event_name=event.name
        )

    def _parts(self, offset: Tile, multiple: int = 1) -> list[list[Tile]]:
        """The index in the storage of each part of some elements. Only a view of a wider type has several."""
        tiles, size = self.tiles, Type(self.view.storage.element).size
        count, first = self.view.type.size // size, tiles.binary("shr", self.start, size.bit_length() - 1)
        first = tiles.number("i32", self.start.number // size) if self.start.number is not None else first
        lane = tiles.binary("add", replace(first, multiple=multiple), tiles.binary("mul", offset, count))
        return [[tiles.binary("add", lane, part)] for part in range(count)]

    def _offset(self, indices: Sequence[Tile]) -> Tile:
        terms = (self.tiles.binary("mul", index, step) for index, step in zip(indices, self.view.strides, strict=True))
        return reduce(lambda left, right: self.tiles.binary("add", left, right), terms)

    def _read(self, parts: list[list[Tile]], axes: Axes) -> Value:
        tiles, storage = self.tiles, self.view.storage
        skipped = tiles.negate(tiles.all_of(tiles.conditions)) if tiles.conditions else None
        whole = tiles.join_bits([storage.buffer.read(part, storage.facts, skipped) for part in parts])
        return tiles.spread(tiles.reinterpret(whole, self.view.type.element), axes)

    def _write(self, parts: list[list[Tile]], value: Tile) -> None:
        storage = self.view.storage
        for part, bits in zip(parts, self.tiles.split_bits(value, len(parts)), strict=True):
            storage.buffer.write(part, self.tiles.reinterpret(bits, storage.element))

    def _order(self) -> list[int] | None:
        """Its axes from the outermost in memory, if it has no gaps."""
        shape, strides = self.view.type.shape, self.view.strides
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        dense = zip(order, dense_strides(tuple(shape[axis] for axis in order)), strict=True)
        return order if all(shape[axis] == 1 or strides[axis] == stride for axis, stride in dense) else None

    def load(self) -> Value:
        tiles, shape = self.tiles, self.view.type.shape
        if (order := self._order()) is None:
            axes = axes_for(shape)
            return self.gather(list(map(tiles.position, axes)), axes)
        row = Axis(math.prod(shape))
        flat = self._read(self._parts(tiles.position(row), row.size), (row,))
        return tiles.arrange(flat, shape, views.permute(shape, [order.index(axis) for axis in range(len(shape))]))

    def store(self, value: Value) -> None:
        tiles, shape = self.tiles, self.view.type.shape
        if (order := self._order()) is None:
            axes = axes_for(shape)
            return self.scatter(list(map(tiles.position, axes)), Tile(value, axes))
        row = Axis(math.prod(shape))
        axes = (row,) * (row.extent > 1)
        flat = tiles.arrange(value, shape_of(axes), views.permute([shape[axis] for axis in order], order))
        self._write(self._parts(tiles.position(row), row.size), Tile(flat, axes))

    def gather(self, indices: Sequence[Tile], axes: Axes) -> Value:
        return self._read(self._parts(self._offset(indices)), axes)

    def scatter(self, indices: Sequence[Tile], value: Tile) -> None:
        self._write(self._parts(self._offset(indices)), value)

    def update(self, name: str, indices: Sequence[Tile], value: Tile) -> Tile:
        (index,) = self._parts(self._offset(indices))
        return self.view.storage.buffer.update(name, index, value, self.view.storage.facts)
