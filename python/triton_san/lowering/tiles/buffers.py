"""The operations that front ends use for a program's own buffers."""

from llvmlite import ir

from triton_san.ir.core import Builder, Op, Value
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.lanes import Lanes
from triton_san.lowering.emit.registry import expansion, statement
from triton_san.target import Target


@expansion("san.buffer_read")
def _read(builder: Builder, op: Op, target: Target) -> Value:
    return op.operands[0]


@statement("san.scatter")
def _scatter(function: Function, op: Op) -> None:
    builder, (totals, earlier) = function.builder, op.results
    scalar = totals.type.with_shape(())
    combiner = Builder([], op.stack).op(op.attributes["combiner"], [Value(scalar)] * 2, [scalar])
    targets, addends = (function.in_memory(op.named[role]) for role in ("lane", "addend"))
    buffers = function.fill(function.allocate(totals.type), op.named["start"]), function.allocate(earlier.type)
    with function.each_lanes(earlier.type.lanes, 1) as lanes:

        def at(buffer: llvm.Buffer, type: ir.Type, index: ir.Value | None) -> ir.Value:
            return builder.read(builder.offset(buffer.pointer, type, 0 if index is None else index), type)

        target = builder.sext(at(targets, llvm.I32, lanes.index), llvm.I64)
        with builder.if_then(builder.icmp_unsigned("<", target, llvm.i64(totals.type.lanes))):
            old = at(buffers[0], llvm.memory_type(scalar), target)
            lanes.store(buffers[1], old)
            new = Lanes(function).apply(combiner, [old, at(addends, llvm.memory_type(scalar), lanes.index)])
            lanes.store(buffers[0], new, target)
    for result, buffer in zip(op.results, buffers, strict=True):
        function.define(result, buffer)


@statement("san.shadow")
def _shadow(function: Function, op: Op) -> None:
    with function.each_lanes(op.result.type.lanes) as lanes:
        lanes.store(function.result_buffer(op.result), llvm.constant(lanes.type(op.result.type), 0))
