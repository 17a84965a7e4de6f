"""`san.follow`, which asks the runtime for the marks of an operation's result; see analysis/specials.py.

Its operands are that result, and then each of the operation's operands with its marks.
"""

from collections.abc import Sequence

from llvmlite import ir

from triton_san.ir.core import Op, constant_of
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.lanes import Lanes
from triton_san.lowering.emit.registry import elementwise, statement
from triton_san.lowering.emit.state import FunctionState


def _call(function: FunctionState, op: Op, lanes: int, marks: ir.Value, tiles: Sequence[ir.Value]) -> None:
    table = function.local(ir.ArrayType(llvm.POINTER, len(tiles)))
    for index, tile in enumerate(tiles):
        function.builder.write(function.builder.offset(table, llvm.POINTER, index), tile)
    site = function.add_site(op.stack, op.operands[0].type, facts=op.attributes["facts"])
    words = function.constant_data(llvm.I64, list(map(int, op.attributes["words"])))
    function.call("follow", [function.worker, site, lanes, marks, table, words])


@statement("san.follow")
def _on_tiles(function: Function, op: Op) -> None:
    tiles = [
        llvm.NULL if value.type.is_integer and constant_of(value) == 0 else function.in_memory(value).pointer
        for value in op.operands
    ]
    marks = function.place_for(op.result)
    _call(function, op, op.result.type.lanes, marks.pointer, tiles)
    function.define(op.result, marks)


@elementwise("san.follow")
def _on_lanes(lanes: Lanes, op: Op, *operands: ir.Value) -> ir.Value:
    """Inside a combiner, which so still runs on vectors."""
    type = lanes.type(op.result.type)
    marks, *tiles = (lanes.function.local(one) for one in (type, *(operand.type for operand in operands)))
    for tile, operand in zip(tiles, operands, strict=True):
        lanes.builder.store(operand, tile)
    _call(lanes.function, op, lanes.width, marks, tiles)
    return lanes.builder.load(marks, typ=type)
