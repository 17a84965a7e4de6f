"""Whether hints are true and descriptors well formed, in the sense in which runtime/checks/ tests them."""

from collections.abc import Iterator

from triton_san.analysis.proof.forms import Form, lane
from triton_san.analysis.proof.numbers import WIDEST, Flags, negate
from triton_san.analysis.proof.values import Path
from triton_san.ir.core import Op
from triton_san.ir.views import axis_bits

_DESCRIPTOR_ALIGNMENT = 16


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


def descriptor_flaws(op: Op, forms: list[Form], path: Path) -> Iterator[tuple[str, Flags]]:
    """The name of each fault that a `san.descriptor` can have, and where it may."""
    event, size, block = (op.attributes[name] for name in ("event", "size", "block"))
    shape, strides, rest = forms[: len(block)], forms[len(block) : 2 * len(block)], forms[2 * len(block) :]

    def is_ragged(elements: Form) -> Flags:
        return negate(elements.times(size).is_multiple_of(_DESCRIPTOR_ALIGNMENT))

    if event == "made":
        yield "descriptor-base", negate(rest[0].is_multiple_of(_DESCRIPTOR_ALIGNMENT))
        yield from (("descriptor-empty", path.may_leave(extent, 1.0, WIDEST)) for extent in shape)
        for extent, stride in zip(shape, strides[:-1], strict=False):
            yield "descriptor-stride", (extent.high > 1) & is_ragged(stride)
        return
    yield "descriptor-offset", is_ragged(rest[-1])
    if event == "stored":
        yield from (("descriptor-negative", path.may_leave(offset, 0.0, WIDEST)) for offset in rest)
        spills = is_ragged(shape[-1]) & path.may_leave(shape[-1] - rest[-1], block[-1], WIDEST)
        yield from (("descriptor-ragged", spills), ("descriptor-overrun", spills))
