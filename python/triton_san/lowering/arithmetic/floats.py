"""Floating-point arithmetic and conversions.

A narrow float is widened to f32, worked on there and rounded back. f32 has more than twice their
precision, so for `+ - * /` and square roots that is the correctly rounded result.
"""

from llvmlite import ir

from triton_san.abi import Level
from triton_san.ir.core import FLOAT_PREDICATES, Builder, Op, Value, constant_of
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.lanes import Lanes
from triton_san.lowering.emit.registry import elementwise, expansion
from triton_san.target import Target

_BINARY = {
    "arith.addf": "fadd",
    "arith.subf": "fsub",
    "arith.mulf": "fmul",
    **dict.fromkeys(("arith.divf", "tile.precise_divf", "tile.approx_divf"), "fdiv"),
}
_EXTREMES = {"arith.minnumf": "<", "arith.maxnumf": ">", "arith.minimumf": "<", "arith.maximumf": ">"}
_INTRINSICS = {"math.sqrt": "sqrt", "tile.precise_sqrt": "sqrt"}
# Without these instructions LLVM would call libm once for each lane.
_NEEDS_AVX2 = {"math.floor": "floor", "math.ceil": "ceil", "math.fma": "fma"}
_TOWARD_ZERO = 0


def widen(builder: Builder, value: Value) -> Value:
    return builder.cast("arith.extf", value, "f32") if value.type.is_narrow_float else value


def narrow(builder: Builder, value: Value, element: str) -> Value:
    return builder.cast("arith.truncf", value, element) if value.type.is_float else value


def libdevice_name(name: str, value: Value) -> str:
    return f"__nv_{name}{'f' * (value.type.bits == 32)}"


@expansion(*_BINARY, *_EXTREMES, *_INTRINSICS, "arith.cmpf", "arith.fptosi", "arith.fptoui")
def in_single_precision(builder: Builder, op: Op, target: Target) -> Value | None:
    if not op.operands[0].type.is_narrow_float:
        return None
    type = op.result.type.of("f32") if op.result.type.is_float else op.result.type
    wide = builder.value(op.name, [widen(builder, operand) for operand in op.operands], type, **op.attributes)
    return narrow(builder, wide, op.result.type.element)


@expansion(*_NEEDS_AVX2)
def _by_level(builder: Builder, op: Op, target: Target) -> Value | None:
    type = op.result.type
    if type.is_narrow_float and op.name == "math.fma":
        return builder.function(f"fma_{type.element}", op.operands, type.element)
    if type.is_narrow_float or target.level >= Level.AVX2:
        return in_single_precision(builder, op, target)
    return builder.function(libdevice_name(_NEEDS_AVX2[op.name], op.result), op.operands, type.element)


@expansion("math.rsqrt")
def _reciprocal_root(builder: Builder, op: Op, target: Target) -> Value:
    one = builder.constant(op.result.type, 1.0)
    return builder.apply("arith.divf", one, builder.apply("math.sqrt", *op.operands))


def _are_opposites(lowest: Value, highest: Value) -> bool:
    low, high = constant_of(lowest), constant_of(highest)
    if low is not None and high is not None:
        return low ^ high == 1 << lowest.type.bits - 1 and lowest.type.lanes > 1
    negation = lowest.made_by("arith.subf")
    return negation is not None and constant_of(negation.operands[0]) == 0 and negation.operands[1] is highest


@expansion("tile.clampf")
def _clamp(builder: Builder, op: Op, target: Target) -> Value:
    value, lowest, highest = op.operands
    kind = "imumf" if op.attributes["propagateNan"] else "numf"
    if _are_opposites(lowest, highest):  # an H100 has one instruction for this, which turns a NaN into the upper bound
        return builder.apply(f"arith.max{kind}", builder.apply(f"arith.min{kind}", value, highest), lowest)
    return builder.apply(f"arith.min{kind}", builder.apply(f"arith.max{kind}", value, lowest), highest)


def _is_inline(element: str, target: Target) -> bool:
    return element == "bf16" or (element == "f16" and target.level >= Level.AVX2)


@expansion("arith.extf", "arith.truncf", "tile.fp_to_fp")
def _convert(builder: Builder, op: Op, target: Target) -> Value:
    value, wanted = op.operands[0], op.result.type
    if value.type.is_narrow_float:
        source = value.type.element
        value = (
            builder.cast("san.widen", value, "f32")
            if _is_inline(source, target)
            else builder.function(f"from_{source}", [value], "f32")
        )
    if value.type.bits <= wanted.bits:
        return builder.cast("san.widen", value, wanted.element)
    if op.attributes.get("rounding") == _TOWARD_ZERO:
        return builder.function(f"to_{wanted.element}_rz", [value], wanted.element)
    if wanted.bits == 32 or (value.type.bits == 32 and _is_inline(wanted.element, target)):
        return builder.cast("san.narrow", value, wanted.element)
    return builder.function(f"to_{wanted.element}", [value], wanted.element)


@expansion("arith.sitofp", "arith.uitofp")
def _to_narrow_float(builder: Builder, op: Op, target: Target) -> Value | None:
    value, wanted, signed = op.operands[0], op.result.type, op.name == "arith.sitofp"
    if not wanted.is_narrow_float:
        return None
    # Rounding twice is harmless if the first is exact, or if only numbers past the format's range need it.
    if value.type.bits <= 16 or wanted.element != "bf16":
        return narrow(builder, builder.cast(op.name, value, "f32"), wanted.element)
    wide = builder.cast("arith.extsi" if signed else "arith.extui", value, "i64")
    return builder.function(f"{'signed' if signed else 'unsigned'}_to_{wanted.element}", [wide], wanted.element)


@elementwise("san.widen")
def _widen(lanes: Lanes, op: Op, value: ir.Value) -> ir.Value:
    builder, source = lanes.builder, op.operands[0].type.element
    if source == "bf16":
        bits = builder.convert("zext", value, llvm.I32)
        return builder.convert("bitcast", builder.shl(bits, llvm.constant(bits.type, 16)), llvm.FLOAT)
    if source == "f16":
        value = builder.convert("bitcast", value, ir.HalfType())
    return builder.fpext(value, lanes.type(op.result.type))


@elementwise("san.narrow")
def _narrow(lanes: Lanes, op: Op, value: ir.Value) -> ir.Value:
    builder, wanted = lanes.builder, op.result.type.element
    if wanted == "f32":
        return builder.convert("fptrunc", value, llvm.FLOAT)
    if wanted == "f16":
        return builder.convert("bitcast", builder.convert("fptrunc", value, ir.HalfType()), llvm.I16)
    bits = builder.convert("bitcast", value, llvm.I32)
    one, sixteen, almost_half = (llvm.constant(bits.type, number) for number in (1, 16, 0x7FFF))
    to_even = builder.add(almost_half, builder.and_(builder.lshr(bits, sixteen), one))
    rounded = builder.lshr(builder.add(bits, to_even), sixteen)
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.convert("trunc", builder.select(is_nan, llvm.constant(bits.type, 0x7FFF), rounded), llvm.I16)


@elementwise(*_BINARY)
def _binary(lanes: Lanes, op: Op, left: ir.Value, right: ir.Value) -> ir.Value:
    return getattr(lanes.builder, _BINARY[op.name])(left, right)


@elementwise(*_EXTREMES)
def _extreme(lanes: Lanes, op: Op, left: ir.Value, right: ir.Value) -> ir.Value:
    """LLVM would narrow its own intrinsics back to f16, and then call libm once for each lane."""
    builder, tested = lanes.builder, right if op.name.endswith("numf") else left
    right_if_unordered = builder.select(builder.fcmp_ordered(_EXTREMES[op.name], left, right), left, right)
    return builder.select(builder.fcmp_unordered("uno", tested, tested), left, right_if_unordered)


@elementwise(*_INTRINSICS, *_NEEDS_AVX2)
def _intrinsic(lanes: Lanes, op: Op, *operands: ir.Value) -> ir.Value:
    return lanes.builder.intrinsic((_INTRINSICS | _NEEDS_AVX2)[op.name], *operands)


@elementwise("arith.negf", "math.absf")
def _change_sign(lanes: Lanes, op: Op, value: ir.Value) -> ir.Value:
    builder, negates, sign = lanes.builder, op.name == "arith.negf", 1 << op.result.type.bits - 1
    if not op.result.type.is_narrow_float:
        return builder.fneg(value) if negates else builder.intrinsic("fabs", value)
    return (
        builder.xor(value, llvm.constant(value.type, sign))
        if negates
        else builder.and_(value, llvm.constant(value.type, sign - 1))
    )


@elementwise("arith.cmpf")
def _compare(lanes: Lanes, op: Op, left: ir.Value, right: ir.Value) -> ir.Value:
    return lanes.builder.fcmp_ordered(FLOAT_PREDICATES[op.attributes["predicate"]], left, right)


@elementwise("arith.sitofp", "arith.uitofp")
def _from_integer(lanes: Lanes, op: Op, value: ir.Value) -> ir.Value:
    return getattr(lanes.builder, op.name.removeprefix("arith."))(value, lanes.type(op.result.type))


@elementwise("arith.fptosi", "arith.fptoui")
def _to_integer(lanes: Lanes, op: Op, value: ir.Value) -> ir.Value:
    """Saturates, as a GPU does. That has no 8-bit conversion, and cuts down a 16-bit one."""
    builder, signed, wanted = lanes.builder, op.name == "arith.fptosi", lanes.type(op.result.type)
    bits = max(op.result.type.bits, 16)
    type = llvm.vector_of(ir.IntType(bits), lanes.width)
    lowest, beyond = (-(1 << bits - 1), 1 << bits - 1) if signed else (0, 1 << bits)
    for_nan = 1 << bits - 1 if 64 in (bits, op.operands[0].type.bits) else 0  # PTX's rule for `cvt`
    result = (builder.fptosi if signed else builder.fptoui)(value, type)
    for predicate, limit, clamped in (("<=", lowest, lowest), (">=", beyond, beyond - 1), ("uno", 0, for_nan)):
        outside = builder.fcmp_ordered(predicate, value, llvm.constant(value.type, float(limit)))
        result = builder.select(outside, llvm.constant(type, clamped), result)
    return builder.trunc(result, wanted)
