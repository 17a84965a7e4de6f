"""Tiles over named axes of any extent, which broadcast by themselves, and what is known of their integers."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from triton_san.ir.core import UNSIGNED_ATTRIBUTE, Block, Builder, Op, Stack, Value
from triton_san.ir.types import FLOAT_FORMATS, I32, Type
from triton_san.ir.views import axis_bits

_ANY_POWER = 1 << 62
_serial_numbers = itertools.count()


@dataclass(frozen=True, order=True)
class TileAxis:
    """A tile has its axes in the order in which they were made. The lanes past `extent` are padding."""

    serial: int = field(default_factory=lambda: next(_serial_numbers), init=False)
    extent: int

    @property
    def size(self) -> int:
        return 1 << max(self.extent - 1, 0).bit_length()


Axes = tuple[TileAxis, ...]


@dataclass(frozen=True, eq=False)
class Tile:
    value: Value
    axes: Axes = ()
    unsigned: bool = False
    bounds: tuple[Any, Any] | None = None  # the least and the most in any lane but padding
    multiple: int = 1  # a power of two that divides every lane
    ramp: tuple[TileAxis, Tile] | None = None  # it is the position along the axis, plus a scalar

    @property
    def element(self) -> str:
        return self.value.type.element

    @property
    def is_float(self) -> bool:
        return self.value.type.is_float

    @property
    def number(self) -> Any:
        """None unless it is a constant."""
        return self.bounds[0] if self.bounds and self.bounds[0] == self.bounds[1] else None

    def lies_in(self, least: float, most: float = math.inf) -> bool:
        return self.bounds is not None and least <= self.bounds[0] and self.bounds[1] <= most


def shape_of(axes: Iterable[TileAxis]) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


def axes_of(tiles: Iterable[Tile], *more: TileAxis) -> Axes:
    return tuple(sorted({axis for tile in tiles for axis in tile.axes}.union(more)))


def range_of(element: str, unsigned: bool) -> tuple[int, int]:
    bits = Type(element).bits
    return (0, (1 << bits) - 1) if unsigned or bits == 1 else (-1 << bits - 1, (1 << bits - 1) - 1)


def _float_bits(element: str, number: float) -> int:
    format = FLOAT_FORMATS[element]
    infinity = format.encode(math.inf)
    if math.isnan(number):
        return infinity | 1 << format.mantissa_bits - 1
    is_in_range = abs(number) <= format.decode(infinity - 1) or format.encode(abs(number)) < infinity
    return format.encode(number if is_in_range else math.copysign(math.inf, number))


# For floats, signed integers and unsigned ones
_ARITHMETIC = {
    "add": ("addf", "addi", "addi"),
    "sub": ("subf", "subi", "subi"),
    "mul": ("mulf", "muli", "muli"),
    "div": ("divf", "divsi", "divui"),
    "rem": ("remf", "remsi", "remui"),
    "min": ("minnumf", "minsi", "minui"),
    "max": ("maxnumf", "maxsi", "maxui"),
    "shr": ("", "shrsi", "shrui"),
    **{name: ("", f"{name}i", f"{name}i") for name in ("and", "or", "xor", "shl")},
}
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}


def operation_for(name: str, tile: Tile) -> str:
    return "arith." + _ARITHMETIC[name][0 if tile.is_float else 2 if tile.unsigned else 1]


def _bounds_of(name: str, left: Tile, right: Tile) -> tuple[int, int] | None:
    if name == "and" and right.lies_in(0) and right.bounds:
        return 0, right.bounds[1]
    if not (left.bounds and right.bounds):
        return None
    if name == "rem" and left.lies_in(0) and right.lies_in(1):
        return 0, min(left.bounds[1], right.bounds[1] - 1)
    function = operator.floordiv if name == "div" and left.lies_in(0) and right.lies_in(1) else _MONOTONIC.get(name)
    corners = [function(a, b) for a in left.bounds for b in right.bounds] if function else []
    return (min(corners), max(corners)) if corners else None


class Tiles(Builder):
    """Builds operations on tiles. `conditions` all hold in the lanes that are running."""

    def __init__(self, ops: list[Op], stack: Stack) -> None:
        super().__init__(ops, stack)
        self.conditions: list[Tile] = []

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.ops = self.ops, block.ops
        try:
            yield
        finally:
            self.ops = outer

    @contextmanager
    def under(self, *conditions: Tile) -> Iterator[None]:
        outer, self.conditions = self.conditions, [*self.conditions, *conditions]
        try:
            yield
        finally:
            self.conditions = outer

    # Sources

    def number(self, element: str, number: float, unsigned: bool = False) -> Tile:
        type = Type(element)
        if type.is_float and type.bits < 16:
            return self.convert(self.number("f32", number), element)
        if type.is_float:
            bits = _float_bits(element, float(number))
            return Tile(self.constant(type, bits), bounds=(FLOAT_FORMATS[element].decode(bits),) * 2)
        least, _ = range_of(element, unsigned)
        number = (int(number) - least) % (1 << type.bits) + least
        signed = (number + (1 << type.bits - 1)) % (1 << type.bits) - (1 << type.bits - 1)
        value = self.constant(type, number if type.bits == 1 else signed)
        return Tile(value, (), unsigned or type.bits == 1, (number, number), number & -number or _ANY_POWER)

    def like(self, tile: Tile, number: Tile | float) -> Tile:
        return number if isinstance(number, Tile) else self.number(tile.element, number, tile.unsigned)

    def position(self, axis: TileAxis) -> Tile:
        zero = self.number("i32", 0)
        if axis.extent == 1:
            return zero
        value = self.value("tile.make_range", [], I32.with_shape((axis.size,)), start=0, end=axis.size)
        return Tile(value, (axis,), bounds=(0, axis.extent - 1), ramp=(axis, zero))

    # Shapes

    def arrange(self, value: Value, shape: tuple[int, ...], bits: Sequence[int]) -> Value:
        is_same = value.type.shape == shape and list(bits) == list(range(len(bits)))
        return value if is_same else self.view(value, shape, bits)

    def spread(self, tile: Tile, axes: Axes) -> Value:
        shape = shape_of(axes)
        bits = [bit for axis in reversed(tile.axes) for bit in axis_bits(shape, axes.index(axis))]
        return self.arrange(tile.value, shape, bits)

    def widened(self, tile: Tile, axes: Axes) -> Tile:
        axes = axes_of([tile], *axes)
        return tile if axes == tile.axes else Tile(self.spread(tile, axes), axes, tile.unsigned)

    def flat(self, tile: Tile, axes: Axes) -> Value:
        value = self.spread(tile, axes)
        return self.reshape(value, (value.type.lanes,)) if len(axes) != 1 else value

    def pick(self, source: Value, index: Tile) -> Value:
        """For each lane of `index`, the lane of `source` that has that number, modulo their count."""
        if source.type.lanes == 1:
            return self.view(source, shape_of(index.axes), ())
        lanes = self.flat(self.binary("and", index, source.type.lanes - 1), index.axes)
        row = self.reshape(source, (source.type.lanes,))
        picked = self.value("tile.gather", [row, lanes], source.type.with_shape(lanes.type.shape), axis=0)
        return self.reshape(picked, shape_of(index.axes))

    # Lane by lane

    def each(self, name: str, tiles: Sequence[Tile], element: str | None = None, /, **attributes: Any) -> Tile:
        """The result has the type of the last operand, unless `element` says otherwise."""
        axes = axes_of(tiles)
        operands = [self.spread(tile, axes) for tile in tiles]
        type = operands[-1].type.of(element) if element else operands[-1].type
        return Tile(self.value(name, operands, type, **attributes), axes, tiles[-1].unsigned or element == "i1")

    def binary(self, name: str, left: Tile, other: Tile | float) -> Tile:
        right = self.like(left, other)
        if left.is_float:
            return self.each(operation_for(name, left), [left, right])
        right = self.convert(right, left.element, left.unsigned)
        if right.number == {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(name, math.nan):
            return left
        if left.number == {"add": 0, "mul": 1}.get(name, math.nan):
            return right
        least, most = range_of(left.element, left.unsigned)
        bounds = _bounds_of(name, left, right)
        bounds = bounds if bounds and least <= bounds[0] and bounds[1] <= most else None
        if bounds and bounds[0] == bounds[1]:
            return self.like(left, bounds[0])
        attributes = {UNSIGNED_ATTRIBUTE: True} if left.unsigned else {}
        result = replace(self.each(operation_for(name, left), [left, right], **attributes), bounds=bounds)
        if name == "mul":
            return replace(result, multiple=min(left.multiple * right.multiple, _ANY_POWER))
        if name not in ("add", "sub"):
            return result
        moving, fixed = (right, left) if name == "add" and right.ramp else (left, right)
        ramp = (moving.ramp[0], self.binary(name, moving.ramp[1], fixed)) if moving.ramp and not fixed.axes else None
        return replace(result, multiple=min(left.multiple, right.multiple), ramp=ramp)

    def test(self, relation: str, left: Tile, other: Tile | float) -> Tile:
        """`relation` is one of eq, ne, lt, le, gt and ge."""
        right = self.like(left, other)
        if left.bounds and right.bounds and not left.is_float:
            answers = {getattr(operator, relation)(a, b) for a in left.bounds for b in right.bounds}
            if len(answers) == 1 and (relation not in ("eq", "ne") or None not in (left.number, right.number)):
                return self.number("i1", answers.pop())
        if left.is_float:
            relation = "une" if relation == "ne" else f"o{relation}"
        elif relation not in ("eq", "ne"):
            relation = "su"[left.unsigned] + relation
        axes = axes_of([left, right])
        return Tile(self.compare(relation, self.spread(left, axes), self.spread(right, axes)), axes, True)

    def negate(self, flag: Tile) -> Tile:
        return self.binary("xor", flag, 1) if flag.number is None else self.like(flag, 1 - flag.number)

    def all_of(self, flags: Iterable[Tile]) -> Tile:
        open_flags = [flag for flag in flags if flag.number != 1]
        return reduce(lambda a, b: self.each("arith.andi", [a, b]), open_flags) if open_flags else self.number("i1", 1)

    def choose(self, condition: Tile, yes: Tile, other: Tile | float) -> Tile:
        no = self.like(yes, other)
        if condition.number is not None:
            return yes if condition.number else no
        result = self.each("arith.select", [condition, yes, no])
        ends = [*yes.bounds, *no.bounds] if yes.bounds and no.bounds and not yes.is_float else None
        return replace(result, bounds=(min(ends), max(ends))) if ends else result

    def convert(self, tile: Tile, element: str, unsigned: bool = False) -> Tile:
        """As a cast in C does."""
        source, wanted, unsigned = tile.value.type, Type(element), unsigned or element == "i1"
        if source.element == element and (source.is_float or tile.unsigned == unsigned):
            return tile
        if element == "i1":
            return self.test("ne", tile, 0)
        if tile.number is not None and (wanted.bits >= 16 if wanted.is_float else not source.is_float):
            return self.number(element, tile.number, unsigned)
        if source.is_float and wanted.is_float:
            return self.each("arith.extf" if source.bits < wanted.bits else "arith.truncf", [tile], element)
        if wanted.is_float:
            name = "arith.uitofp" if tile.unsigned else "arith.sitofp"
            return replace(self.each(name, [tile], element), unsigned=False)
        if source.is_float:
            return replace(
                self.each("arith.fptoui" if unsigned else "arith.fptosi", [tile], element), unsigned=unsigned
            )
        name = "arith.trunci" if source.bits > wanted.bits else "arith.extui" if tile.unsigned else "arith.extsi"
        bounds = tile.bounds or range_of(source.element, tile.unsigned)
        least, most = range_of(element, unsigned)
        fits = least <= bounds[0] and bounds[1] <= most
        ramp = (tile.ramp[0], self.convert(tile.ramp[1], element, unsigned)) if tile.ramp else None
        value = self.cast(name, tile.value, element)
        return Tile(value, tile.axes, unsigned, bounds if fits else None, tile.multiple, ramp)

    def reinterpret(self, tile: Tile, element: str, unsigned: bool = False) -> Tile:
        return Tile(self.cast("arith.bitcast", tile.value, element), tile.axes, unsigned or element == "i1")

    def join_bits(self, parts: Sequence[Tile]) -> Tile:
        if len(parts) == 1:
            return parts[0]
        bits = parts[0].value.type.bits
        words = (
            self.convert(self.reinterpret(part, f"i{bits}", True), f"i{bits * len(parts)}", True) for part in parts
        )
        shifted = (self.binary("shl", word, bits * number) for number, word in enumerate(words))
        return reduce(lambda low, high: self.binary("or", low, high), shifted)

    def split_bits(self, tile: Tile, count: int) -> list[Tile]:
        if count == 1:
            return [tile]
        bits = tile.value.type.bits
        word = self.reinterpret(tile, f"i{bits}", True)
        shifted = (self.binary("shr", word, bits // count * number) for number in range(count))
        return [self.convert(part, f"i{bits // count}", True) for part in shifted]

    # Across lanes

    def unpadded(self, axes: Iterable[TileAxis]) -> list[Tile]:
        padded = [axis for axis in axes if axis.extent != axis.size]
        return [self.test("lt", replace(self.position(axis), bounds=None), axis.extent) for axis in padded]

    def active(self, axes: Axes = ()) -> Tile:
        """Which lanes run, of a tile over these axes and those of the conditions."""
        return self.all_of([*self.conditions, *self.unpadded(axes_of(self.conditions, *axes))])

    def identity(self, name: str, tile: Tile) -> Tile:
        least, most = (-math.inf, math.inf) if tile.is_float else range_of(tile.element, tile.unsigned)
        return self.like(tile, {"max": least, "min": most, "and": -1, "mul": 1}.get(name, 0))

    def _along(self, kind: str, name: str, tile: Tile, axis: TileAxis, axes: Axes, **attributes: Any) -> Tile:
        whole = self.widened(self.choose(self.all_of(self.unpadded([axis])), tile, self.identity(name, tile)), (axis,))
        type, number = whole.value.type.with_shape(shape_of(axes)), whole.axes.index(axis)
        value = self.fold(kind, operation_for(name, tile), whole.value, type, axis=number, **attributes)
        return Tile(value, axes, tile.unsigned)

    def reduce(self, name: str, tile: Tile, axes: Iterable[TileAxis]) -> Tile:
        for axis in axes:
            rest = tuple(other for other in tile.axes if other != axis)
            tile = self._along("tile.reduce", name, tile, axis, rest) if axis.extent > 1 else tile
        return tile

    def scan(self, name: str, tile: Tile, axis: TileAxis, reverse: bool) -> Tile:
        if axis.extent == 1:
            return tile
        return self._along("tile.scan", name, tile, axis, axes_of([tile], axis), reverse=reverse)

    def any(self, flags: Tile) -> Tile:
        return self.reduce("or", flags, flags.axes)
