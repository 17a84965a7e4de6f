"""What a program asks of the launch: its place in the grid, the clock, and barriers."""

from triton_san.lowering import llvm
from triton_san.lowering.function import Function
from triton_san.lowering.llvm import Buffer
from triton_san.lowering.registry import statement
from triton_san.ttir.ir import Op


@statement("tt.get_program_id", "tt.get_num_programs")
def _grid(function: Function, op: Op) -> None:
    index = op.attributes["axis"] + 3 * (op.name == "tt.get_num_programs")
    function.define(op.result, Buffer(function.builder.offset(function.position, llvm.I32, index)))


@statement("san.clock")
def _clock(function: Function, op: Op) -> None:
    function.values[op.result] = function.call("clock", [], llvm.I64)


@statement("san.barrier")
def _barrier(function: Function, _: Op) -> None:
    function.call("barrier", [function.program])
