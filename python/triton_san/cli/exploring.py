"""The command's own part in `--explore` and `--input`. The rest is in explore/runners/."""

import argparse
import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from triton_san.report import journal
from triton_san.report.finding import Report

_PYTHON, _PLAIN_FLAG = re.compile(r"python[\d.]*"), re.compile(r"-[bBuOsq]+|-[WX].+")
# The current folder is no part of a script's path.
_EXPLORE_SCRIPT = (
    "import sys; sys.path[:] = filter(None, sys.path); from triton_san.explore.runners import script; script.main()"
)


def check_input(text: str) -> str:
    from triton_san.explore.engine import variant

    return str(variant.parse(text))


def check_limits(options: argparse.Namespace) -> None:
    """Raises ValueError for a wrong table, before the run."""
    if hasattr(options, "explore_table"):
        from triton_san.explore.engine import limits

        limits.read_table(options.explore_table)


def script_explorer(command: list[str], directory: Path, options: argparse.Namespace) -> list[str] | None:
    """Returns the command that explores a plain script, if this one launched kernels and ran no pytest test."""
    if not (options.explore or options.input):
        return None
    report = journal.gather(directory, "")
    if "explored" in report.sections or not report.launches:
        return None
    flags = list(takewhile(_PLAIN_FLAG.fullmatch, command[1:]))
    script = command[1 + len(flags) : 2 + len(flags)]
    if not (_PYTHON.fullmatch(Path(command[0]).name) and script and Path(script[0]).is_file()):
        return None
    return [command[0], *flags, "-c", _EXPLORE_SCRIPT, str(len(flags)), *command[1:]]


def say_if_idle(report: Report, options: argparse.Namespace) -> Report:
    if not (options.explore or options.input) or "explored" in report.sections:
        return report
    option = "--input" if options.input else "--explore"
    reason = (
        f"the command ran no pytest test, and is no `python SCRIPT` that launches a kernel, so {option} did nothing"
    )
    return replace(report, unchecked=[*report.unchecked, reason])
