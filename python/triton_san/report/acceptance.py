"""Tells a process which of its findings the baseline accepts. They fail no test, and halt nothing."""

from functools import cache
from typing import TYPE_CHECKING

from triton_san import settings
from triton_san.report.finding import Finding

if TYPE_CHECKING:
    from triton_san.report.baseline import Ledger


@cache
def _ledger() -> "Ledger":
    from triton_san.report.baseline import Ledger

    return Ledger.from_json(settings.current().baseline_entries)


def is_accepted(finding: Finding) -> bool:
    chosen = settings.current()
    return chosen.accepts_all or bool(chosen.baseline_entries and _ledger().entries_of(finding))
