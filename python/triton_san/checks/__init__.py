"""The index of checks, and the steps at which they all have their say.

Nothing outside this package imports a check by name. A check is a module, or a package if it has a host side, and its
`CHECK` says what it does. The checks load when they are first needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from triton_san.abi import UNKNOWN_ORIGIN, Tool
from triton_san.checks.check import Check, Explainer
from triton_san.process.callers import user_frame

if TYPE_CHECKING:
    from triton_san.analysis.taint import TaintOrigin
    from triton_san.diagnosis.facts import Fault, LaunchFacts
    from triton_san.ir.core import Kernel
    from triton_san.report.finding import Finding
    from triton_san.report.kinds import Kind
    from triton_san.target import Target

INDEX = (
    "bounds",
    "overflow",
    "division",
    "shifts",
    "unwritten",
    "gathers",
    "specials",
    "padding",
    "outputs",
    "residue",
    "agreement",
    "saved_tensors",
    "hints",
    "promises",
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
    "sanitizer",
)

_UNEXPLAINED: Explainer[Any] = Explainer(dict, lambda launch, fault: None)  # the runtime has a check that we lack


def _load(name: str) -> Check:
    return import_module(f"{__name__}.{name}").CHECK


@cache
def _all() -> list[Check]:
    return list(map(_load, INDEX))


@cache
def fault_facts(name: str) -> Explainer[Any]:
    """What is known of a fault of the runtime's, or of a taint rule."""
    return next((check.explainers[name] for check in _all() if name in check.explainers), _UNEXPLAINED)


def is_taint(name: str) -> bool:
    return any(rule.name == name for check in _all() for rule in check.taints)


def host_sides(tools: Sequence[str] = ()) -> Iterator[str]:
    """Yields the modules that watch the program, for some tools or for any."""
    for name in (name for name in INDEX if Path(__file__).with_name(name).is_dir()):
        check = _load(name)
        if check.host_side and (not tools or any(tool in kind.tools for kind in check.kinds for tool in tools)):
            yield f"{__name__}.{name}.{check.host_side}"


def instrument(kernel: Kernel, target: Target) -> list[TaintOrigin]:
    """Adds to an analysed kernel what its checks need. Returns the sources of its taints, by bit."""
    from triton_san.analysis.taint import track_taints

    def is_reported(kind: Kind) -> bool:
        is_sought = any(Tool[name.upper()] in target.tool for name in kind.tools)
        return is_sought and (kind.by_default or kind.name in target.enabled)

    active = [check for check in _all() if not check.kinds or any(map(is_reported, check.kinds))]
    for check in active:
        check.prepare(kernel, target)
    sources = track_taints(kernel, target, [rule for check in active for rule in check.taints])
    for check in _all():
        check.instrument(kernel, target)
    return sources


def read_faults(launch: LaunchFacts, text: bytes, has_ended: bool) -> list[Fault[object]]:
    """Decodes the faults that the runtime has handed over."""
    import msgspec

    from triton_san.diagnosis.facts import Fault

    def with_details(fault: Fault[object]) -> Fault[object]:
        name = launch.kernel.sources[fault.cause].cause if fault.name == "taint" else fault.name
        return replace(fault, name=name, details=msgspec.convert(fault.details, fault_facts(name).details))

    decoded = map(with_details, msgspec.json.decode(text, type=list[Fault[object]]))
    faults = [fault for fault in decoded if not launch.kernel.replays or fault_facts(fault.name).in_replay]
    for check in _all() if has_ended else ():
        check.on_end(launch, faults)
    return faults


def gravest(faults: Sequence[Fault[object]]) -> list[Fault[object]]:
    """The faults of one launch, but for those that yield to a graver one of the same access."""

    def accesses(fault: Fault[object]) -> set[tuple[int, int]]:
        return {(fault.site, fault.origin), (fault.cause, fault.other_origin)} - {(-1, UNKNOWN_ORIGIN)}

    def yields(fault: Fault[object]) -> bool:
        graver = fault_facts(fault.name).yields_to
        return any(other.name == graver and accesses(other) & accesses(fault) for other in faults)

    return [fault for fault in faults if not yields(fault)]


def on_timeout(launch: LaunchFacts, seconds: float) -> list[Finding]:
    return [finding for check in _all() for finding in check.on_timeout(launch, seconds)]


def read_logs(logs: Sequence[Path]) -> list[Finding]:
    return [finding for check in _all() for finding in check.read_logs(logs)]


def needs_replay(label: str) -> bool:
    return any([check.needs_replay(label) for check in _all()])


def in_launch(launch: LaunchFacts, finding: Finding, count: int = 1) -> Finding:
    """The finding, with what every report says of its launch."""
    notes, constants = list(finding.notes), launch.describe_constants(finding.sites)
    if constants and launch.is_tensor_note(notes[-1] if notes else ""):
        notes[-1] += f"; {constants}"
    elif constants:
        notes.append(constants)
    grid = list(launch.grid)
    return replace(finding, count=count, notes=notes, grid=grid, constants=launch.constants, launched_at=user_frame())


def explain(
    launch: LaunchFacts,
    faults: Sequence[Fault[object]],
    follow: Callable[[LaunchFacts, Fault[object], Finding], Finding] | None = None,
) -> Iterator[tuple[Finding, Callable[[], str | None]]]:
    """Each finding, and a way to get the sanitizer runtime's own report of it. `follow` adds a finding's trail."""
    findings = [fault_facts(fault.name).explain(launch, fault) for fault in faults]
    for fault, finding in zip(faults, findings, strict=True):
        explainer = fault_facts(fault.name)
        if finding:
            finding = finding.with_derailed(filter(None, findings))
            finding = follow(launch, fault, finding) if follow else finding
            yield in_launch(launch, finding, fault.count), partial(explainer.confirm, launch, fault)
        if implied := explainer.implies(launch, fault):
            yield in_launch(launch, implied, fault.count), lambda: None
