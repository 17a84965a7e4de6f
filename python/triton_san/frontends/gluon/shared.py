"""Reads and writes through a view of shared memory, and what the check of asynchronous operations is told of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import reduce

from triton_san.abi import Async
from triton_san.frontends.buffers.buffer import Buffer, check_indices
from triton_san.frontends.buffers.events import BUFFER_SHIFT, announce
from triton_san.frontends.buffers.memory import MemoryBuffer
from triton_san.frontends.buffers.tiles import Axes, Tile, TileAxis, Tiles, shape_of
from triton_san.frontends.gluon.views import Storage, View
from triton_san.ir.core import Value, constant_of
from triton_san.ir.types import Type
from triton_san.ir.views import bit_count


def scalar(tiles: Tiles, value: Value) -> Tile:
    known = constant_of(value)
    return Tile(value, unsigned=value.type.bits == 1) if known is None else tiles.number(value.type.element, known)


def axes_for(shape: Sequence[int]) -> Axes:
    return tuple(map(TileAxis, shape))


def allocate(tiles: Tiles, storage: Storage) -> None:
    sort = MemoryBuffer if storage.is_forked else Buffer
    storage.buffer = sort(tiles, storage.element, [storage.bytes // Type(storage.element).size])


@dataclass(frozen=True)
class Shared:
    """A view, at a point in the kernel."""

    tiles: Tiles
    view: View
    start: Tile  # in bytes

    @property
    def address(self) -> Tile:
        """A number that no other byte of shared memory has."""
        return self.tiles.binary("add", self.tiles.convert(self.start, "i64"), self.view.storage.number << BUFFER_SHIFT)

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
        storage, varying = self.view.storage, (sum(self.view.lane_strides) + 1) * self.view.type.size - 1
        facts = {**asdict(storage.facts), "event_name": event.name}
        announce(self.tiles, event, self.address, varying, *more, placement=storage.placement, **facts)

    def moved(self, indices: Sequence[Tile]) -> Tile:
        """The byte at which an element lies. The indices of the last axes may be left out."""
        return self.tiles.binary(
            "add", self.start, self.tiles.binary("mul", self._offset(indices), self.view.type.size)
        )

    def _parts(self, offset: Tile, multiple: int = 1) -> list[list[Tile]]:
        """The index in the storage of each part of some elements. Only a view of a wider type has several."""
        tiles, size = self.tiles, Type(self.view.storage.element).size
        count, first = self.view.type.size // size, tiles.binary("shr", self.start, size.bit_length() - 1)
        first = tiles.number("i32", self.start.number // size) if self.start.number is not None else first
        lane = tiles.binary("add", replace(first, multiple=multiple), tiles.binary("mul", offset, count))
        return [[tiles.binary("add", lane, part)] for part in range(count)]

    def _offset(self, indices: Sequence[Tile]) -> Tile:
        tiles, shape, terms = self.tiles, self.view.type.shape, []
        for axis, (index, strides) in enumerate(zip(indices, self.view.strides, strict=False)):
            first = strides[0] if strides else math.prod(shape[axis + 1 :])
            if all(stride == first << bit for bit, stride in enumerate(strides)):
                terms.append(tiles.binary("mul", index, first))
                continue
            for bit, stride in enumerate(strides):
                terms.append(tiles.binary("mul", tiles.binary("and", tiles.binary("shr", index, bit), 1), stride))
        return reduce(lambda left, right: tiles.binary("add", left, right), terms)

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
        """The bit of an element's place in memory that each bit of a lane gives, if the view has no gaps."""
        strides = self.view.lane_strides
        is_whole = sorted(strides) == [1 << bit for bit in range(len(strides))]
        return list(map(bit_count, strides)) if is_whole else None

    def load(self) -> Value:
        tiles, shape = self.tiles, self.view.type.shape
        if (order := self._order()) is None:
            axes = axes_for(shape)
            return self.gather(list(map(tiles.position, axes)), axes)
        row = TileAxis(math.prod(shape))
        flat = self._read(self._parts(tiles.position(row), row.size), (row,))
        return tiles.arrange(flat, shape, [order.index(bit) for bit in range(len(order))])

    def store(self, value: Value) -> None:
        tiles, shape = self.tiles, self.view.type.shape
        if (order := self._order()) is None:
            axes = axes_for(shape)
            return self.scatter(list(map(tiles.position, axes)), Tile(value, axes))
        row = TileAxis(math.prod(shape))
        axes = (row,) * (row.extent > 1)
        self._write(self._parts(tiles.position(row), row.size), Tile(tiles.arrange(value, shape_of(axes), order), axes))

    def gather(self, indices: Sequence[Tile], axes: Axes) -> Value:
        return self._read(self._parts(self._offset(indices)), axes)

    def scatter(self, indices: Sequence[Tile], value: Tile) -> None:
        self._write(self._parts(self._offset(indices)), value)

    def update(self, name: str, indices: Sequence[Tile], value: Tile) -> Tile:
        (index,) = self._parts(self._offset(indices))
        return self.view.storage.buffer.update(name, index, value, self.view.storage.facts)
