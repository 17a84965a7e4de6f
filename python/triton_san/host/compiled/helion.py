"""Helion generates Triton through Inductor's code cache, with a comment that gives the source of each statement."""

import linecache
import os
import re
import sys
from pathlib import Path

from triton_san.report.finding import Frame

_SOURCE_COMMENT = re.compile(r"\s*# src\[(.+?):(\d+)\]: (.*)")


def use_default_configs() -> None:
    """Its tuner would time thousands of configs in other processes."""
    os.environ.setdefault("HELION_AUTOTUNE_EFFORT", "none")


def is_helions(frame: Frame) -> bool:
    return "helion" in sys.modules and any(map(_SOURCE_COMMENT.match, linecache.getlines(frame.file)))


def _find(name: str, line: int, text: str) -> tuple[str, str, int] | None:
    """The comment has no folder, so its text tells files of one name apart."""
    files = (str(vars(module).get("__file__")) for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    for file in files:
        lines = linecache.getlines(file)[:line] if Path(file).name == name else []
        if len(lines) == line and lines[-1].strip() == text.strip():
            functions = re.findall(r"^\s*def (\w+)", "".join(lines), re.MULTILINE)
            return functions[-1] if functions else "<module>", file, line
    return None


def places_of(frame: Frame) -> list[tuple[str, str, int]]:
    """A statement of several lines has a comment for each, and the first is wanted."""
    comment = None
    for line in reversed(linecache.getlines(frame.file)[: frame.line]):
        if found := _SOURCE_COMMENT.match(line):
            comment = found
        elif comment and not line.lstrip().startswith("# src["):
            break
    place = comment and _find(comment[1], int(comment[2]), comment[3])
    return [place] if place else []
