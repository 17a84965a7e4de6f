"""The state of a kernel's LLVM function while it is being emitted, and the one loop that finds the rules."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from triton_san.abi import IMPORTS_SYMBOL
from triton_san.analysis.wraps import Wraps
from triton_san.description import Site
from triton_san.lowering import llvm
from triton_san.lowering.debug import DebugInfo
from triton_san.lowering.lanes import Lanes
from triton_san.lowering.llvm import Buffer
from triton_san.lowering.placement import choose_kept, is_lazy
from triton_san.lowering.registry import ELEMENTWISE, STATEMENTS
from triton_san.lowering.target import Target
from triton_san.ttir.ir import Block, Kernel, Op, Stack, UnsupportedError, Value
from triton_san.ttir.types import Type
from triton_san.ttir.views import View, as_transpose, identity

_ALIGNMENT = 64


class Arena:
    """Places tiles in a program's scratch memory: results above its base, and temporaries below."""

    def __init__(self) -> None:
        self.results = self.temporaries = self.most_temporaries = 0

    def place(self, bytes: int, temporary: bool) -> int:
        bytes += -bytes % _ALIGNMENT
        if not temporary:
            self.results += bytes
            return self.results - bytes
        self.temporaries += bytes
        self.most_temporaries = max(self.most_temporaries, self.temporaries)
        return -self.temporaries


class Function:
    """`values` holds a Buffer for a tile in memory, and an LLVM scalar for a scalar or a uniform tile."""

    def __init__(self, module: ir.Module, kernel: Kernel, wraps: Wraps, target: Target) -> None:
        self.module, self.target, self.wraps = module, target, wraps
        self.llvm = ir.Function(module, ir.FunctionType(llvm.VOID, [llvm.POINTER] * 4), kernel.name)
        self.llvm.linkage = "internal"
        self.llvm.attributes.add("nounwind")
        self.program, self.arguments, self._memory, self.position = self.llvm.args
        self.debug = DebugInfo(module, kernel, target.variables)
        self.subprogram = self.debug.subprogram(self.debug.root)
        self.llvm.set_metadata("dbg", self.subprogram)

        self._prologue = llvm.Builder(self.llvm.append_basic_block())
        self._base = self._prologue.offset(self._memory, llvm.I8, llvm.i64(0))
        self.builder = llvm.Builder(self.llvm.append_basic_block())
        self._start = self.builder.block

        self.values: dict[Value, Buffer | ir.Value] = {}
        self.facts: ChainMap[Any, Any] = ChainMap()  # computed at a point that dominates the current one
        self.destinations: dict[Value, Buffer] = {}  # where a loop would like a result to be put
        self.loop_counts: dict[ir.Value | None, int] = {}
        self.exits: list[Callable[[Op], None]] = []  # how each enclosing region ends, innermost last
        self.on_define: Callable[[Function, Value], None] | None = None
        self.stack: Stack = kernel.stack
        self.arena = Arena()
        self.sites: list[Site] = []
        self.traces: list[int] = []
        self.imports: dict[str, int] = {}
        self.cost = 0
        self._kept = choose_kept(kernel.body)
        self._import_table = ir.GlobalVariable(module, llvm.POINTER, IMPORTS_SYMBOL)

    def finish(self) -> int:
        """Returns the bytes of scratch memory that a program needs."""
        self._base.indices[0] = llvm.i64(self.arena.most_temporaries)
        self._prologue.branch(self._start)
        self._import_table.value_type = ir.ArrayType(llvm.POINTER, len(self.imports) + 1)
        self._import_table.initializer = ir.Constant(self._import_table.value_type, None)
        self._import_table.storage_class = "protected"
        return self.arena.most_temporaries + self.arena.results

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
        if op.name not in ELEMENTWISE and op.name not in ("san.view", "tt.make_range"):
            raise UnsupportedError(f"the operation {op.name}", op.stack)
        value, held = op.result, [self.values.get(operand) for operand in op.operands]
        if value.type.lanes == 1 or (op.name != "tt.make_range" and all(isinstance(one, ir.Value) for one in held)):
            self.values[value] = Lanes(self).read_uniform(value)
        elif op.name == "san.view" and isinstance(held[0], Buffer):
            bits, source = op.attributes["bits"], op.operands[0].type
            if bits == identity(value.type.lanes):
                self.values[value] = held[0]
            elif source.lanes == value.type.lanes and (sides := as_transpose(bits)) and min(sides) >= 4:
                self.call("transpose", [self.result_buffer(value), held[0], *sides, source.size])
        elif value in self._kept:
            self.keep(value)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For code that may not run: what it works out is forgotten afterwards."""
        outer, self.facts = self.facts, self.facts.new_child()
        yield
        self.facts = outer

    # Memory

    def local(self, type: ir.Type) -> ir.Value:
        slot = self._prologue.alloca(type)
        slot.type = llvm.POINTER
        return slot

    def allocate(self, type: Type, temporary: bool = False) -> Buffer:
        """A temporary lasts until the end of the operation that is being lowered."""
        return Buffer(self._prologue.offset(self._base, llvm.I8, self.arena.place(type.lanes * type.size, temporary)))

    def place_for(self, value: Value) -> Buffer:
        return self.destinations.get(value) or self.allocate(value.type)

    def result_buffer(self, value: Value) -> Buffer:
        self.values[value] = buffer = self.place_for(value)
        return buffer

    def define(self, value: Value, buffer: Buffer) -> None:
        """Says that a value has been left in a buffer."""
        self.values[value] = buffer if value.type.lanes > 1 else Lanes(self).load(buffer, value.type, ())

    def constant_data(self, element: ir.Type, items: Sequence[int] | bytes) -> ir.Value:
        array = ir.ArrayType(element, len(items))
        data = ir.GlobalVariable(self.module, array, self.module.get_unique_name("triton_san.data"))
        data.linkage, data.global_constant, data.type = "private", True, llvm.POINTER
        data.initializer = ir.Constant(
            array, bytearray(items) if isinstance(items, bytes) else [llvm.constant(element, item) for item in items]
        )
        return data

    # Tiles

    @contextmanager
    def each_lanes(self, count: int, width: int | None = None) -> Iterator[Lanes]:
        width = min(width or self.target.vector_lanes, count)
        self.cost += count // width
        with self.builder.loop(count, width) as index:
            self.loop_counts[index] = count
            yield Lanes(self, width, index)

    def fill(self, buffer: Buffer, value: Value, view: View | None = None, count: int | None = None) -> Buffer:
        count = count or value.type.lanes
        if view is not None or self.values.get(value) is not buffer:
            with self.each_lanes(count) as lanes:
                lanes.store(buffer, lanes.read(value, identity(count) if view is None else view))
        return buffer

    def in_memory(self, value: Value) -> Buffer:
        """The value's own buffer if it has one, or else a temporary copy."""
        held = self.values.get(value)
        return held if isinstance(held, Buffer) else self.fill(self.allocate(value.type, temporary=True), value)

    def keep(self, value: Value) -> None:
        """Puts a lazy value in memory for good. Only right where it is defined."""
        self.values[value] = self.fill(self.place_for(value), value)

    def uniform(self, value: Value) -> ir.Value | None:
        """The scalar in every lane, if the lanes are known to be equal."""
        held = self.values.get(value)
        return None if isinstance(held, Buffer) else held

    def scalar(self, value: Value) -> ir.Value:
        held = self.uniform(value)
        return Lanes(self).read_uniform(value) if held is None else held

    # The runtime

    def add_site(self, stack: Stack, type: Type | None = None, **fields: Any) -> int:
        frames = [[frame.function, frame.file, frame.line, frame.column] for frame in stack or self.stack]
        self.sites.append(
            Site(stack=frames, shape=list(type.shape) if type else [], element=type.element if type else "", **fields)
        )
        return len(self.sites) - 1

    @staticmethod
    def _lower_arguments(arguments: Sequence[Any]) -> list[ir.Value]:
        def lower(argument: Any) -> ir.Value:
            if isinstance(argument, Buffer):
                return argument.pointer
            return llvm.NULL if argument is None else llvm.i64(argument) if isinstance(argument, int) else argument

        return list(map(lower, arguments))

    def call(self, name: str, arguments: Sequence[Any], result: ir.Type = llvm.VOID) -> ir.Value:
        """Calls the runtime. An argument may also be a Buffer, an int for an i64, or None for a null pointer."""
        lowered = self._lower_arguments(arguments)
        callee = self.builder.declare(f"triton_san_{name}", result, lowered)
        set.add(callee.attributes, "nomerge")  # a sanitizer names the line from the return address
        call = self.builder.call(callee, lowered)
        call.set_metadata("dbg", self.debug.location(self.stack, self.subprogram))
        return call

    def call_import(self, name: str, arguments: Sequence[Any]) -> None:
        """Calls a function from runtime/math, which is chosen for the CPU when the kernel is loaded."""
        if not self.target.has_function(name):
            raise UnsupportedError(f"the function {name}", self.stack)
        lowered = self._lower_arguments(arguments)
        slot = self.builder.offset(
            self._import_table, llvm.POINTER, llvm.i64(self.imports.setdefault(name, len(self.imports)))
        )
        slot.type = llvm.POINTER
        callee = self.builder.read(slot, llvm.POINTER)
        callee.type = ir.FunctionType(llvm.VOID, [value.type for value in lowered]).as_pointer()  # for llvmlite alone
        self.builder.call(callee, lowered)
