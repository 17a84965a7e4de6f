"""The command's own part in `--explore` and `--input`. The rest is in explore/runners/."""

import argparse
from dataclasses import replace

from triton_san.report.finding import Report


def check_input(text: str) -> str:
    from triton_san.explore.engine import variant

    return str(variant.parse(text))


def check_limits(options: argparse.Namespace) -> None:
    """Raises ValueError for a wrong table, before the run."""
    if hasattr(options, "explore_table"):
        from triton_san.explore.engine import limits

        limits.read_table(options.explore_table)


def say_if_idle(report: Report, options: argparse.Namespace) -> Report:
    if not (options.explore or options.input) or "explored" in report.sections:
        return report
    option = "--input" if options.input else "--explore"
    reason = (
        f"the command ran no pytest test, so {option} did nothing; docs/explore.md shows how to wrap a script in one"
    )
    return replace(report, unchecked=[*report.unchecked, reason])
