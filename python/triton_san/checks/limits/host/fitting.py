"""`--fit`: whether a kernel runs on each of some cards."""

from dataclasses import replace
from typing import Any

from triton.runtime.errors import OutOfResources

from triton_san import settings
from triton_san.cards import MOST_THREADS, TENSOR_MEMORY_COLUMNS, card_for
from triton_san.checks.limits.wording import Excess, excess_finding
from triton_san.report.recorder import recorder


def excess_on(arch: int, source: Any, metadata: Any, **changes: int) -> Excess | None:
    from triton_san.compile.nvidia import needs_of

    needs = needs_of(source, metadata, arch, **changes)
    if needs.refusal:
        return Excess(arch, needs.refusal)
    demands = (
        ("shared memory", needs.shared_memory, card_for(arch).shared_memory),
        ("tensor memory", needs.tensor_memory, TENSOR_MEMORY_COLUMNS),
        ("threads", needs.warps * card_for(arch).warp_size, MOST_THREADS),
    )
    return next((Excess(arch, *demand) for demand in demands if demand[1] > demand[2]), None)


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
            raise OutOfResources(excess.needed, excess.limit, excess.resource)
