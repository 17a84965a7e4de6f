"""The report's section on the statements in kernels that ran here, and that a GPU's compiler would refuse."""

from typing import Any

from triton_san.report.sections import Section, distinct
from triton_san.report.text import at_most, shown_path


def _lines(entries: Any) -> list[str]:
    lines = [
        f"remove before a GPU compiles it: `{one['code']}` at {shown_path(one['file'])}:{one['line']}"
        for one in entries
    ]
    return at_most(lines, "such statements")


SECTION = Section(distinct, _lines)
