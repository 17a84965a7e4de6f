"""The report's section on faults that were seen and are not the user's, such as the habits of generated code."""

from collections import Counter
from typing import Any

from triton_san.report.sections import Section, distinct
from triton_san.report.text import counted


def _lines(entries: Any) -> list[str]:
    counts = Counter((entry["kind"], entry["reason"]) for entry in entries)
    return [f"set aside: {kind} in {counted(count, 'kernel')}, as {reason}" for (kind, reason), count in counts.items()]


SECTION = Section(distinct, _lines)
