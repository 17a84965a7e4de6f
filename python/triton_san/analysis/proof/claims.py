"""Whether a hint to the compiler is true, in the sense in which runtime/checks/hints.cpp tests it."""

from triton_san.analysis.proof.forms import Form, lane
from triton_san.analysis.proof.numbers import Flags, negate
from triton_san.ir.core import Op
from triton_san.ir.views import axis_bits


def _steps_by(form: Form, shape: tuple[int, ...], axis: int, step: int) -> Flags:
    """Whether each lane is `step` more than the one before it along an axis."""
    bits = axis_bits(shape, axis)
    position = lane(tuple(bits))
    flags = form.terms.get(position, 0.0) == step
    for variable, scale in form.terms.items():
        if variable is not position and any(bit in bits for bit in variable.view):
            flags = flags & ((scale == 0) | (variable.low == variable.high))
    return flags


def may_be_false(hint: Op, form: Form) -> Flags:
    type, name, claims = hint.operands[0].type, hint.attributes["hint"], hint.attributes["claims"]
    axes = [axis for axis, extent in enumerate(type.shape) if extent > 1]
    if name == "multiple_of":
        # Only the lanes that start a run count.
        for axis in axes:
            position = lane(tuple(axis_bits(type.shape, axis)))
            form = form - Form(0.0, {position: _steps_by(form, type.shape, axis, type.step) * float(type.step)})
        wanted = [form.is_multiple_of(claim) for claim in claims if claim > 1]
    else:
        step = type.step if name == "max_contiguous" else 0
        wanted = [_steps_by(form, type.shape, axis, step) for axis in axes if axis < len(claims) and claims[axis] > 1]
    fails = False
    for flags in wanted:
        fails = fails | negate(flags)
    return fails
