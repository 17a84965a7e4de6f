"""Partitions and the events that order them; see runtime/partitions/.

A partition enters the kernel's function afresh, on a fiber of its own, and jumps to its region. What it needs of the
code before the fork reaches it through the program's scratch memory.
"""

from collections import ChainMap

from llvmlite import ir

from triton_san.abi import UNPLACED
from triton_san.analysis.flow import closure
from triton_san.ir.core import Builder, Op, Value, walk
from triton_san.ir.types import I64
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.registry import expansion, statement
from triton_san.lowering.flow.control import lower_region
from triton_san.target import Target

_OPERANDS = 3


@expansion("san.async")
def _announce(builder: Builder, op: Op, target: Target) -> list[Value]:
    happens, *operands = op.operands
    operands += [builder.constant(I64, 0)] * (_OPERANDS - len(operands))
    words = [op.attributes["event"], op.attributes.get("placement", UNPLACED)]
    builder.notify("async", operands, words, happens, **op.attributes["facts"])
    return []


def _captured(function: Function, fork: Op) -> list[Value]:
    """The values that have been emitted and that the region may read. An access looks behind its own operands."""

    def behind(value: Value) -> list[Value]:
        trace = function.wraps.traces.get(value)
        return [*(value.op.inputs if value.op else ()), *([trace] if trace else ())]

    needed = closure((value for op in walk(fork.regions[0]) for value in op.inputs), behind)
    return [value for value, held in function.values.items() if value in needed and not isinstance(held, ir.Constant)]


@statement("san.fork")
def _fork(function: Function, op: Op) -> None:
    builder, number = function.builder, len(function.partitions) + 1
    slots = {value: function.allocate(I64).pointer for value in _captured(function, op)}
    for value, slot in slots.items():
        held = function.values[value]
        builder.write(slot, held.pointer if isinstance(held, StoredTile) else held)
    function.call("fork", [function.worker, number, function.position])

    outer = builder.block, function.values, function.facts
    function.values, function.facts = dict(function.values), ChainMap()
    function.partitions[number] = builder.append_basic_block()
    builder.position_at_end(function.partitions[number])
    for value, slot in slots.items():
        held = function.values[value]
        again = builder.read(slot, llvm.POINTER if isinstance(held, StoredTile) else held.type)
        function.values[value] = StoredTile(again) if isinstance(held, StoredTile) else again
    lower_region(function, op.regions[0], lambda _: builder.ret_void())
    block, function.values, function.facts = outer
    builder.position_at_end(block)
