"""Moves and integer arithmetic."""

from triton_san.lowering.arithmetic.ptx.table import BITS, FLOATS, INTEGERS, InstructionForm, instruction
from triton_san.lowering.arithmetic.ptx.terms import PtxValue

_PACKED_TOO = f"{INTEGERS} s16x2 u16x2"
_WORDS = "s32 u32"


def clamp_to(value: PtxValue, bits: int, signed: bool) -> PtxValue:
    """The nearest integer of another type."""
    magnitude_bits = bits - signed
    if value.signed and (not signed or bits < value.bits):
        value = value.maximum(-(1 << magnitude_bits) if signed else 0)
    if magnitude_bits < value.bits - value.signed:
        value = value.minimum((1 << magnitude_bits) - 1)
    return value.resize(bits).with_sign(signed)


@instruction("mov", f"pred b8 {BITS} {INTEGERS} {FLOATS}", operands="T")
def _move(_: InstructionForm, source: PtxValue) -> PtxValue:
    return source


@instruction("add sub", _PACKED_TOO, operands="T T", modifiers="sat cc")
@instruction("addc subc", INTEGERS, operands="T T", modifiers="cc")
def _add(form: InstructionForm, a: PtxValue, b: PtxValue) -> PtxValue:
    adds = "sub" not in form.opcode
    if "sat" in form:
        left, right = a.resize(64), b.resize(64)
        return clamp_to(left + right if adds else left - right, a.bits, a.signed)
    a = a.with_sign(False)
    result = a + b if adds else a - b
    carry = result.compare("lt" if adds else "gt", a)
    if form.opcode.endswith("c") and form.flags.carry:
        partial, incoming = result, form.flags.carry.resize(a.bits)
        result = partial + incoming if adds else partial - incoming
        carry |= result.compare("lt" if adds else "gt", partial)
    if "cc" in form:
        form.flags.carry = carry
    return result


def _high_product(a: PtxValue, b: PtxValue) -> PtxValue:
    if a.bits < 64:
        return (a.resize(2 * a.bits) * b.resize(2 * a.bits) >> a.bits).resize(a.bits)
    high = a.apply("tile.mulhiui", b)
    return high - (a >> 63 & b) - (b >> 63 & a) if a.signed else high


def _product(form: InstructionForm, a: PtxValue, b: PtxValue) -> PtxValue:
    part = form.required(("lo", "hi", "wide"))
    if form.opcode.endswith("24"):
        a, b = ((factor << 8 >> 8).resize(64) for factor in (a, b))
        return (a * b >> (16 if part == "hi" else 0)).resize(32)
    if part == "wide":
        return a.resize(2 * a.bits) * b.resize(2 * a.bits)
    return a * b if part == "lo" else _high_product(a, b)


instruction("mul", INTEGERS, operands="T T", modifiers="lo hi")(_product)
instruction("mul", f"s16 u16 {_WORDS}", operands="T T", modifiers="wide")(_product)
instruction("mul24", _WORDS, operands="T T", modifiers="lo hi")(_product)


@instruction("mad madc", INTEGERS, operands="T T T", modifiers="lo hi cc")
@instruction("mad", f"s16 u16 {_WORDS}", operands="T T W", modifiers="wide")
@instruction("mad24", _WORDS, operands="T T T", modifiers="lo hi")
def _multiply_add(form: InstructionForm, a: PtxValue, b: PtxValue, c: PtxValue) -> PtxValue:
    return _add(form, _product(form, a, b), c)


@instruction("div rem", INTEGERS, operands="T T")
def _divide(form: InstructionForm, a: PtxValue, b: PtxValue) -> PtxValue:
    return (a / b if form.opcode == "div" else a % b).unless(b.compare("eq", 0), -1)


@instruction("min max", _PACKED_TOO, operands="T T", modifiers="relu")
def _extreme(form: InstructionForm, a: PtxValue, b: PtxValue) -> PtxValue:
    result = a.minimum(b) if form.opcode == "min" else a.maximum(b)
    return result.maximum(0) if "relu" in form else result


@instruction("abs neg", "s16 s32 s64", operands="T")
def _change_sign(form: InstructionForm, a: PtxValue) -> PtxValue:
    return abs(a) if form.opcode == "abs" else -a


@instruction("sad", INTEGERS, operands="T T T")
def _add_distance(_: InstructionForm, a: PtxValue, b: PtxValue, c: PtxValue) -> PtxValue:
    return a.maximum(b) - a.minimum(b) + c


@instruction("dp4a", _WORDS, _WORDS, operands="D T T")
@instruction("dp2a", _WORDS, _WORDS, operands="D T T", modifiers="lo hi")
def _dot_product(form: InstructionForm, a: PtxValue, b: PtxValue, c: PtxValue) -> PtxValue:
    count = 4 if form.opcode == "dp4a" else 2
    for left, right in zip(a.split(32 // count, count), b.split(8, 4)[2 * ("hi" in form) :], strict=False):
        c += left.with_sign(a.signed).resize(32) * right.with_sign(b.signed).resize(32)
    return c
