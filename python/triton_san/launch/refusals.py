"""Whether a card refuses to load a kernel. Its compiler is asked only where a cheap bound can't decide."""

from typing import Any

from triton_san import settings
from triton_san.cards import MOST_THREADS, TENSOR_MEMORY_COLUMNS, Excess, arch_name, card_for
from triton_san.process.selection import selection


def error_for(kernel: str, excess: Excess) -> Exception:
    from triton.runtime.errors import OutOfResources

    if excess.needed:
        return OutOfResources(excess.needed, excess.limit, excess.resource)
    return RuntimeError(f"{kernel} does not compile for {arch_name(excess.arch)}: {excess.resource}")


def excess_on(arch: int, source: Any, metadata: Any, **changes: int) -> Excess | None:
    """Ask the card's compiler about a kernel, with `changes` to its options."""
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


def refusal_of(source: Any, metadata: Any) -> Excess | None:
    """Return why the card of `--arch` would not load a kernel, if it wouldn't."""
    chosen = settings.current()
    arch = selection.arch or chosen.arch
    if (threads := metadata.num_warps * metadata.warp_size) > MOST_THREADS:
        return Excess(arch, "threads", threads, MOST_THREADS)
    if not chosen.cuda or metadata.surely_fits or not hasattr(source, "fn"):
        return None
    return excess_on(arch, source, metadata)
