"""What the reruns of a failed test and of a failed script have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

from triton_san import settings
from triton_san.host.wide import failures
from triton_san.launch.tuning import naming
from triton_san.report import comparisons
from triton_san.report.finding import Finding, Frame
from triton_san.report.kinds import Fact
from triton_san.report.recorder import recorder
from triton_san.report.text import place

ADVICE = "`triton-san asan --wide` judges it in the run itself"

_TIMES_AS_LONG, _LEAST_SECONDS, _MOST_SECONDS = 10, 60, 600


def is_wanted() -> bool:
    """Whether this process should rerun what fails. A sandboxed one is a rerun itself, or has no true values."""
    chosen = settings.current()
    return "asan" in chosen.tools and chosen.is_gathered and not (chosen.wide or chosen.is_sandboxed)


def time_allowed(seconds: float) -> float:
    """Returns the bound on a rerun, given how long the run that failed took."""
    return min(max(_TIMES_AS_LONG * seconds, _LEAST_SECONDS), _MOST_SECONDS)


def leave_unjudged(error: BaseException, reason: str) -> None:
    if position := failures.failure_position(error):
        reason = f"{reason}; {ADVICE}"
        where = place(Frame(position.function, position.file, position.line))
        recorder.add_fact(comparisons.NAME, [comparisons.entry(where, comparisons.NOT_JUDGED, reason, True)])


def submit(findings: Iterable[Finding]) -> None:
    """Reports a wide run's findings about comparisons. This process has had its other findings itself."""
    for finding in findings:
        if finding.has(Fact.FROM_WIDE_RUN) and len(finding.sites) > 1:
            with naming(finding.config):
                recorder.report(finding)


def pass_on(error: BaseException, findings: Iterable[Finding], entries: Sequence[dict[str, Any]], ending: str) -> None:
    """Reports what a rerun made of the failure. `ending` says how it ended, should it have made nothing of it."""
    submit(findings)
    if failed := [one for one in entries if one["failed"]]:
        recorder.add_fact(comparisons.NAME, failed)
    elif isinstance(error, AssertionError):
        leave_unjudged(error, f"in a sandboxed rerun {ending}")
