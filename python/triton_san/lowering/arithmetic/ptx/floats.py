"""Floating-point arithmetic. Of the approximate instructions, only division and the roots err as a card's do."""

import operator
from dataclasses import replace

from triton_san.ir.types import FLOAT_FORMATS
from triton_san.lowering.arithmetic.ptx.table import FLOATS, HALVES, InstructionForm, instruction
from triton_san.lowering.arithmetic.ptx.terms import PtxValue
from triton_san.lowering.numerics import approximations

# PTX's names for the directed roundings, and libdevice's.
DIRECTED = {"rz": "rz", "rm": "rd", "rp": "ru"}

_ROUNDINGS = "rn rz rm rp"
_SINGLE_OR_DOUBLE = "f32 f32x2 f64"
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
_APPROXIMATIONS = {"ex2": "math.exp2", "lg2": "math.log2", "sin": "math.sin", "cos": "math.cos", "rsqrt": "math.rsqrt"}


def sign_of(value: PtxValue) -> PtxValue:
    return value.as_bits() & 1 << value.bits - 1


def with_sign_bit(magnitude: PtxValue, sign: PtxValue) -> PtxValue:
    return (abs(magnitude).as_bits() | sign).reinterpret(magnitude.type.element)


def is_nan(value: PtxValue) -> PtxValue:
    return value.compare("uno", value)


def is_below_normal(value: PtxValue) -> PtxValue:
    return abs(value).as_bits().compare("lt", 1 << FLOAT_FORMATS[value.type.element].mantissa_bits)


def flush(form: InstructionForm, value: PtxValue) -> PtxValue:
    """Applies .ftz, which makes subnormals zero."""
    if "ftz" not in form:
        return value
    return value.unless(is_below_normal(value), sign_of(value).reinterpret(value.type.element))


def limit(form: InstructionForm, value: PtxValue) -> PtxValue:
    """Applies .sat, which also makes NaN zero, and .relu, which does not."""
    if "sat" in form:
        return value.unless(value.compare("ule", 0.0), 0.0).minimum(1.0)
    return value.unless(value.compare("ole", 0.0), 0.0) if "relu" in form else value


def _rounded(form: InstructionForm, name: str, first: PtxValue, *others: PtxValue) -> PtxValue:
    if direction := form.choice(DIRECTED):
        single = first.bits == 32
        name = f"fma{'f' * single}" if name == "fma" else f"{'f' if single else 'd'}{name}"
        return first.call(f"__nv_{name}_{DIRECTED[direction]}", *others)
    if name == "rcp":
        return first.like(1.0) / first
    return _ARITHMETIC[name](first, *others) if name in _ARITHMETIC else first.apply(f"math.{name}", *others)


def _by_sfu(form: InstructionForm, first: PtxValue, *others: PtxValue) -> PtxValue:
    builder = first.terms.builder
    if form.opcode in ("sqrt", "rsqrt"):
        return replace(first, value=approximations.root(builder, form.opcode, first.value))
    if form.opcode == "div" and "approx" in form:
        return first * others[0].call("sfu_rcp")
    dividend, divisor = (first, *others) if others else (first.like(1.0), first)
    return replace(first, value=approximations.divide(builder, dividend.value, divisor.value))


@instruction("add sub mul", _SINGLE_OR_DOUBLE, operands="T T", modifiers=f"{_ROUNDINGS} ftz sat")
@instruction("add sub mul", HALVES, operands="T T", modifiers="rn ftz sat")
@instruction("fma mad", _SINGLE_OR_DOUBLE, operands="T T T", modifiers=f"{_ROUNDINGS} ftz sat")
@instruction("fma", HALVES, operands="T T T", modifiers="rn ftz sat relu")
@instruction("div", "f32 f64", operands="T T", modifiers=f"{_ROUNDINGS} ftz full approx")
@instruction("rcp sqrt", "f32 f64", operands="T", modifiers=f"{_ROUNDINGS} ftz approx")
def _arithmetic(form: InstructionForm, *sources: PtxValue) -> PtxValue:
    first, *others = (flush(form, source) for source in sources)
    if "approx" in form and form.opcode == "rcp" and first.bits == 64:
        return first.call("__nv_rcp64h")
    if first.terms.has_sfu and first.type.element == "f32" and ("approx" in form or "full" in form):
        return flush(form, _by_sfu(form, first, *others))
    if "approx" in form and form.opcode == "div":  # it multiplies by a reciprocal, which can underflow
        return flush(form, first * flush(form, first.like(1.0) / others[0]))
    return limit(form, flush(form, _rounded(form, form.opcode.replace("mad", "fma"), first, *others)))


@instruction("ex2", f"f32 {HALVES}", operands="T", modifiers="approx ftz")
@instruction("lg2 sin cos", "f32", operands="T", modifiers="approx ftz")
@instruction("rsqrt", "f32 f64", operands="T", modifiers="approx ftz")
def _approximate(form: InstructionForm, a: PtxValue) -> PtxValue:
    if a.terms.has_sfu and form.opcode == "rsqrt" and a.bits == 32:
        return _by_sfu(form, flush(form, a))
    return flush(form, flush(form, a).apply(_APPROXIMATIONS[form.opcode]))


@instruction("tanh", f"f32 {HALVES}", operands="T", modifiers="approx")
def _hyperbolic_tangent(_: InstructionForm, a: PtxValue) -> PtxValue:
    return a.cast("arith.extf", "f32").call("__nv_tanhf").cast("arith.truncf", a.type.element)


@instruction("abs neg", FLOATS, operands="T", modifiers="ftz")
def _change_sign(form: InstructionForm, a: PtxValue) -> PtxValue:
    return flush(form, abs(a) if form.opcode == "abs" else -a)


@instruction("copysign", "f32 f64", operands="T T")
def _copy_sign(_: InstructionForm, sign: PtxValue, magnitude: PtxValue) -> PtxValue:
    return with_sign_bit(magnitude, sign_of(sign))


@instruction("min max", FLOATS, operands="T T T?", modifiers="ftz NaN xorsign abs")
def _extreme(form: InstructionForm, *sources: PtxValue) -> PtxValue:
    result, *others = (flush(form, abs(source) if "abs" in form else source) for source in sources)
    for other in others:
        chosen = result.apply(f"arith.{form.opcode}{'imumf' if 'NaN' in form else 'numf'}", other)
        # PTX puts -0 before +0.
        tie = result.as_bits() | other.as_bits() if form.opcode == "min" else result.as_bits() & other.as_bits()
        result = chosen.unless(result.compare("oeq", other), tie.reinterpret(result.type.element))
    return with_sign_bit(result, sign_of(sources[0]) ^ sign_of(sources[1])) if "xorsign" in form else result
