"""Launches that run for too long. The launch path keeps the time."""

from collections.abc import Iterator

from triton_san.checks.check import Check
from triton_san.diagnosis.facts import LaunchFacts
from triton_san.diagnosis.standing import describe_progress, find_standing
from triton_san.report import kinds
from triton_san.report.finding import Finding


def _findings(launch: LaunchFacts, seconds: float) -> Iterator[Finding]:
    for site in find_standing(launch):
        yield Finding(
            "timeout",
            launch.kernel.name,
            f"a launch of `{launch.kernel.name}` ran for longer than {seconds:g} s, and was ended",
            [site],
            notes=[f"the grid is {launch.grid}, and {describe_progress(launch)}"],
            help="if the launch is only slow on a CPU, give it smaller inputs or a longer --timeout",
        )


CHECK = Check(kinds=[kinds.TIMEOUT], on_timeout=_findings)
