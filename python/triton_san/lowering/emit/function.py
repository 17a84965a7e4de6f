"""The one loop that finds each operation's rule, and the tiles that rules ask it for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from llvmlite import ir

from triton_san.analysis.wraps import Wraps
from triton_san.ir.core import Block, Kernel, Op, UnsupportedError, Value
from triton_san.ir.traits import Role, names_of
from triton_san.ir.views import View, as_transpose, identity
from triton_san.lowering.emit.lanes import Lanes
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.placement import choose_kept, is_lazy
from triton_san.lowering.emit.registry import ELEMENTWISE, STATEMENTS
from triton_san.lowering.emit.state import FunctionState
from triton_san.target import Target

_VIEWS = names_of(Role.VIEW)


class Function(FunctionState):
    def __init__(self, module: ir.Module, kernel: Kernel, wraps: Wraps, target: Target) -> None:
        super().__init__(module, kernel, wraps, target)
        self.on_define: Callable[[Function, Value], None] | None = None
        self._kept = choose_kept(kernel.body)

    # Operations

    def lower_block(self, block: Block) -> None:
        for op in block.ops:
            self.stack = op.stack or self.stack
            if self.target.variables:
                self.builder.debug_metadata = self.debug.location(op.stack, self.subprogram)
            temporaries = self.arena.temporaries
            if is_lazy(op):
                self._lower_lazily(op)
            else:
                STATEMENTS[op.name](self, op)
            if self.on_define:
                for result in op.results:
                    self.on_define(self, result)
            self.arena.temporaries = temporaries

    def _lower_lazily(self, op: Op) -> None:
        if op.name not in ELEMENTWISE and op.name not in _VIEWS:
            raise UnsupportedError(f"the operation {op.name}", op.stack)
        value, held = op.result, [self.values.get(operand) for operand in op.operands]
        if value.type.lanes == 1 or (op.name != "tile.make_range" and all(isinstance(one, ir.Value) for one in held)):
            self.values[value] = Lanes(self).read_uniform(value)
        elif op.name == "san.view" and isinstance(held[0], StoredTile):
            bits, source = op.attributes["bits"], op.operands[0].type
            if bits == identity(value.type.lanes):
                self.values[value] = held[0]
            elif source.lanes == value.type.lanes and (sides := as_transpose(bits)) and min(sides) >= 4:
                self.call("transpose", [self.result_buffer(value), held[0], *sides, source.size])
        elif value in self._kept:
            self.keep(value)

    def define(self, value: Value, buffer: StoredTile) -> None:
        """Says that a value has been left in a buffer."""
        self.values[value] = buffer if value.type.lanes > 1 else Lanes(self).load(buffer, value.type, ())

    # Tiles

    @contextmanager
    def each_lanes(self, count: int, width: int | None = None) -> Iterator[Lanes]:
        width = min(width or self.target.vector_lanes, count)
        self.cost += count // width
        with self.builder.loop(count, width) as index:
            self.loop_counts[index] = count
            yield Lanes(self, width, index)

    def fill(self, buffer: StoredTile, value: Value, view: View | None = None, count: int | None = None) -> StoredTile:
        count = count or value.type.lanes
        if view is not None or self.values.get(value) is not buffer:
            with self.each_lanes(count) as lanes:
                lanes.store(buffer, lanes.read(value, identity(count) if view is None else view))
        return buffer

    def in_memory(self, value: Value) -> StoredTile:
        """The value's own buffer if it has one, or else a temporary copy."""
        held = self.values.get(value)
        return held if isinstance(held, StoredTile) else self.fill(self.allocate(value.type, temporary=True), value)

    def keep(self, value: Value) -> None:
        """Puts a lazy value in memory for good. Only right where it is defined."""
        self.values[value] = self.fill(self.place_for(value), value)

    def uniform(self, value: Value) -> ir.Value | None:
        """The scalar in every lane, if the lanes are known to be equal."""
        held = self.values.get(value)
        return None if isinstance(held, StoredTile) else held

    def scalar(self, value: Value) -> ir.Value:
        held = self.uniform(value)
        return Lanes(self).read_uniform(value) if held is None else held
