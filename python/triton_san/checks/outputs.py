"""Torch computes on elements that nothing wrote, in a tensor that a kernel was given; see host/outputs.py."""

import math
from collections.abc import Sequence
from typing import Any

from triton_san.checks.check import Check
from triton_san.diagnosis.accesses import Tainted
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.process import storages
from triton_san.process.callers import host_site
from triton_san.report.finding import Finding, Frame
from triton_san.report.kinds import ASAN, WARNING, Kind
from triton_san.report.text import counted, place

_KIND = "unwritten-output"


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
    """`flags` is a numpy array of booleans."""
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


def unwritten_finding(
    operation: str, dtype: str, flags: Any, given: storages.Given, allocated_at: Frame | None
) -> Finding:
    kernel, name = given.receiver.kernel, given.receiver.parameter
    notes = [f"{operation} reads {dtype}{list(flags.shape)}, of which nothing wrote {_name_elements(flags)}"]
    if given.receiver.defined_at:
        notes.append(f"the kernel is at {place(given.receiver.defined_at)}")
    if allocated_at:
        notes.append(f"the tensor was allocated, and not filled, at {place(allocated_at)}")
    return Finding(
        _KIND,
        kernel,
        f"torch computes on {counted(int(flags.sum()), 'element')} that `{kernel}` left unwritten in `{name}`",
        [host_site(argument=name, access="read")],
        notes=notes,
        help="check the grid and the store's mask, or use torch.zeros"
        if given.receiver.writes
        else f"the kernel has no store through `{name}`",
    )


def _may_have_cost_writes(launch: LaunchFacts, fault: Fault[object]) -> bool:
    if fault.name.startswith("special") or (isinstance(fault.details, Tainted) and not fault.details.in_address):
        return False
    traits = launch.kernel.sites[fault.site].traits
    return bool(traits.writes or traits.waited or fault.name == "assertion")


def _excuse_outputs(launch: LaunchFacts, faults: Sequence[Fault[object]]) -> None:
    """What a stray store or a stopped program leaves unwritten is part of that finding."""
    if any(_may_have_cost_writes(launch, fault) for fault in faults):
        storages.excuse({tensor.storage.start for tensor in launch.tensors})


CHECK = Check(
    kinds=[Kind(_KIND, WARNING, "Torch computes on elements of a kernel's tensor that nothing wrote.", ASAN)],
    on_end=_excuse_outputs,
)
