"""Math that the runtime does a whole array at a time: Triton's own functions, and libdevice."""

from llvmlite import ir

from triton_san.lowering import llvm
from triton_san.lowering.floats import in_single_precision, libdevice_name
from triton_san.lowering.function import Function
from triton_san.lowering.lanes import Lanes
from triton_san.lowering.registry import elementwise, expansion, statement
from triton_san.lowering.target import Target
from triton_san.ttir.ir import Builder, Op, Value

_MATH = {
    **{f"math.{name}": name for name in ("exp", "exp2", "log", "log2", "sin", "cos", "erf")},
    "arith.remf": "fmod",
}


@expansion(*_MATH)
def _math(builder: Builder, op: Op, target: Target) -> Value:
    wide = in_single_precision(builder, op, target)
    return wide or builder.function(libdevice_name(_MATH[op.name], op.result), op.operands, op.result.type.element)


@expansion("tt.extern_elementwise")
def _external(builder: Builder, op: Op, target: Target) -> Value:
    return builder.value("san.function", op.operands, op.result.type, name=op.attributes["symbol"])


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
