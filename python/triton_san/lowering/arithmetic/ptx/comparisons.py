"""Comparisons, and the instructions that choose by them."""

from triton_san.ir.types import FLOAT_FORMATS
from triton_san.lowering.arithmetic.ptx.bits import combine
from triton_san.lowering.arithmetic.ptx.floats import flush, is_below_normal, is_nan
from triton_san.lowering.arithmetic.ptx.syntax import PtxError
from triton_san.lowering.arithmetic.ptx.table import BITS, FLOATS, HALVES, INTEGERS, InstructionForm, instruction
from triton_san.lowering.arithmetic.ptx.terms import PtxValue, concatenate

_PLAIN = ("eq", "ne", "lt", "le", "gt", "ge")
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_FLOAT = {
    **{name: f"o{name}" for name in _PLAIN},
    **{f"{name}u": f"u{name}" for name in _PLAIN},
    "num": "ord",
    "nan": "uno",
}
_JOINS = ("and", "or", "xor")
_MODIFIERS = " ".join((*_FLOAT, *_UNSIGNED, *_JOINS, "ftz"))
_CLASSES = ("finite", "infinite", "number", "notanumber", "normal", "subnormal")
_ANY = f"{BITS} {INTEGERS} {FLOATS}"


def _holds(form: InstructionForm, a: PtxValue, b: PtxValue) -> PtxValue:
    if a.type.is_float:
        return flush(form, a).compare(_FLOAT[form.required(_FLOAT)], flush(form, b))
    relation = form.required((*_PLAIN, *_UNSIGNED))
    return a.with_sign(False).compare(_UNSIGNED[relation], b) if relation in _UNSIGNED else a.compare(relation, b)


def _join(form: InstructionForm, truths: list[PtxValue], predicate: list[PtxValue] | None) -> list[PtxValue]:
    join = form.choice(_JOINS)
    if bool(join) != bool(predicate):
        raise PtxError("a third source goes with one of .and, .or and .xor")
    return [combine(join, truth, predicate[0]) for truth in truths] if join and predicate else truths


@instruction("setp", _ANY, operands="T T pred?", modifiers=_MODIFIERS, packed=True)
def _set_predicates(
    form: InstructionForm, a: list[PtxValue], b: list[PtxValue], predicate: list[PtxValue] | None = None
) -> list[PtxValue]:
    """The second destination gets the answer for the upper halves, or else the opposite of the first."""
    truths = [_holds(form, left, right) for left, right in zip(a, b, strict=True)]
    return _join(form, truths if len(truths) == 2 else [truths[0], ~truths[0]], predicate)


@instruction("set", f"s16 u16 s32 u32 f32 {HALVES}", _ANY, operands="T T pred?", modifiers=_MODIFIERS, packed=True)
def _set(
    form: InstructionForm, a: list[PtxValue], b: list[PtxValue], predicate: list[PtxValue] | None = None
) -> PtxValue:
    truths = _join(form, [_holds(form, left, right) for left, right in zip(a, b, strict=True)], predicate)
    result = form.types[0]
    if result.element in FLOAT_FORMATS:
        return concatenate([truth.terms.constant(result.element, 0.0).unless(truth, 1.0) for truth in truths])
    return concatenate([truth.with_sign(True).resize(result.bits // len(truths)) for truth in truths])


@instruction("testp", "f32 f64", operands="T", modifiers=" ".join(_CLASSES))
def _classify(form: InstructionForm, a: PtxValue) -> PtxValue:
    format = FLOAT_FORMATS[a.type.element]
    infinity = (1 << format.exponent_bits) - 1 << format.mantissa_bits
    finite, subnormal = abs(a).compare("olt", infinity), is_below_normal(a) & a.compare("one", 0.0)
    # Zero counts as normal.
    answers = finite, abs(a).compare("oeq", infinity), ~is_nan(a), is_nan(a), finite & ~subnormal, subnormal
    return answers[_CLASSES.index(form.required(_CLASSES))]


@instruction("selp", f"{BITS} {INTEGERS} f32 f64", operands="T T pred")
def _select(_: InstructionForm, yes: PtxValue, no: PtxValue, condition: PtxValue) -> PtxValue:
    return no.unless(condition, yes)


@instruction("slct", f"{BITS} {INTEGERS} f32 f64", "s32 f32", operands="D D T", modifiers="ftz")
def _select_by_sign(form: InstructionForm, yes: PtxValue, no: PtxValue, chooser: PtxValue) -> PtxValue:
    return no.unless(
        flush(form, chooser).compare("oge", 0.0) if chooser.type.is_float else chooser.compare("ge", 0), yes
    )
