"""The index of checks, and the steps at which they all have their say.

The command line reads their kinds, so no check imports torch, Triton or llvmlite as it loads.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module

import msgspec

from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.analysis.taint import Source, track_taints
from triton_san.checks.check import Check
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.ir.core import Kernel
from triton_san.process.callers import user_frame
from triton_san.report.finding import Finding
from triton_san.report.kinds import Kind
from triton_san.target import Target

_INDEX = (
    "bounds",
    "overflow",
    "division",
    "shifts",
    "unwritten",
    "gathers",
    "specials",
    "padding",
    "outputs",
    "stale",
    "hints",
    "assertions",
    "races",
    "lane_conflicts",
    "barriers",
    "buffers",
    "sum_order",
    "asynchrony",
    "deadlocks",
    "timeouts",
    "streams",
    "graphs",
    "pointers",
    "descriptors",
    "limits",
    "fit",
    "sanitizer",
)
CHECKS: list[Check] = [import_module(f"{__name__}.{name}").CHECK for name in _INDEX]
_EXPLAINERS = {name: explainer for check in CHECKS for name, explainer in check.explainers.items()}
STEADY_FAULTS = {name for name, explainer in _EXPLAINERS.items() if explainer.is_steady}


def instrument(kernel: Kernel, target: Target) -> list[Source]:
    """Adds to an analysed kernel what its checks need. Returns the sources of its taints, by bit."""

    def is_reported(kind: Kind) -> bool:
        return target.tool.name.lower() in kind.tools and (kind.by_default or kind.name in target.enabled)

    active = [check for check in CHECKS if not check.kinds or any(map(is_reported, check.kinds))]
    for check in active:
        check.prepare(kernel, target)
    sources = track_taints(kernel, target, [rule for check in active for rule in check.taints])
    for check in CHECKS:
        check.instrument(kernel, target)
    return sources


def _with_typed_details(launch: LaunchFacts, fault: Fault[object]) -> Fault[object]:
    name = launch.kernel.sources[fault.cause].cause if fault.name == "taint" else fault.name
    return replace(fault, name=name, details=msgspec.convert(fault.details, _EXPLAINERS[name].details))


def read_faults(launch: LaunchFacts, text: bytes, has_ended: bool) -> list[Fault[object]]:
    """The faults that the runtime has handed over, but for those that yield to a graver one."""

    def accesses(fault: Fault[object]) -> set[tuple[int, int]]:
        return {(fault.site, fault.origin), (fault.cause, fault.other_origin)} - {(-1, UNKNOWN_ORIGIN)}

    def yields(fault: Fault[object]) -> bool:
        graver = _EXPLAINERS[fault.name].yields_to
        return any(other.name == graver and accesses(other) & accesses(fault) for other in faults)

    faults = [_with_typed_details(launch, fault) for fault in msgspec.json.decode(text, type=list[Fault[object]])]
    if launch.kernel.replays:
        faults = [fault for fault in faults if _EXPLAINERS[fault.name].in_replay]
    for check in CHECKS if has_ended else ():
        check.on_end(launch, faults)
    return [fault for fault in faults if not yields(fault)]


def needs_replay(label: str) -> bool:
    return any([check.needs_replay(label) for check in CHECKS])


def in_launch(launch: LaunchFacts, finding: Finding, count: int = 1) -> Finding:
    """The finding, with what every report says of its launch."""
    notes, constants = list(finding.notes), ", ".join(f"{name}={value}" for name, value in launch.constants.items())
    if constants and launch.is_tensor_note(notes[-1] if notes else ""):
        notes[-1] += f"; {constants}"
    elif constants:
        notes.append(constants)
    grid = list(launch.grid)
    return replace(finding, count=count, notes=notes, grid=grid, constants=launch.constants, launched_at=user_frame())


def explain(launch: LaunchFacts, faults: Sequence[Fault[object]]) -> Iterator[tuple[Finding, Callable[[], str | None]]]:
    """Each finding, and a way to get the sanitizer runtime's own report of it."""
    for fault in faults:
        explainer = _EXPLAINERS[fault.name]
        if finding := explainer.explain(launch, fault):
            yield in_launch(launch, finding, fault.count), partial(explainer.confirm, launch, fault)
        if implied := explainer.implies(launch, fault):
            yield in_launch(launch, implied, fault.count), lambda: None
