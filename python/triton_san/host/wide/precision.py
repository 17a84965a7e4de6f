"""Finds the operation of a launch that loses most precision, by running it wide with one rounding at a time."""

import math
import time
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from triton_san import checks
from triton_san.compile.rounding import Rounding
from triton_san.diagnosis.source import frames_of, without_library
from triton_san.host.wide.launches import LaunchRecord
from triton_san.host.wide.twins import precision_of
from triton_san.host.wide.verdicts import norm
from triton_san.report.finding import Finding, Site

_MOST_SECONDS = 20  # for the search in one launch, which tries the coarsest roundings first
_TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "tf32": "TF32"}


def _run(record: LaunchRecord, kept_rounding: int | None = None) -> list[Tensor | None]:
    """Runs the wide kernel on what the real launch was given, and returns its memory."""
    assert record.call
    memory = record.wide_copies()
    record.call.run(memory, kept_rounding=kept_rounding)
    return [None if one is None else one.values for one in memory]


@dataclass(frozen=True)
class Loss:
    """How far the rounding inside one launch moves one of its outputs."""

    record: LaunchRecord
    origin: int
    exact: Tensor
    written: Tensor  # which elements the launch changed

    def error_of(self, values: Tensor) -> float:
        return norm((values.double() - self.exact)[self.written]) / (norm(self.exact[self.written]) or 1)

    @property
    def error(self) -> float:
        return self.error_of(self.record.after[self.origin])

    @property
    def bits(self) -> int:
        """The precision of the output's type."""
        return precision_of(self.record.after[self.origin].dtype)

    @property
    def is_one_rounding(self) -> bool:
        """Whether it is no more than one rounding to the type of some tensor of the launch. A narrow sum is many."""
        assert self.record.call
        if any(one.is_narrow_sum for one in self.record.call.kernel.roundings):
            return False
        floats = (one for one in self.record.before if one is not None and one.is_floating_point())
        return any(self.error <= 2.0 ** (1 - precision_of(one.dtype)) for one in floats)


def losses_in(record: LaunchRecord) -> list[Loss]:
    """Returns none for a launch whose tensors are no longer kept."""
    floats = [origin for origin, after in record.after.items() if after.is_floating_point()]
    if not (floats and record.is_checked):
        return []
    exact, losses = _run(record), []
    for origin in floats:
        before, wide = record.before[origin], exact[origin]
        assert before is not None and wide is not None
        losses.append(Loss(record, origin, wide, (wide != before.double()) & wide.isfinite()))
    return losses


def worst_rounding(loss: Loss) -> tuple[Rounding, float] | None:
    """Returns the rounding that alone gives the largest error, and that error."""
    assert loss.record.call
    errors, deadline = [], time.monotonic() + _MOST_SECONDS
    for number, rounding in enumerate(loss.record.call.kernel.roundings):
        values = _run(loss.record, number)[loss.origin]
        assert values is not None
        errors.append((rounding, loss.error_of(values)))
        if time.monotonic() > deadline:
            break
    return max((pair for pair in errors if pair[0].stack and pair[1]), key=lambda pair: pair[1], default=None)


def read_back_rounding(loss: Loss, far_worse_bits: int) -> tuple[Rounding, float] | None:
    """Returns a store whose rounding alone leaves elements far worse than their type, and their median error.

    So the kernel reads that value back, and then most of it cancels.
    """
    assert loss.record.call
    is_normal = loss.written & (loss.exact.abs() > torch.finfo(loss.record.after[loss.origin].dtype).tiny)
    for number, rounding in enumerate(loss.record.call.kernel.roundings):
        if (
            rounding.only_for_store
            and rounding.stack
            and (values := _run(loss.record, number)[loss.origin]) is not None
        ):
            errors = (values / loss.exact - 1)[is_normal].abs()
            if len(large := errors[errors.isfinite() & (errors > 2.0 ** (far_worse_bits - loss.bits))]) > 1:
                return rounding, float(large.median())
    return None


def _bits_kept(error: float, most: int) -> int:
    return max(min(math.floor(-math.log2(error)) if error else most, most), 0)


def lost_precision(
    loss: Loss, rounding: Rounding, error: float, compared: Site, consequence: str, effect: str = ""
) -> Finding:
    """Words the finding. `consequence` says what the loss does to the comparison, and `effect` to the output."""
    launch, type = loss.record.facts, _TYPES.get(rounding.element, rounding.element)
    target, lost = launch.target(loss.origin), loss.bits - _bits_kept(error, loss.bits)
    operation = f"{rounding.noun} {'to' if rounding.noun == 'conversion' else 'in'} {type}"
    if rounding.only_for_store and lost <= 1:
        message, help = (
            f"the {operation} that {target} needs is its largest error",
            "loosen the tolerance, or widen the output",
        )
    else:
        amount = f"{lost} of the {loss.bits} bits" if lost else "less than a bit"
        message = f"{'an' if operation[0] in 'ae' else 'a'} {operation} loses {amount} of {target}"
        help = {
            "tf32": 'give tl.dot input_precision="ieee" or "tf32x3", or loosen the tolerance',
            "f32": "rearrange the formula so that less cancels, or loosen the tolerance",
        }.get(rounding.element, "keep this value in float32, and widen the operands before the operation")
    site = Site(None, None, [0, 0, 0], frames_of(rounding.stack, launch.kernel.functions), label="this loses most")
    by_norm = f"{error:.1g} of its norm, and all the kernel's rounding by {loss.error:.1g}"
    notes = [
        consequence,
        effect or f"by itself it moves {target} by {by_norm}",
        *launch.tensor_notes(loss.origin),
    ]
    finding = Finding("lost-precision", launch.kernel.name, message, [without_library(site), compared], notes=notes)
    return loss.record.own(checks.in_launch(launch, replace(finding, help=help)))
