"""What a card demands of some kernels' launches, beyond the extents of the grid. Most kernels have none of these."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from triton.runtime import _allocation

from triton_san import settings
from triton_san.cards import MOST_THREADS, WARP_SIZE, card_for
from triton_san.launch.events import Grid
from triton_san.report.recorder import autotune_config, recorder

Condition = Callable[[Grid, Any], None]  # is given the stream too, and raises where a GPU would

_DESCRIPTOR_BYTES = 128  # also its alignment


def residents_of(metadata: Any) -> int:
    """The most programs that the card can hold at once, or 0 if there is no card."""
    chosen = settings.current()
    return card_for(chosen.arch).residents(metadata.num_warps) // metadata.num_ctas if chosen.cuda else 0


def report_excess(kernel: str, resource: str, needed: int, limit: int, configs: int = 0) -> None:
    from triton_san.checks.fit import Excess, excess_finding

    recorder.report(excess_finding(kernel, [Excess(settings.current().arch, resource, needed, limit)], configs))


def check_warps(metadata: Any) -> None:
    """As the kernel is loaded, just before Triton raises. A tuner passes over such a config."""
    if metadata.num_warps * WARP_SIZE > MOST_THREADS and metadata.sanitizer and autotune_config.get() is None:
        report_excess(metadata.description["name"], "threads", metadata.num_warps * WARP_SIZE, MOST_THREADS)


def _fit_card(metadata: Any, grid: Grid, stream: Any) -> None:
    if math.prod(grid) > (residents := residents_of(metadata)):
        from triton_san.checks.fit import cooperative_finding

        recorder.report(
            cooperative_finding(
                metadata.description["name"], grid, metadata.num_warps, residents, settings.current().arch
            )
        )
        raise RuntimeError("Triton Error [CUDA]: too many blocks in cooperative launch")


def _allocate_descriptors(metadata: Any, grid: Grid, stream: Any) -> None:
    """We need no such memory, but Triton's default allocator raises, and the program's own may have faults."""
    size = math.prod(grid) * metadata.num_ctas * metadata.descriptors * _DESCRIPTOR_BYTES
    _allocation._allocator.get()(max(size, 0), _DESCRIPTOR_BYTES, stream)


def _fit_cards(source: Any, metadata: Any) -> Condition:
    from triton_san.launch import fitting

    excesses = cache(lambda: fitting.excesses_of(source, metadata))
    # `host/fit.py` judges a tuner's configs together.
    return lambda grid, stream: (
        fitting.refuse(metadata.description["name"], excesses()) if autotune_config.get() is None else None
    )


def conditions_of(source: Any, metadata: Any, is_checked: bool) -> Iterator[Condition]:
    chosen = settings.current()
    if chosen.fit and is_checked and hasattr(source, "fn"):
        yield _fit_cards(source, metadata)
    elif chosen.fit and is_checked:
        recorder.note_unchecked(f"--fit needs the source of {metadata.name}, which was compiled from a file of IR")
    if getattr(metadata, "descriptors", 0):
        yield partial(_allocate_descriptors, metadata)
    if metadata.launch_cooperative_grid and chosen.cuda:
        yield partial(_fit_card, metadata)
