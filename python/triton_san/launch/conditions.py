"""What a card demands of some kernels' launches, beyond the extents of the grid. Most kernels have none of these."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from triton.runtime import _allocation

from triton_san import settings
from triton_san.cards import card_for
from triton_san.launch.events import Condition, Grid

_DESCRIPTOR_BYTES = 128  # also its alignment


def residents_of(metadata: Any) -> int:
    """The most programs that the card can hold at once, or 0 if there is no card."""
    chosen = settings.current()
    return card_for(chosen.arch).residents(metadata.num_warps) // metadata.num_ctas if chosen.cuda else 0


def _fit_card(metadata: Any, grid: Grid, stream: Any) -> None:
    if math.prod(grid) > residents_of(metadata):
        raise RuntimeError("Triton Error [CUDA]: too many blocks in cooperative launch")


def _refuse_cluster(grid: Grid, stream: Any) -> None:
    raise RuntimeError("Triton Error [CUDA]: a kernel launch error has occurred due to cluster misconfiguration")


def _allocate_descriptors(metadata: Any, grid: Grid, stream: Any) -> None:
    """Calls the program's allocator. We need no such memory, but Triton's default one raises."""
    size = math.prod(grid) * metadata.num_ctas * metadata.descriptors * _DESCRIPTOR_BYTES
    _allocation._allocator.get()(max(size, 0), _DESCRIPTOR_BYTES, stream)


def conditions_of(metadata: Any) -> Iterator[Condition]:
    if getattr(metadata, "descriptors", 0):
        yield partial(_allocate_descriptors, metadata)
    if settings.current().cuda and metadata.num_ctas > card_for(settings.current().arch).most_cluster:
        yield _refuse_cluster
    if metadata.launch_cooperative_grid and settings.current().cuda:
        yield partial(_fit_card, metadata)
