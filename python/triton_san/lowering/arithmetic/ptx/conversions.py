"""The many forms of cvt."""

from triton_san.ir.types import FLOAT_FORMATS
from triton_san.lowering.arithmetic.ptx.floats import DIRECTED, flush, is_nan, limit, sign_of, with_sign_bit
from triton_san.lowering.arithmetic.ptx.integers import clamp_to
from triton_san.lowering.arithmetic.ptx.syntax import PtxError
from triton_san.lowering.arithmetic.ptx.table import INTEGERS, InstructionForm, instruction
from triton_san.lowering.arithmetic.ptx.terms import PtxValue, concatenate

_INTEGERS = f"s8 u8 {INTEGERS}"
_SCALARS = "f16 bf16 f32 f64"
_PAIRS = "f16x2 bf16x2"
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
# The formats that exist only in pairs, by the runtime's names for them.
_TINY = {"e4m3x2": "f8E4M3FN", "e5m2x2": "f8E5M2", "e2m3x2": "f6E2M3FN", "e3m2x2": "f6E3M2FN", "e2m1x2": "f4E2M1FN"}


def _widen(form: InstructionForm, value: PtxValue) -> PtxValue:
    """To f32 at least. Of cvt's operands, .ftz concerns only those that were f32 to begin with."""
    return flush(form, value) if value.bits == 32 else value if value.bits == 64 else value.cast("arith.extf", "f32")


def _to_whole(form: InstructionForm, value: PtxValue) -> PtxValue:
    return value.call(f"__nv_{_TO_WHOLE[form.required(_TO_WHOLE)]}{'f' * (value.bits == 32)}")


def _keep_finite(value: PtxValue, largest: int) -> PtxValue:
    return with_sign_bit(value.like(largest), sign_of(value)).unless(abs(value).compare("ule", largest), value)


def _round(form: InstructionForm, value: PtxValue, element: str) -> PtxValue:
    """From f32 or f64 to any of the ordinary formats."""
    format, direction = FLOAT_FORMATS[element], DIRECTED.get(form.choice(DIRECTED) or "")
    if format.bits >= value.bits:
        result = value.cast("arith.extf", element)
    elif direction:
        result = value.call(
            f"{'__nv_double2float' if element == 'f32' else f'to_{element}'}_{direction}", element=element
        )
    else:
        result = value.cast("arith.truncf", element)
    if "satfinite" in form:
        result = _keep_finite(result, ((1 << format.exponent_bits) - 1 << format.mantissa_bits) - 1)
    return limit(form, flush(form, result) if element == "f32" else result)


def _in_order(form: InstructionForm, sources: tuple[list[PtxValue], ...]) -> list[PtxValue]:
    """The two numbers to convert, lowest first. Of two sources, the first goes to the upper half."""
    values = [_widen(form, value) for source in reversed(sources) for value in source]
    if len(values) != 2:
        raise PtxError("it has the wrong number of operands")
    return values


@instruction("cvt", _INTEGERS, _INTEGERS, operands="T", modifiers="sat")
def _between_integers(form: InstructionForm, a: PtxValue) -> PtxValue:
    result = form.types[0]
    return clamp_to(a, result.bits, result.signed) if "sat" in form else a.resize(result.bits).with_sign(result.signed)


@instruction("cvt", "s16 u16", "s32", operands="s32 s32", modifiers="pack sat")
@instruction("cvt", "s8 u8", "s32", "b32", operands="s32 s32 b16", modifiers="pack sat")
def _to_packed_integers(form: InstructionForm, a: PtxValue, b: PtxValue, *upper_half: PtxValue) -> PtxValue:
    result = form.types[0]
    pair = concatenate([clamp_to(value, result.bits, result.signed) for value in (b, a)])
    return concatenate([pair, *upper_half])


@instruction("cvt", _INTEGERS, _SCALARS, operands="T", modifiers=f"{' '.join(_TO_WHOLE)} ftz sat")
def _to_integer(form: InstructionForm, a: PtxValue) -> PtxValue:
    result, value = form.types[0], _widen(form, a)
    whole = value if "rzi" in form else _to_whole(form, value)
    integer = whole.cast("arith.fptosi" if result.signed else "arith.fptoui", f"i{max(result.bits, 16)}")
    return clamp_to(integer.with_sign(result.signed), result.bits, result.signed)


@instruction("cvt", _SCALARS, _INTEGERS, operands="T", modifiers="rn rz rm rp ftz sat")
def _from_integer(form: InstructionForm, a: PtxValue) -> PtxValue:
    element, direction = form.types[0].element, form.choice(DIRECTED)
    if not direction:
        return limit(form, a.cast("arith.sitofp" if a.signed else "arith.uitofp", element))
    # Rounding twice in one direction is the same as rounding once.
    double = a.resize(64).call(f"__nv_{'ll' if a.signed else 'ull'}2double_{DIRECTED[direction]}", element="f64")
    return _round(form, double, element)


@instruction(
    "cvt", _SCALARS, _SCALARS, operands="T", modifiers=f"{' '.join(_TO_WHOLE)} rn rz rm rp ftz sat relu satfinite"
)
def _between_floats(form: InstructionForm, a: PtxValue) -> PtxValue:
    value = _widen(form, a)
    return _round(form, _to_whole(form, value) if form.choice(_TO_WHOLE) else value, form.types[0].element)


@instruction("cvt", _PAIRS, "f32", operands="T T", modifiers="rn rz relu satfinite", packed=True)
def _to_halves(form: InstructionForm, *sources: list[PtxValue]) -> PtxValue:
    return concatenate([_round(form, value, form.types[0].element) for value in _in_order(form, sources)])


@instruction("cvt", "tf32", "f32", operands="T", modifiers="rna rn rz relu satfinite")
def _to_tensor_float(form: InstructionForm, a: PtxValue) -> PtxValue:
    bits, rounding = a.as_bits(), form.required(("rna", "rn", "rz"))
    nudge = (bits >> 13 & 1) + 0xFFF if rounding == "rn" else 0x1000 if rounding == "rna" else 0
    result = (bits + nudge & ~0x1FFF).reinterpret("f32").unless(is_nan(a), 0x7FFFE000)
    return limit(form, _keep_finite(result, 0x7F7FE000) if "satfinite" in form else result)


@instruction("cvt", " ".join(_TINY), f"f32 {_PAIRS}", operands="T T?", modifiers="rn satfinite relu", packed=True)
def _to_tiny(form: InstructionForm, *sources: list[PtxValue]) -> PtxValue:
    result = form.types[0]
    low, high = (
        limit(form, value).call(f"to_{_TINY[result.name]}", element="i8") for value in _in_order(form, sources)
    )
    return low | high << 4 if result.width == 4 else concatenate([low, high])


@instruction("cvt", _PAIRS, " ".join(_TINY), operands="T", modifiers="rn relu")
def _from_tiny(form: InstructionForm, a: PtxValue) -> PtxValue:
    result, source = form.types
    code = a & 63 if _TINY[source.name].startswith("f6") else a
    return _round(form, code.call(f"from_{_TINY[source.name]}", element="f32"), result.element)


@instruction("cvt", "ue8m0x2", "f32 bf16x2", operands="T T?", modifiers="rz rp satfinite", packed=True)
def _to_scales(form: InstructionForm, *sources: list[PtxValue]) -> PtxValue:
    """A scale is an exponent alone. The least, 2^-127, is subnormal in f32, and 255 is NaN."""

    def scale(value: PtxValue) -> PtxValue:
        bits = abs(value).as_bits()
        if form.required(("rz", "rp")) == "rp":
            bits = (bits + 0x7FFFFF).unless(bits.compare("le", 0x400000), 0)
        return (bits >> 23).minimum(254 if "satfinite" in form else 255).unless(is_nan(value), 255).resize(8)

    return concatenate([scale(value) for value in _in_order(form, sources)])


@instruction("cvt", "bf16x2", "ue8m0x2", operands="T", modifiers="rn")
def _from_scales(form: InstructionForm, a: PtxValue) -> PtxValue:
    return _round(form, a.call("from_f8E8M0FNU", element="f32"), "bf16")
