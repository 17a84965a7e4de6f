"""Launches that a card would refuse. They are found on the host, before any program runs."""

from triton_san.cards import GRID_LIMITS
from triton_san.checks.check import Check
from triton_san.process.callers import host_site
from triton_san.report.finding import Finding
from triton_san.report.kinds import BOTH, ERROR, Kind

_AXES = ("first", "second", "third")


def grid_finding(kernel: str, grid: tuple[int, int, int]) -> Finding:
    axis = next(axis for axis, extent in enumerate(grid) if not 0 < extent <= GRID_LIMITS[axis])
    help = "put the large count on the first axis, which takes 2**31 - 1" if axis else "give each program more work"
    return Finding(
        "launch-limit",
        kernel,
        f"the grid of `{kernel}` has {grid[axis]} programs on its {_AXES[axis]} axis, "
        f"and CUDA allows 1 to {GRID_LIMITS[axis]}",
        [host_site()],
        notes=[f"the grid is {grid}"],
        help=help if grid[axis] > 0 else None,
        grid=list(grid),
    )


CHECK = Check(kinds=[Kind("launch-limit", ERROR, "A launch exceeds the card's limits.", BOTH)])
