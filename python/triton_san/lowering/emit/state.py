"""A kernel's LLVM function while it is being emitted: its values, its scratch memory and its calls to the runtime."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from triton_san.abi import IMPORTS_SYMBOL, PARTITION_POSITION
from triton_san.analysis.wraps import Wraps
from triton_san.description import KernelSite
from triton_san.ir.core import Kernel, Op, Stack, UnsupportedError, Value
from triton_san.ir.types import Type
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.debug import DebugInfo
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.target import Target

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


class FunctionState:
    """`values` holds a Buffer for a tile in memory, and an LLVM scalar for a scalar or a uniform tile."""

    def __init__(self, module: ir.Module, kernel: Kernel, wraps: Wraps, target: Target) -> None:
        self.module, self.target, self.wraps = module, target, wraps
        self.llvm = ir.Function(module, ir.FunctionType(llvm.VOID, [llvm.POINTER] * 4), kernel.name)
        self.llvm.linkage = "internal"
        self.llvm.attributes.add("nounwind")
        self.worker, self.arguments, self._memory, self.position = self.llvm.args
        self.debug = DebugInfo(module, kernel, target.variables)
        self.subprogram = self.debug.subprogram(self.debug.root)
        self.llvm.set_metadata("dbg", self.subprogram)

        self._prologue = llvm.VectorBuilder(self.llvm.append_basic_block())
        self._base = self._prologue.offset(self._memory, llvm.I8, llvm.i64(0))
        self.builder = llvm.VectorBuilder(self.llvm.append_basic_block())
        self._start = self.builder.block

        self.values: dict[Value, StoredTile | ir.Value] = {}
        self.facts: ChainMap[Any, Any] = ChainMap()  # computed at a point that dominates the current one
        self.destinations: dict[Value, StoredTile] = {}  # where a loop would like a result to be put
        self.loop_counts: dict[ir.Value | None, int] = {}
        self.exits: list[Callable[[Op], None]] = []  # how each enclosing region ends, innermost last
        self.partitions: dict[int, ir.Block] = {}  # where each enters the function, but the first
        self.stack: Stack = kernel.stack
        self.arena = Arena()
        self.sites: list[KernelSite] = []
        self.traces: list[int] = []
        self.imports: dict[str, int] = {}
        self.cost = 0
        self._import_table = ir.GlobalVariable(module, llvm.POINTER, IMPORTS_SYMBOL)

    def finish(self) -> int:
        """Returns the bytes of scratch memory that a program needs."""
        self._base.indices[0] = llvm.i64(self.arena.most_temporaries)
        if self.partitions:
            number = self._prologue.read(self._prologue.offset(self.position, llvm.I32, PARTITION_POSITION), llvm.I32)
            choice = self._prologue.switch(number, self._start)
            for partition, block in self.partitions.items():
                choice.add_case(partition, block)
        else:
            self._prologue.branch(self._start)
        self._import_table.value_type = ir.ArrayType(llvm.POINTER, len(self.imports) + 1)
        self._import_table.initializer = ir.Constant(self._import_table.value_type, None)
        self._import_table.storage_class = "protected"
        return self.arena.most_temporaries + self.arena.results

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For code that may not run: what it works out is forgotten afterwards."""
        outer, self.facts = self.facts, self.facts.new_child()
        yield
        self.facts = outer

    @contextmanager
    def rarely(self, condition: ir.Value) -> Iterator[None]:
        with self.builder.if_then(condition, likely=False), self.scope():
            yield

    # Memory

    def local(self, type: ir.Type) -> ir.Value:
        slot = self._prologue.alloca(type)
        slot.type = llvm.POINTER
        return slot

    def allocate(self, type: Type, temporary: bool = False) -> StoredTile:
        """A temporary lasts until the end of the operation that is being lowered."""
        return StoredTile(
            self._prologue.offset(self._base, llvm.I8, self.arena.place(type.lanes * type.size, temporary))
        )

    def place_for(self, value: Value) -> StoredTile:
        return self.destinations.get(value) or self.allocate(value.type)

    def result_buffer(self, value: Value) -> StoredTile:
        self.values[value] = buffer = self.place_for(value)
        return buffer

    def constant_data(self, element: ir.Type, items: Sequence[int] | bytes) -> ir.Value:
        array = ir.ArrayType(element, len(items))
        data = ir.GlobalVariable(self.module, array, self.module.get_unique_name("triton_san.data"))
        data.linkage, data.global_constant, data.type = "private", True, llvm.POINTER
        data.initializer = ir.Constant(
            array, bytearray(items) if isinstance(items, bytes) else [llvm.constant(element, item) for item in items]
        )
        return data

    # The runtime

    def add_site(self, stack: Stack, type: Type | None = None, **fields: Any) -> int:
        shape, element = (type.shape, type.element) if type else ((), "")
        self.sites.append(KernelSite(stack or self.stack, shape, element, **fields))
        return len(self.sites) - 1

    @staticmethod
    def _lower_arguments(arguments: Sequence[Any]) -> list[ir.Value]:
        def lower(argument: Any) -> ir.Value:
            if isinstance(argument, StoredTile):
                return argument.pointer
            return llvm.NULL if argument is None else llvm.i64(argument) if isinstance(argument, int) else argument

        return list(map(lower, arguments))

    def call(self, name: str, arguments: Sequence[Any], result: ir.Type = llvm.VOID) -> ir.Value:
        """Calls the runtime. An argument may also be a StoredTile, an int for an i64, or None for a null pointer."""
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
