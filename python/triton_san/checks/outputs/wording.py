"""Words the findings of `unwritten-output`."""

import math
from dataclasses import dataclass
from typing import Any

from triton_san.description import Description
from triton_san.process.callers import host_site
from triton_san.report import kinds
from triton_san.report.finding import Finding, Frame
from triton_san.report.text import counted, place

_KIND = kinds.UNWRITTEN_OUTPUT.name


def _slice(flags: Any) -> str | None:
    """The flagged positions of one axis, if they are evenly spaced."""
    (positions,) = flags.nonzero()
    first, last = int(positions[0]), int(positions[-1])
    step = int(positions[1]) - first if len(positions) > 1 else 1
    if (positions[1:] - positions[:-1] != step).any():
        return None
    if len(positions) in (1, len(flags)):
        return str(first) if len(positions) < len(flags) else ":"
    return f"{first}:{last + 1}{f':{step}' * (step > 1)}"


def _name_elements(flags: Any) -> str:
    """Describes the true elements of a numpy array of booleans."""
    if flags.all():
        return "any element"
    axes = range(flags.ndim)
    shadows = [flags.any(axis=tuple(other for other in axes if other != axis)) for axis in axes]
    slices = list(filter(None, map(_slice, shadows)))
    if len(slices) == flags.ndim and math.prod(int(shadow.sum()) for shadow in shadows) == flags.sum():
        return f"[{', '.join(slices)}]"
    positions = flags.nonzero()
    first, last = ([int(along[end]) for along in positions] for end in (0, -1))
    return f"some from {first} to {last}"


@dataclass(frozen=True)
class Receiver:
    """The pointer parameter of a kernel through which a storage was passed."""

    kernel: Description
    parameter: str
    writes: bool


def unwritten_finding(
    operation: str, dtype: str, flags: Any, receiver: Receiver, allocated_at: Frame | None
) -> Finding:
    kernel, name = receiver.kernel.name, receiver.parameter
    notes = [f"{operation} reads {dtype}{list(flags.shape)}, of which nothing wrote {_name_elements(flags)}"]
    for root in receiver.kernel.functions[-1:]:
        notes.append(f"the kernel is at {place(Frame(root.name, root.file, root.line))}")
    if allocated_at:
        notes.append(f"the tensor was allocated, and not filled, at {place(allocated_at)}")
    return Finding(
        _KIND,
        kernel,
        f"torch computes on {counted(int(flags.sum()), 'element')} that `{kernel}` left unwritten in `{name}`",
        [host_site(argument=name, access="read")],
        notes=notes,
        help="check the grid and the store's mask, or use torch.zeros"
        if receiver.writes
        else f"the kernel has no store through `{name}`",
    )
