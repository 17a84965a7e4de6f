"""Logic, shifts, fields of bits and permutations of bytes."""

import operator
from functools import reduce

from triton_san.lowering.arithmetic.ptx.syntax import PtxError
from triton_san.lowering.arithmetic.ptx.table import BITS, INTEGERS, InstructionForm, instruction
from triton_san.lowering.arithmetic.ptx.terms import PtxValue, concatenate

_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
# The four selectors among which each of prmt's modes chooses.
_PERMUTATIONS = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}


def combine(name: str, a: PtxValue, b: PtxValue) -> PtxValue:
    return _LOGIC[name](a, b)


@instruction("and or xor", f"pred {BITS}", operands="T T")
def _logic(form: InstructionForm, a: PtxValue, b: PtxValue) -> PtxValue:
    return combine(form.opcode, a, b)


@instruction("not", f"pred {BITS}", operands="T")
@instruction("cnot", BITS, operands="T")
def _not(form: InstructionForm, a: PtxValue) -> PtxValue:
    return ~a if form.opcode == "not" else a.compare("eq", 0).resize(a.bits)


@instruction("lop3", "b32", operands="T T T T")
def _any_logic(_: InstructionForm, a: PtxValue, b: PtxValue, c: PtxValue, table: PtxValue) -> PtxValue:
    """Writes the truth table as an exclusive or of products."""
    if (truth := table.known) is None:
        raise PtxError("its truth table must be a constant")
    result = a.like(0)
    for subset in range(8):
        if sum(truth >> row & 1 for row in range(8) if row & subset == row) % 2:
            factors = [factor for bit, factor in enumerate((c, b, a)) if subset >> bit & 1]
            result ^= reduce(operator.and_, factors) if factors else -1
    return result


def _amount(count: PtxValue, value: PtxValue) -> PtxValue:
    return (count.minimum(value.bits) if value.bits < 32 else count).resize(value.bits)


@instruction("shl shr", f"{BITS} {INTEGERS}", operands="T u32")
def _shift(form: InstructionForm, a: PtxValue, count: PtxValue) -> PtxValue:
    return a << _amount(count, a) if form.opcode == "shl" else a >> _amount(count, a)


def _in_range(form: InstructionForm, count: PtxValue) -> PtxValue:
    return count & 31 if form.required(("wrap", "clamp")) == "wrap" else count.minimum(32)


@instruction("shf", "b32", operands="T T u32", modifiers="l r wrap clamp")
def _funnel_shift(form: InstructionForm, low: PtxValue, high: PtxValue, count: PtxValue) -> PtxValue:
    count = _in_range(form, count)
    rest = count.like(32) - count
    return high << count | low >> rest if form.required(("l", "r")) == "l" else high << rest | low >> count


@instruction("bmsk", "b32", operands="T T", modifiers="wrap clamp")
def _mask(form: InstructionForm, start: PtxValue, length: PtxValue) -> PtxValue:
    return ~(start.like(-1) << _in_range(form, length)) << _in_range(form, start)


@instruction("szext", "s32 u32", operands="T u32", modifiers="wrap clamp")
def _extend(form: InstructionForm, a: PtxValue, length: PtxValue) -> PtxValue:
    spare = length.like(32) - _in_range(form, length)
    return a << spare >> spare


def _field(value: PtxValue, start: PtxValue, length: PtxValue) -> tuple[PtxValue, PtxValue]:
    return (start & 255).resize(value.bits), (length & 255).resize(value.bits)


@instruction("bfe", "s32 s64 u32 u64", operands="T u32 u32")
def _extract(_: InstructionForm, a: PtxValue, start: PtxValue, length: PtxValue) -> PtxValue:
    start, length = _field(a, start, length)
    spare = length.like(a.bits) - length.minimum(a.bits)
    return a >> start << spare >> spare


@instruction("bfi", "b32 b64", operands="T T u32 u32")
def _insert(_: InstructionForm, field: PtxValue, into: PtxValue, start: PtxValue, length: PtxValue) -> PtxValue:
    start, length = _field(into, start, length)
    mask = ~(into.like(-1) << length) << start
    return into & ~mask | field << start & mask


def _count(name: str, a: PtxValue) -> PtxValue:
    return a.call(f"__nv_{name}{'ll' * (a.bits == 64)}", element=None if name == "brev" else "i32")


@instruction("popc clz brev", "b32 b64", operands="T")
def _count_or_reverse(form: InstructionForm, a: PtxValue) -> PtxValue:
    return _count(form.opcode, a)


@instruction("bfind", "s32 s64 u32 u64", operands="T", modifiers="shiftamt")
def _find_highest(form: InstructionForm, a: PtxValue) -> PtxValue:
    zeros = _count("clz", a ^ a >> a.bits - 1 if a.signed else a)
    return zeros.unless(zeros.compare("eq", a.bits), -1) if "shiftamt" in form else zeros.like(a.bits - 1) - zeros


def _known_byte(low: PtxValue, high: PtxValue, selector: int) -> PtxValue:
    byte = ((high if selector & 4 else low) >> 8 * (selector & 3)).resize(8)
    return byte.with_sign(True) >> 7 if selector & 8 else byte


def _byte(low: PtxValue, high: PtxValue, selector: PtxValue) -> PtxValue:
    byte = (low.unless((selector & 4).compare("ne", 0), high) >> (selector & 3) * 8).resize(8)
    return byte.unless((selector & 8).compare("ne", 0), byte.with_sign(True) >> 7)


@instruction("prmt", "b32", operands="T T T", modifiers=" ".join(_PERMUTATIONS))
def _permute(form: InstructionForm, low: PtxValue, high: PtxValue, selectors: PtxValue) -> PtxValue:
    if mode := form.choice(_PERMUTATIONS):
        selectors = (low.terms.constant("i64", _PERMUTATIONS[mode]) >> ((selectors & 3) * 16).resize(64)).resize(32)
    if (known := selectors.known) is not None:
        return concatenate([_known_byte(low, high, known >> 4 * index) for index in range(4)])
    return concatenate([_byte(low, high, selectors >> 4 * index) for index in range(4)])
