"""Computes a vector's worth of lanes of any tile, inside one flat loop.

Elementwise results are not kept anywhere. Reading one computes it from its operands on the spot, so a
chain of operations fuses into the loop that needs its result.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from triton_san.ir.core import Op, UnsupportedError, Value
from triton_san.ir.types import Type
from triton_san.ir.views import ALWAYS_ONE, ALWAYS_ZERO, View, bit_count, compose
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.registry import ELEMENTWISE
from triton_san.lowering.emit.state import FunctionState


class Lanes:
    """The lanes index..index+width-1 of a loop. `index` is a multiple of `width`, and None means 0."""

    def __init__(self, function: FunctionState, width: int = 1, index: ir.Value | None = None) -> None:
        self.function = function
        self.builder = function.builder
        self.width = width
        self.index = index
        self.known: dict[tuple[Value, View], ir.Value] = {}
        self._starts: dict[View, ir.Value | int] = {}

    def type(self, type: Type) -> ir.Type:
        return llvm.vector_of(llvm.register_type(type), self.width)

    def read(self, value: Value, view: View) -> ir.Value:
        held = self.function.values.get(value)
        view = view if isinstance(held, StoredTile) or (held is None and value.type.shape) else ()
        if (value, view) not in self.known:
            self.known[value, view] = self._compute(value, view, held)
        return self.known[value, view]

    def read_uniform(self, value: Value) -> ir.Value:
        return self.read(value, (ALWAYS_ZERO,) * bit_count(value.type.lanes))

    def _compute(self, value: Value, view: View, held: StoredTile | ir.Value | None) -> ir.Value:
        if isinstance(held, StoredTile):
            return self.load(held, value.type, view)
        if held is not None:
            return self.builder.splat(held, self.width)
        op = value.op
        assert op, "a block's arguments are defined on entry"
        if op.name == "san.view":
            return self.read(op.operands[0], compose(op.attributes["bits"], view))
        if op.name == "tile.make_range":
            return self.lane_numbers(view, op.attributes["start"])
        return self.apply(op, [self.read(operand, view) for operand in op.operands])

    def apply(self, op: Op, operands: Sequence[ir.Value]) -> ir.Value:
        if op.name not in ELEMENTWISE:
            raise UnsupportedError(f"the operation {op.name}", op.stack)
        return ELEMENTWISE[op.name](self, op, *operands)

    def lane_numbers(self, view: View, first: int) -> ir.Value:
        start, offsets = self.start(view), self._offsets(view)
        if isinstance(start, int):
            first, start = first + start, None
        steps = (
            llvm.numbers(llvm.I32, [first + offset for offset in offsets])
            if self.width > 1
            else llvm.constant(llvm.I32, first)
        )
        if start is None:
            return steps
        return self.builder.add(self.builder.splat(self.builder.trunc(start, llvm.I32), self.width), steps)

    def _offsets(self, view: View) -> list[int]:
        """How far from the first lane's element each lane's is."""
        bits = [(bit, source) for source, bit in enumerate(view) if 0 <= bit < bit_count(self.width)]
        return [sum((lane >> bit & 1) << source for bit, source in bits) for lane in range(self.width)]

    def start(self, view: View) -> ir.Value | int:
        """The number of the source's element that the first lane sees."""
        if view not in self._starts:
            masks: dict[int, int] = {}  # the bits of the index that move by each distance
            for source, bit in enumerate(view):
                if bit >= bit_count(self.width) and self.index is not None:
                    masks[source - bit] = masks.get(source - bit, 0) | 1 << bit
            start: ir.Value | int = sum(1 << source for source, bit in enumerate(view) if bit == ALWAYS_ONE)
            for shift, mask in masks.items():
                whole = (mask | self.width - 1) + 1 == self.function.loop_counts.get(self.index)
                part = self.index if whole else self.builder.and_(self.index, llvm.i64(mask))
                if shift:
                    part = (self.builder.shl if shift > 0 else self.builder.lshr)(part, llvm.i64(abs(shift)))
                start = (
                    part
                    if isinstance(start, int) and not start
                    else self.builder.or_(part, llvm.i64(start) if isinstance(start, int) else start)
                )
            self._starts[view] = start
        return self._starts[view]

    def load(self, buffer: StoredTile, type: Type, view: View) -> ir.Value:
        builder, element = self.builder, llvm.memory_type(type)
        first, offsets = builder.offset(buffer.pointer, element, self.start(view)), self._offsets(view)
        span = max(offsets) + 1
        if span <= 2 * self.width:
            loaded = builder.shuffle(builder.read(first, llvm.vector_of(element, span)), offsets)
        else:
            distinct = sorted(set(offsets))
            loaded = llvm.Literal(ir.VectorType(element, len(distinct)), "poison")
            for lane, offset in enumerate(distinct):
                loaded = builder.insert_element(
                    loaded, builder.read(builder.offset(first, element, offset), element), llvm.i64(lane)
                )
            loaded = builder.shuffle(loaded, [distinct.index(offset) for offset in offsets])
        return builder.icmp_unsigned("!=", loaded, llvm.constant(loaded.type, 0)) if type.bits == 1 else loaded

    def store(self, buffer: StoredTile, lanes: ir.Value, position: ir.Value | int | None = None) -> None:
        """Writes consecutive elements, by default at the loop's own index."""
        if llvm.element_of(lanes.type) == llvm.I1:
            lanes = self.builder.convert("zext", lanes, llvm.I8)
        position = self.index if position is None else position
        self.builder.write(
            self.builder.offset(buffer.pointer, llvm.element_of(lanes.type), 0 if position is None else position), lanes
        )
