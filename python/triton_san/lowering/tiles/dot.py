"""Matrix products. The runtime multiplies in f32, f64 or i32; see numerics/products.py for a card's rounding."""

import math

from triton_san.ir import views
from triton_san.ir.core import Builder, Op, UnsupportedError, Value, constant_of
from triton_san.lowering.arithmetic.floats import narrow, widen
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.registry import expansion, statement
from triton_san.target import Target

_FOUR_BITS = 4  # the format E2M1, two to a byte


@expansion("tile.dot")
def _dot(builder: Builder, op: Op, target: Target) -> Value:
    def convert(value: Value) -> Value:
        if value is op.operands[2] and constant_of(value) == 0:
            return builder.constant(op.result.type.of(element), 0)
        return builder.cast("arith.extf" if value.type.is_float else "arith.extsi", value, element)

    element = "i32" if op.result.type.is_integer else "f64" if op.result.type.bits == 64 else "f32"
    return narrow(
        builder, builder.apply("san.dot", *map(convert, op.operands), **op.attributes), op.result.type.element
    )


def _dimensions(op: Op) -> list[int]:
    *batch, rows, columns = op.result.type.shape
    return [math.prod(batch), rows, columns, op.operands[0].type.shape[-1]]


@statement("san.dot")
def _multiply(function: Function, op: Op) -> None:
    a, b, c = op.operands
    operands = [function.in_memory(a), function.in_memory(b), None if constant_of(c) == 0 else function.in_memory(c)]
    product = function.place_for(op.result)
    function.cost += math.prod(_dimensions(op)) // (2 * function.target.vector_lanes)
    routine, words = op.attributes.get("routine", "dot"), op.attributes.get("words", ())
    function.call_import(f"{routine}:{op.result.type.element}", [product, *operands, *_dimensions(op), *words])
    function.define(op.result, product)


@statement("san.taint_dot")
def _spread_taints(function: Function, op: Op) -> None:
    taints = function.place_for(op.result)
    function.call_import(
        f"taint_dot:{op.result.type.element}", [taints, *map(function.in_memory, op.operands), *_dimensions(op)]
    )
    function.define(op.result, taints)


def _unpack(builder: Builder, packed: Value, axis: int) -> Value:
    shape = tuple(extent << (index == axis) for index, extent in enumerate(packed.type.shape))
    low = builder.apply("arith.andi", packed, builder.constant(packed.type, 15))
    high = builder.apply("arith.shrui", packed, builder.constant(packed.type, 4))
    return builder.function(
        "from_f4E2M1FN", [builder.interleave(low, high, shape, views.axis_bits(shape, axis).start)], "f32"
    )


def _scaled(builder: Builder, values: Value, scale: Value, depth_axis: int) -> Value:
    """`scale` has a row for each row or column of the product, and a column for each group along the depth."""
    shape, rank = values.type.shape, len(values.type.shape)
    factors = widen(builder, scale) if scale.type.is_float else builder.function("from_f8E8M0FNU", [scale], "f32")
    if scale.type.lanes == 1:
        return builder.apply("arith.mulf", values, builder.view(factors, shape, ()))
    depth_bits = views.axis_bits(shape, depth_axis)
    groups = depth_bits[len(depth_bits) - views.bit_count(scale.type.shape[-1]) :]
    others = [bit for axis in reversed(range(rank)) if axis != depth_axis for bit in views.axis_bits(shape, axis)]
    bits = [*groups, *others][: views.bit_count(scale.type.lanes)]
    return builder.apply("arith.mulf", values, builder.view(factors, shape, bits))


@expansion("tile.dot_scaled")
def _dot_scaled(builder: Builder, op: Op, target: Target) -> Value:
    rank, scales = len(op.result.type.shape), iter(op.operands[3:])
    sides = zip(op.operands[:2], "ab", ("lhs", "rhs"), op.attributes["operandSegmentSizes"][3:], (1, 2), strict=True)
    factors = []
    for values, letter, side, has_scale, from_end in sides:
        depth_axis, other_axis = rank - from_end, rank - (3 - from_end)
        if op.attributes[f"{letter}_elem_type"] == _FOUR_BITS:
            values = _unpack(builder, values, depth_axis if op.attributes.get(f"{side}_k_pack", True) else other_axis)
        elif not values.type.is_float:
            raise UnsupportedError("tl.dot_scaled on six-bit floats", op.stack)
        values = widen(builder, values)
        factors.append(_scaled(builder, values, next(scales), depth_axis) if has_scale else values)
    return builder.apply("tile.dot", *factors, op.operands[2])
