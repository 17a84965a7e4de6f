"""Operations that move lanes by their values, and tiles of constants."""

import math

from llvmlite import ir

from triton_san.ir.core import Builder, Op
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.registry import expansion, statement
from triton_san.target import Target


@statement("san.table")
def _table(function: Function, op: Op) -> None:
    function.define(
        op.result, StoredTile(function.constant_data(ir.IntType(8 * op.result.type.size), op.attributes["value"]))
    )


@expansion("tile.gather")
def _index_with_32_bits(builder: Builder, op: Op, target: Target) -> None:
    indices = op.operands[1]
    op.operands[1] = builder.cast("arith.trunci" if indices.type.bits > 32 else "arith.extui", indices, "i32")


@statement("tile.gather")
def _gather(function: Function, op: Op) -> None:
    axis, shape, result = op.attributes["axis"], op.result.type.shape, function.place_for(op.result)
    extents = [math.prod(shape[:axis]), op.operands[0].type.shape[axis], shape[axis], math.prod(shape[axis + 1 :])]
    function.call_import(
        f"gather:i{8 * op.result.type.size}", [result, *map(function.in_memory, op.operands), *extents]
    )
    function.define(op.result, result)


@expansion("tile.histogram")
def _count_with_32_bits(builder: Builder, op: Op, target: Target) -> None:
    values = op.operands[0]
    if values.type.bits > 32:
        values = builder.apply("arith.minui", values, builder.constant(values.type, op.result.type.lanes))
    op.operands[0] = builder.cast("arith.trunci" if values.type.bits > 32 else "arith.extui", values, "i32")


@statement("tile.histogram")
def _histogram(function: Function, op: Op) -> None:
    values, mask, *_ = *map(function.in_memory, op.operands), None
    counts = function.place_for(op.result)
    function.call_import("histogram", [op.operands[0].type.lanes, counts, values, mask, op.result.type.lanes])
    function.define(op.result, counts)
