"""What a program asks of the launch: its place in the grid, the clock, and barriers."""

from triton_san.ir.core import Op
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.registry import statement


@statement("tile.get_program_id", "tile.get_num_programs")
def _grid(function: Function, op: Op) -> None:
    index = op.attributes["axis"] + 3 * (op.name == "tile.get_num_programs")
    function.define(op.result, StoredTile(function.builder.offset(function.position, llvm.I32, index)))


@statement("san.clock")
def _clock(function: Function, op: Op) -> None:
    function.values[op.result] = function.call("clock", [], llvm.I64)


@statement("san.barrier")
def _barrier(function: Function, _: Op) -> None:
    function.call("barrier", [function.worker])
