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

        def at(buffer: llvm.StoredTile, type: ir.Type, index: ir.Value | None) -> ir.Value:
            return builder.read(builder.offset(buffer.pointer, type, 0 if index is None else index), type)

        target = builder.sext(at(targets, llvm.I32, lanes.index), llvm.I64)
        with builder.if_then(builder.icmp_unsigned("<", target, llvm.i64(totals.type.lanes))):
            old = at(buffers[0], llvm.memory_type(scalar), target)
            lanes.store(buffers[1], old)
            new = Lanes(function).apply(combiner, [old, at(addends, llvm.memory_type(scalar), lanes.index)])
            lanes.store(buffers[0], new, target)
    for result, buffer in zip(op.results, buffers, strict=True):
        function.define(result, buffer)


@statement("san.shadow", "san.memory")
def _shadow(function: Function, op: Op) -> None:
    with function.each_lanes(op.result.type.lanes) as lanes:
        lanes.store(function.result_buffer(op.result), llvm.constant(lanes.type(op.result.type), 0))


@statement("san.peek", "san.poke")
def _move_runs(function: Function, op: Op) -> None:
    """A run that doesn't lie inside the memory is not written, and the first run is read in its place."""
    builder, (memory, starts, *given) = function.builder, op.operands
    type, element = (given or op.results)[0].type, llvm.memory_type(memory.type)
    run = type.lanes // starts.type.lanes
    whole, firsts = function.in_memory(memory), function.in_memory(starts)
    tile = function.in_memory(given[0]) if given else function.allocate(type)

    def copy(number: ir.Value, start: ir.Value) -> None:
        inside = builder.offset(whole.pointer, element, start)
        outside = builder.offset(tile.pointer, element, builder.mul(number, llvm.i64(run)))
        source, target = (outside, inside) if given else (inside, outside)
        with function.each_lanes(run) as lanes:
            moved = builder.read(
                builder.offset(source, element, lanes.index or 0), llvm.vector_of(element, lanes.width)
            )
            lanes.store(llvm.StoredTile(target), moved)

    with builder.loop(starts.type.lanes) as index:
        number = index or llvm.i64(0)
        start = builder.sext(builder.read(builder.offset(firsts.pointer, llvm.I32, number), llvm.I32), llvm.I64)
        fits = builder.icmp_unsigned("<=", start, llvm.i64(memory.type.lanes - run))
        if given:
            with builder.if_then(fits):
                copy(number, start)
        else:
            copy(number, builder.select(fits, start, llvm.i64(0)))
    if op.results:
        function.define(op.result, tile)
