"""`triton-san explain KIND`: that kind's section of the manual."""

import re
from pathlib import Path

from triton_san.report.kinds import KINDS

_MANUAL = Path(__file__).with_name("findings.md")  # in a checkout, a link to docs/findings.md
_LINK = re.compile(r"\[([^][]+)]\((?:[\w-]+\.md)?(?:#[\w-]+)?\)")


def section(name: str) -> str:
    kind = KINDS[name]
    found = re.search(rf"^## `?{name}`?\n(.*?)(?=^## |\Z)", _MANUAL.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    body = _LINK.sub(r"\1", found[1].strip()) if found else kind.meaning
    return f"## {name}\n\n{kind.severity.capitalize()}, under {' and '.join(kind.tools)}.\n\n{body}"


def run(name: str | None) -> int:
    print(section(name) if name else "\n".join(f"{one.name:24}{one.severity:9}{one.meaning}" for one in KINDS.values()))
    return 0
