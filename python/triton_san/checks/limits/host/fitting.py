"""`--fit`: whether a kernel runs on each of some cards."""

from dataclasses import replace
from typing import Any

from triton_san import settings
from triton_san.cards import Excess
from triton_san.checks.limits.wording import excess_finding
from triton_san.launch.refusals import error_for, excess_on
from triton_san.report.recorder import recorder


def with_remedy(excess: Excess, source: Any, metadata: Any) -> Excess:
    if excess.resource != "shared memory":
        return excess
    fewer = range(metadata.num_stages - 1, 0, -1)
    fitting = (count for count in fewer if not excess_on(excess.arch, source, metadata, num_stages=count))
    return replace(excess, stages=next(fitting, 0))


def excesses_of(source: Any, metadata: Any) -> list[Excess]:
    found = (excess_on(arch, source, metadata) for arch in settings.current().fit)
    return [with_remedy(excess, source, metadata) for excess in found if excess]


def refuse(kernel: str, excesses: list[Excess], configs: int = 0) -> None:
    """Reports them all. The launch goes on, unless the card that we stand in for would raise."""
    if excesses:
        recorder.report(excess_finding(kernel, excesses, configs))
    for excess in excesses:
        if excess.arch == settings.current().arch and excess.needed:
            raise error_for(kernel, excess)
