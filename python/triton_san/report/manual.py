"""The manual's section on each kind of finding, for `triton-san explain` and SARIF's rules."""

import re
from functools import cache
from pathlib import Path

from triton_san.report.kinds import KINDS

_MANUAL = Path(__file__).with_name("findings.md")  # in a checkout, a link to docs/findings.md
_EXAMPLE = re.compile(r"^Example: \[(\w+)\.py]\(.*\)$", re.MULTILINE)
_LINK = re.compile(r"\[([^][]+)]\((?:[\w-]+\.md)?(?:#[\w-]+)?\)")


def _report_of(example: re.Match[str]) -> str:
    return f"```\n{(_MANUAL.parent / 'examples' / f'{example[1]}.txt').read_text('utf-8')}```"


@cache
def section(name: str) -> str:
    """The manual's text on a kind, with the report of its example."""
    kind = KINDS[name]
    found = re.search(rf"^## `?{name}`?\n(.*?)(?=^## |\Z)", _MANUAL.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    body = _EXAMPLE.sub(_report_of, _LINK.sub(r"\1", found[1].strip())) if found else kind.meaning
    return f"## {name}\n\n{kind.severity.capitalize()}, under {' and '.join(kind.tools)}.\n\n{body}"


def list_of_kinds() -> str:
    return "\n".join(f"{kind.name:24}{kind.severity:9}{kind.meaning}" for kind in KINDS.values())
