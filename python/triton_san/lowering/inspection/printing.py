"""`tl.device_print`, and the prints that are markers for the tape."""

from triton_san.abi import PrintStyle
from triton_san.ir import markers
from triton_san.ir.core import Builder, Op, Value
from triton_san.lowering.arithmetic.floats import widen
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.registry import expansion, statement
from triton_san.target import Target


@expansion("tile.print")
def _print_each(builder: Builder, op: Op, target: Target) -> list[Value]:
    if "marker" in op.attributes:
        markers.record(builder, op.attributes["marker"], op.operands, op.attributes["urgency"])
        return []
    prefix = op.attributes["prefix"]
    if not op.operands:
        builder.op("san.print", prefix=prefix, style=PrintStyle.NOTHING)
    for index, (value, signed) in enumerate(zip(op.operands, op.attributes["isSigned"], strict=True)):
        if value.type.is_pointer:
            style = PrintStyle.POINTER
        elif op.attributes["hex"]:
            style = PrintStyle.HEXADECIMAL
        elif value.type.is_float:
            value, style = builder.cast("arith.extf", widen(builder, value), "f64"), PrintStyle.DOUBLE
        else:
            style = PrintStyle.SIGNED if signed else PrintStyle.UNSIGNED
        builder.op("san.print", [value], prefix=prefix + f"(operand {index}) " * (len(op.operands) > 1), style=style)
    return []


@statement("san.print")
def _print(function: Function, op: Op) -> None:
    value = op.operands[0] if op.operands else None
    layout = [value.type.size, len(value.type.shape), *value.type.shape] if value else [0, 0]
    prefix = function.constant_data(llvm.I8, op.attributes["prefix"].encode(errors="surrogateescape") + b"\0")
    facts = function.constant_data(llvm.I64, [op.attributes["style"], *layout])
    function.call("print", [function.worker, prefix, value and function.in_memory(value), facts])
