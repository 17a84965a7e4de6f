"""`tl.device_print`."""

from triton_san.lowering import llvm
from triton_san.lowering.floats import widen
from triton_san.lowering.function import Function
from triton_san.lowering.registry import expansion, statement
from triton_san.lowering.target import Target
from triton_san.ttir.ir import Builder, Op, Value

_NOTHING, _SIGNED, _UNSIGNED, _HEXADECIMAL, _DOUBLE, _POINTER = range(6)  # as in runtime/core/print.cpp


@expansion("tt.print")
def _print_each(builder: Builder, op: Op, target: Target) -> list[Value]:
    prefix = op.attributes["prefix"]
    if not op.operands:
        builder.op("san.print", prefix=prefix, style=_NOTHING)
    for index, (value, signed) in enumerate(zip(op.operands, op.attributes["isSigned"], strict=True)):
        if value.type.is_pointer:
            style = _POINTER
        elif op.attributes["hex"]:
            style = _HEXADECIMAL
        elif value.type.is_float:
            value, style = builder.cast("arith.extf", widen(builder, value), "f64"), _DOUBLE
        else:
            style = _SIGNED if signed else _UNSIGNED
        builder.op("san.print", [value], prefix=prefix + f"(operand {index}) " * (len(op.operands) > 1), style=style)
    return []


@statement("san.print")
def _print(function: Function, op: Op) -> None:
    value = op.operands[0] if op.operands else None
    layout = [value.type.size, len(value.type.shape), *value.type.shape] if value else [0, 0]
    prefix = function.constant_data(llvm.I8, op.attributes["prefix"].encode(errors="surrogateescape") + b"\0")
    facts = function.constant_data(llvm.I64, [op.attributes["style"], *layout])
    function.call("print", [function.program, prefix, value and function.in_memory(value), facts])
