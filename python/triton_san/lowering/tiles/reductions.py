"""Reductions, scans and `map_elementwise`: operations that run a region of the kernel's own on lanes."""

from collections.abc import Sequence

from llvmlite import ir

from triton_san.ir.core import Builder, Op, Value
from triton_san.ir.rewrite import sum_in_single_precision
from triton_san.ir.views import ALWAYS_ONE, ALWAYS_ZERO, View, axis_bits, bit_count, identity
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.lanes import Lanes
from triton_san.lowering.emit.numbers import Number, add, as_value, multiply
from triton_san.lowering.emit.registry import expansion, statement
from triton_san.lowering.flow.control import is_straight, run_scalar_region
from triton_san.target import Target

# A combiner's result is needed for its next step, so two vectors at a time keep the CPU busier.
_VECTORS_IN_FLIGHT = 2


@expansion("tile.reduce", "tile.scan")
def _widen_sums(builder: Builder, op: Op, target: Target) -> Value | None:
    return sum_in_single_precision(builder, op)


def _combine_across(
    function: Function, op: Op, width: int, reduced: range, outer: ir.Value | None, on_step: bool
) -> list[ir.Value]:
    """Loops along the axis with `width` lanes at a time, combining as it goes. A scan stores every step."""
    builder, lane_bits, count = function.builder, bit_count(width), op.operands[0].type.lanes
    # The loop's index has the lanes' bits, then those of the axis, then the rest.
    along = [bit for bit in reduced if bit >= lane_bits]
    order = [*range(lane_bits), *along, *(bit for bit in range(lane_bits, bit_count(count)) if bit not in along)]
    view: View = tuple(order.index(bit) for bit in identity(count))
    steps, backwards = width << len(along), op.attributes.get("reverse", False)

    types = [llvm.vector_of(llvm.register_type(operand.type), width) for operand in op.operands]
    totals = [function.local(type) for type in types]
    for total, type in zip(totals, types, strict=True):
        builder.store(llvm.constant(type, 0), total)
    with builder.loop(steps, width) as step:
        index: Number = 0 if step is None else builder.sub(llvm.i64(steps - width), step) if backwards else step
        index = add(builder, index, 0 if outer is None else multiply(builder, outer, steps))
        lanes = Lanes(function, width, None if isinstance(index, int) else index)
        values = [lanes.read(operand, view) for operand in op.operands]
        if step is not None:
            for total, value in zip(totals, _advance(function, op, step, totals, values), strict=True):
                builder.store(value, total)
            values = [builder.load(total, typ=type) for total, type in zip(totals, types, strict=True)]
        for result, value in zip(op.results, values, strict=True) if on_step else ():
            lanes.store(function.values[result], value, lanes.start(view))
    return values


def _advance(
    function: Function, op: Op, step: ir.Value, totals: Sequence[ir.Value], values: list[ir.Value]
) -> list[ir.Value]:
    """A combiner has no known identity, so the first step takes the values as they are."""
    builder, first = function.builder, function.builder.block
    with builder.if_then(builder.icmp_unsigned("!=", step, llvm.i64(0))):
        before = [builder.load(total, typ=value.type) for total, value in zip(totals, values, strict=True)]
        combined, later = run_scalar_region(function, op.regions[0], before + values), builder.block
    phis = [builder.phi(value.type) for value in values]
    for phi, alone, together in zip(phis, values, combined, strict=True):
        phi.add_incoming(alone, first)
        phi.add_incoming(together, later)
    return phis


def _outer_count(op: Op, width: int, reduced: range) -> int:
    return op.operands[0].type.lanes // width >> sum(bit >= bit_count(width) for bit in reduced)


@statement("tile.reduce")
def _reduce(function: Function, op: Op) -> None:
    builder, source = function.builder, op.operands[0].type
    reduced = axis_bits(source.shape, op.attributes["axis"])
    width = min(_VECTORS_IN_FLIGHT * function.target.vector_lanes, source.lanes) if is_straight(op.regions[0]) else 1
    buffers = [function.place_for(result) for result in op.results]
    function.cost += source.lanes // function.target.vector_lanes
    with builder.loop(_outer_count(op, width, reduced)) as outer:
        values = _combine_across(function, op, width, reduced, outer, on_step=False)
        lanes = Lanes(function)
        for bit in reversed([bit for bit in reduced if bit < bit_count(width)]):
            halves = [[lane for lane in range(llvm.width_of(values[0])) if lane >> bit & 1 == half] for half in (0, 1)]
            values = run_scalar_region(
                function, op.regions[0], [builder.shuffle(value, half) for half in halves for value in values]
            )
        position = 0 if outer is None else as_value(multiply(builder, outer, llvm.width_of(values[0])))
        for buffer, value in zip(buffers, values, strict=True) if op.result.type.lanes > 1 else ():
            lanes.store(buffer, value, position)
    function.values.update(zip(op.results, buffers if op.result.type.lanes > 1 else values, strict=True))


@statement("tile.scan")
def _scan(function: Function, op: Op) -> None:
    source = op.operands[0].type
    scanned = axis_bits(source.shape, op.attributes["axis"])
    width = min(function.target.vector_lanes, 1 << scanned.start) if is_straight(op.regions[0]) else 1
    buffers = [function.result_buffer(result) for result in op.results]
    function.cost += source.lanes // width
    with function.builder.loop(_outer_count(op, width, scanned)) as outer:
        _combine_across(function, op, width, scanned, outer, on_step=True)
    for result, buffer in zip(op.results, buffers, strict=True):
        function.define(result, buffer)


@statement("tile.map_elementwise")
def _map(function: Function, op: Op) -> None:
    """The region takes `pack` neighbours of each operand at once, and gives as many of each result."""
    pack, groups = op.attributes["pack"], op.result.type.lanes // op.attributes["pack"]
    buffers = [function.place_for(result) for result in op.results]
    members = [
        tuple(ALWAYS_ONE if member >> bit & 1 else ALWAYS_ZERO for bit in identity(pack)) for member in range(pack)
    ]
    with function.each_lanes(groups, None if pack == 1 and is_straight(op.regions[0]) else 1) as lanes:
        arguments = [lanes.read(operand, member + identity(groups)) for operand in op.operands for member in members]
        results = iter(run_scalar_region(function, op.regions[0], arguments))
        for buffer in buffers:
            for member in members:
                lanes.store(buffer, next(results), lanes.start(member + identity(groups)))
    for result, buffer in zip(op.results, buffers, strict=True):
        function.define(result, buffer)
