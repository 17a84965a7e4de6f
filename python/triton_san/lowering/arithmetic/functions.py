"""Math that the runtime does a whole array at a time: Triton's own functions, and libdevice."""

import math

from llvmlite import ir

from triton_san.ir.core import Builder, Op, UnsupportedError, Value
from triton_san.ir.types import Type
from triton_san.lowering.arithmetic import symbols
from triton_san.lowering.arithmetic.floats import in_single_precision, libdevice_name, narrow, widen
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.lanes import Lanes
from triton_san.lowering.emit.registry import elementwise, expansion, statement
from triton_san.target import Target

_MATH = {f"math.{name}": name for name in ("exp", "exp2", "log", "log2", "sin", "cos", "erf")}


@expansion(*_MATH)
def _math(builder: Builder, op: Op, target: Target) -> Value:
    wide = in_single_precision(builder, op, target)
    return wide or builder.function(libdevice_name(_MATH[op.name], op.result), op.operands, op.result.type.element)


@expansion("arith.remf")
def _remainder(builder: Builder, op: Op, target: Target) -> Value:
    """Triton's `%` is not `fmod` on NVIDIA's cards: it `rounds_quotient`, so with a large one it is far off."""
    if wide := in_single_precision(builder, op, target):
        return wide
    x, y = op.operands
    if "rounds_quotient" not in op.attributes:
        return builder.function(libdevice_name("fmod", x), op.operands, x.type.element)
    quotient = builder.function(libdevice_name("trunc", x), [builder.apply("arith.divf", x, y)], x.type.element)
    left = builder.apply("math.fma", builder.apply("arith.negf", quotient), y, x)
    return builder.select(builder.compare("oeq", builder.apply("math.absf", y), math.inf), x, left)


@expansion("tile.extern_elementwise")
def _external(builder: Builder, op: Op, target: Target) -> Value:
    # The runtime has no functions on narrow floats or booleans, which only symbols passed by hand can have.
    operands = [widen(builder, operand) for operand in op.operands]
    operands = [builder.cast("arith.extui", value, "i32") if value.type.bits == 1 else value for value in operands]
    wanted = op.result.type
    type = wanted.of("f32" if wanted.is_narrow_float else "i32" if wanted.bits == 1 else wanted.element)
    symbol = op.attributes["symbol"]
    result = _call(builder, symbol, operands, type, target) if operands else None
    if result is None:
        types = ", ".join(operand.type.element for operand in op.operands)
        raise UnsupportedError(f"the external function {symbol}({types}) -> {wanted.element}", op.stack)
    return builder.compare("ne", result, 0) if wanted.bits == 1 else narrow(builder, result, wanted.element)


def _call(builder: Builder, symbol: str, operands: list[Value], type: Type, target: Target) -> Value | None:
    name = symbols.nvidia_name(symbol, operands[0].type)
    if name in symbols.BITCASTS and [operand.type.bits for operand in operands] == [type.bits]:
        return builder.cast("arith.bitcast", operands[0], type.element)
    operation, arity = symbols.OPERATIONS.get((name, type.element), ("", 0))
    if [operand.type for operand in operands] == [type] * arity:
        return builder.apply(operation, *operands)
    # AMD's and LLVM's counts of bits have the width of their operand.
    element = "i32" if name in symbols.COUNTS and type.is_integer else type.element
    if not target.has_function(f"{name}:{','.join([element, *(operand.type.element for operand in operands)])}"):
        return None
    result = builder.function(name, operands, element)
    return builder.cast("arith.extui" if type.bits > result.type.bits else "arith.trunci", result, type.element)


def _import_name(op: Op) -> str:
    signature = ",".join(llvm.memory_type(value.type).intrinsic_name for value in (op.result, *op.operands))
    return f"{op.attributes['name']}:{signature}"


@statement("san.function")
def _on_tiles(function: Function, op: Op) -> None:
    operands = [function.uniform(operand) for operand in op.operands]
    if all(operand is not None for operand in operands):
        function.values[op.result] = _on_lanes(Lanes(function), op, *operands)
        return
    buffers = [function.in_memory(operand) for operand in op.operands]
    function.cost += op.result.type.lanes
    function.call_import(_import_name(op), [op.result.type.lanes, function.result_buffer(op.result), *buffers])


@elementwise("san.function")
def _on_lanes(lanes: Lanes, op: Op, *operands: ir.Value) -> ir.Value:
    function, type = lanes.function, lanes.type(op.result.type)
    slots = [function.local(one) for one in (type, *(operand.type for operand in operands))]
    for slot, operand in zip(slots[1:], operands, strict=True):
        lanes.builder.store(operand, slot)
    function.call_import(_import_name(op), [lanes.width, *slots])
    return lanes.builder.load(slots[0], typ=type)
