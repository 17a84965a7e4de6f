"""Turns the runtime's bare facts about a fault into a finding that explains it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.backend.callers import user_frame
from triton_san.backend.diagnosis import memory, races, values
from triton_san.backend.diagnosis.facts import Fault, Launch
from triton_san.backend.diagnosis.verdicts import settle_live_reports
from triton_san.report.finding import Finding

__all__ = ["Launch", "explain", "settle_live_reports", "with_implied", "without_echoes"]

# By the runtime's name for the fault, or that of `with_implied`.
_EXPLAINERS: dict[str, Callable[[Launch, Fault], Finding]] = {
    "out-of-bounds": memory.out_of_bounds,
    "too-wide": memory.too_wide,
    "outside-view": memory.outside_view,
    "misaligned-access": memory.misaligned,
    "integer-overflow": values.overflow,
    "taint": values.taint,
    "unwritten-update": values.unwritten_update,
    "assertion": values.assertion,
    "false-hint": values.false_hint,
    "false-assumption": values.false_assumption,
    "data-race": races.race,
    "same-value-race": races.race,
    "missing-barrier": races.missing_barrier,
    "lane-conflict": races.lane_conflict,
    "deadlock": races.deadlock,
}
_GRAVER = {"outside-view": "out-of-bounds", "same-value-race": "data-race"}
_VERDICTS = {"out-of-bounds": memory.ask_asan, "data-race": races.ask_tsan, "same-value-race": races.ask_tsan}


def without_echoes(faults: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drops a warning about an access that has an error of the same family: the one fix mends both."""

    def accesses(fault: dict[str, Any]) -> set[tuple[int, int]]:
        return {(fault["site"], fault["origin"]), (fault["cause"], fault["other_origin"])} - {(-1, UNKNOWN_ORIGIN)}

    def is_echo(fault: dict[str, Any]) -> bool:
        return any(
            other["kind"] == _GRAVER.get(fault["kind"]) and accesses(other) & accesses(fault) for other in faults
        )

    return [fault for fault in faults if not is_echo(fault)]


def with_implied(launch: Launch, faults: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Adds the faults that another one would hide until it is mended."""
    wide = [fault for fault in faults if memory.is_too_wide(launch, Fault(**fault))]
    return faults + [fault | {"kind": "too-wide"} for fault in wide]


def explain(launch: Launch, fields: dict[str, Any]) -> tuple[Finding, Callable[[], str | None]]:
    """The finding, and a way to get the sanitizer runtime's own report of it."""
    fault = Fault(**fields)
    finding = _EXPLAINERS[fault.kind](launch, fault)
    notes, constants = list(finding.notes), ", ".join(f"{name}={value}" for name, value in launch.constants.items())
    if constants and launch.is_tensor_note(notes[-1] if notes else ""):
        notes[-1] += f"; {constants}"
    elif constants:
        notes.append(constants)
    finding = replace(
        finding,
        count=fault.count,
        notes=notes,
        grid=list(launch.grid),
        constants=launch.constants,
        launched_at=user_frame(),
    )
    return finding, lambda: _VERDICTS[fault.kind](launch, fault) if fault.kind in _VERDICTS else None
