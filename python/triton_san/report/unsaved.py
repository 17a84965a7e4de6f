"""The report's section on the changes to files that a dry run did not save."""

from typing import Any

from triton_san.report.sections import Section, distinct
from triton_san.report.text import at_most, counted, shown_path


def _lines(entries: Any) -> list[str]:
    lines = [f"not saved: a real run would have {entry['change']} {shown_path(entry['file'])}" for entry in entries]
    return at_most(lines, "changes to files")


SECTION = Section(distinct, _lines, lambda entries: f"{counted(len(entries), 'change')} to files not saved")
