"""Words the findings of `launch-limit`."""

from triton_san.cards import Excess, arch_name, card_for, platform_of
from triton_san.process.callers import host_site
from triton_san.report.finding import Finding
from triton_san.report.text import counted


def describe(excess: Excess) -> str:
    card = f"{arch_name(excess.arch)} ({card_for(excess.arch).name})"
    if not excess.needed:
        return f"does not compile for {card}: {excess.resource}"
    return f"needs {excess.needed} {_AMOUNTS.get(excess.resource, excess.resource)}, and {card} allows {excess.limit}"


def _remedy(excess: Excess) -> list[str]:
    if excess.stages is None:
        return []
    fits = f"num_stages={excess.stages} is the largest that fits" if excess.stages else "no num_stages fits"
    return [f"{fits} on {arch_name(excess.arch)}"]


_AMOUNTS = {"shared memory": "bytes of shared memory", "tensor memory": "columns of tensor memory"}
_HELP = {
    "shared memory": "use fewer stages or smaller blocks on such a card",
    "tensor memory": "use smaller blocks on such a card",
    "programs in a cluster": "use a smaller num_ctas",
    "threads": "num_warps can be at most 32, or 16 on AMD's cards",
}


def excess_finding(kernel: str, excesses: list[Excess], configs: int = 0) -> Finding:
    """For an autotuned kernel, each excess is that of the config that comes nearest to fitting."""
    first, *others = excesses
    notes = [*_remedy(first), *(note for other in others for note in (f"it {describe(other)}", *_remedy(other)))]
    subject = f"no autotune config of `{kernel}` fits, and the nearest of {configs}" if configs > 1 else f"`{kernel}`"
    message = f"{subject} {describe(first)}"
    return Finding("launch-limit", kernel, message, [host_site()], notes=notes, help=_HELP.get(first.resource))


def cooperative_finding(kernel: str, grid: tuple[int, int, int], warps: int, residents: int, arch: int) -> Finding:
    return Finding(
        "launch-limit",
        kernel,
        f"the cooperative grid of `{kernel}` has {grid[0] * grid[1] * grid[2]} programs, and {card_for(arch).name} "
        f"holds at most {residents} of {counted(warps, 'warp')} at once",
        [host_site()],
        notes=[f"the grid is {grid}"],
        help="launch one program for each multiprocessor, and loop over the work",
        grid=list(grid),
    )


_AXES = ("first", "second", "third")


def grid_finding(kernel: str, grid: tuple[int, int, int], limits: tuple[int, int, int], arch: int) -> Finding:
    axis = next(axis for axis, extent in enumerate(grid) if not 0 < extent <= limits[axis])
    most = "2**31 - 1" if limits[0] == 2**31 - 1 else limits[0]
    help = f"put the large count on the first axis, which takes {most}" if axis else "give each program more work"
    return Finding(
        "launch-limit",
        kernel,
        f"the grid of `{kernel}` has {grid[axis]} programs on its {_AXES[axis]} axis, "
        f"and {platform_of(arch)} allows 1 to {limits[axis]}",
        [host_site()],
        notes=[f"the grid is {grid}"],
        help=help if grid[axis] > 0 else None,
        grid=list(grid),
    )
