"""Works out what a kernel's checks need, and adds to it the values that carry this at run time."""

from dataclasses import dataclass

from triton_san.abi import Checks, Use
from triton_san.analysis.effects import find_uses, mark_grid_axes
from triton_san.analysis.induction import carry_scalars
from triton_san.analysis.origins import track_origins
from triton_san.analysis.taint import Source, track_taints
from triton_san.analysis.waits import mark_waits
from triton_san.analysis.wraps import Wraps, track_wraps
from triton_san.ttir.ir import Kernel


@dataclass(frozen=True)
class Analysis:
    uses: list[Use]  # of each tensor, then of pointers of unknown origin
    sources: list[Source]
    wraps: Wraps


def analyse(kernel: Kernel, checks: Checks, unwritten: frozenset[int]) -> Analysis:
    """`unwritten` has the origins that hold values that nothing wrote."""
    carry_scalars(kernel)
    track_origins(kernel)
    mark_waits(kernel)
    uses = find_uses(kernel)
    if checks == Checks.THREAD:
        mark_grid_axes(kernel)
    sources = track_taints(kernel, unwritten) if checks == Checks.ADDRESS else []
    return Analysis(uses, sources, track_wraps(kernel))
