"""Integer and pointer arithmetic, constants and selects. Nothing here can trap or be undefined."""

from llvmlite import ir

from triton_san.ir.core import COMPARISON_SIGNS, PREDICATES, Op
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.lanes import Lanes
from triton_san.lowering.emit.registry import elementwise

_BINARY = {
    "arith.addi": "add",
    "arith.subi": "sub",
    "arith.muli": "mul",
    "arith.andi": "and_",
    "arith.ori": "or_",
    "arith.xori": "xor",
}
_EXTREMES = {"arith.minsi": "smin", "arith.maxsi": "smax", "arith.minui": "umin", "arith.maxui": "umax"}
_CASTS = {
    "arith.extsi": "sext",
    "arith.extui": "zext",
    "arith.trunci": "trunc",
    **dict.fromkeys(("arith.bitcast", "tile.bitcast", "tile.int_to_ptr", "tile.ptr_to_int"), "bitcast"),
}


@elementwise("arith.constant")
def _constant(lanes: Lanes, op: Op) -> ir.Value:
    return llvm.from_bits(lanes.type(op.result.type), op.attributes["value"])


@elementwise("ub.poison")
def _poison(lanes: Lanes, op: Op) -> ir.Value:
    return llvm.constant(lanes.type(op.result.type), 0)


@elementwise("arith.select")
def _select(lanes: Lanes, _: Op, condition: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
    return lanes.builder.select(condition, yes, no)


@elementwise(*_BINARY)
def _binary(lanes: Lanes, op: Op, left: ir.Value, right: ir.Value) -> ir.Value:
    return getattr(lanes.builder, _BINARY[op.name])(left, right)


@elementwise(*_EXTREMES)
def _extreme(lanes: Lanes, op: Op, left: ir.Value, right: ir.Value) -> ir.Value:
    return lanes.builder.intrinsic(_EXTREMES[op.name], left, right)


@elementwise(*_CASTS)
def _cast(lanes: Lanes, op: Op, value: ir.Value) -> ir.Value:
    return getattr(lanes.builder, _CASTS[op.name])(value, lanes.type(op.result.type))


@elementwise("arith.cmpi")
def _compare(lanes: Lanes, op: Op, left: ir.Value, right: ir.Value) -> ir.Value:
    predicate = PREDICATES[op.attributes["predicate"]]
    compare = lanes.builder.icmp_signed if predicate[0] == "s" else lanes.builder.icmp_unsigned
    return compare(COMPARISON_SIGNS[predicate[-2:]], left, right)


@elementwise("math.absi")
def _absolute(lanes: Lanes, _: Op, value: ir.Value) -> ir.Value:
    return lanes.builder.intrinsic("abs", value, llvm.I1(0))


@elementwise("tile.addptr")
def _advance(lanes: Lanes, op: Op, pointer: ir.Value, offset: ir.Value) -> ir.Value:
    builder = lanes.builder
    return builder.add(
        pointer, builder.mul(builder.sext(offset, pointer.type), llvm.constant(pointer.type, op.result.type.step))
    )


@elementwise("tile.mulhiui")
def _high_product(lanes: Lanes, op: Op, left: ir.Value, right: ir.Value) -> ir.Value:
    builder, bits = lanes.builder, op.result.type.bits
    product = builder.mul(*(builder.convert("zext", value, ir.IntType(2 * bits)) for value in (left, right)))
    return builder.trunc(builder.lshr(product, llvm.constant(product.type, bits)), left.type)


@elementwise("arith.shli", "arith.shrui", "arith.shrsi")
def _shift(lanes: Lanes, op: Op, value: ir.Value, amount: ir.Value) -> ir.Value:
    """A shift by the width or more shifts every bit out, as in PTX."""
    builder, most = lanes.builder, llvm.constant(value.type, op.result.type.bits - 1)
    if op.name == "arith.shrsi":
        return builder.ashr(value, builder.intrinsic("umin", amount, most))
    shifted = (builder.shl if op.name == "arith.shli" else builder.lshr)(value, amount)
    return builder.select(builder.icmp_unsigned(">", amount, most), llvm.constant(value.type, 0), shifted)


@elementwise("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
def _divide(lanes: Lanes, op: Op, dividend: ir.Value, divisor: ir.Value) -> ir.Value:
    """A division by zero gives all ones, as on a GPU."""
    builder, type, signed = lanes.builder, dividend.type, op.name.endswith("si")
    one, all_ones = llvm.constant(type, 1), llvm.constant(type, -1)
    is_zero = builder.icmp_unsigned("==", divisor, llvm.constant(type, 0))
    negates = builder.icmp_unsigned("==", divisor, all_ones) if signed else None  # which can overflow
    safe = builder.select(builder.or_(is_zero, negates) if negates else is_zero, one, divisor)
    if lanes.width > 1 and op.result.type.bits <= 32 and not isinstance(divisor, ir.Constant):
        # x86 has no vector division of integers, and doubles give these quotients exactly.
        doubles = (builder.convert("sitofp" if signed else "uitofp", value, llvm.DOUBLE) for value in (dividend, safe))
        quotient = (builder.fptosi if signed else builder.fptoui)(builder.fdiv(*doubles), type)
    else:
        quotient = (builder.sdiv if signed else builder.udiv)(dividend, safe)
    by_zero = all_ones
    if op.result.type.bits == 64:  # a GPU divides in 32 bits when the operands fit
        low_ones = llvm.constant(type, 0xFFFFFFFF)
        by_zero = builder.select(builder.icmp_unsigned("<=", dividend, low_ones), low_ones, all_ones)
    if op.name.startswith("arith.rem"):
        return builder.select(is_zero, by_zero, builder.sub(dividend, builder.mul(quotient, safe)))
    if negates:
        quotient = builder.select(negates, builder.sub(llvm.constant(type, 0), dividend), quotient)
    return builder.select(is_zero, by_zero, quotient)
