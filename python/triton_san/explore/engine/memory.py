"""What earlier runs of the command learnt of one test."""

from __future__ import annotations

from dataclasses import dataclass, field

from triton_san.explore.engine.outcome import Outcome, Verdict
from triton_san.explore.engine.variant import Variant


@dataclass
class SearchMemory:
    """No finding is kept, only inputs: one that showed a finding always runs again."""

    witnesses: list[Variant] = field(default_factory=list)
    outcomes: dict[Variant, Outcome] = field(default_factory=dict)  # with nothing to report, the oldest first


def is_settled(outcome: Outcome) -> bool:
    """Whether a later run of the same code may pass over this input."""
    has_ended = outcome.verdict in (Verdict.RAN, Verdict.REFUSED, Verdict.STOPPED) and not outcome.is_late
    return has_ended and not outcome.findings and not outcome.unchecked
