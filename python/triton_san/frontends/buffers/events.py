"""Tells the runtime of asynchronous operations and of what orders partitions; see runtime/partitions/."""

from collections.abc import Sequence

from triton_san.abi import UNPLACED, Async
from triton_san.analysis.flow import is_out_of_order
from triton_san.frontends.buffers.tiles import Tile, Tiles
from triton_san.ir.core import Builder, Kernel, walk
from triton_san.ir.types import BOOL

BUFFER_SHIFT = 32  # the bits of an address above these number its buffer


def announce(tiles: Tiles, event: Async, *operands: Tile | int, placement: int = UNPLACED, **facts: object) -> None:
    """The event happens if the conditions hold, which must be scalars. `abi.Async` lists the operands."""
    words = [tiles.convert(tiles.like(tiles.number("i64", 0), one), "i64").value for one in operands]
    happens = tiles.all_of(tiles.conditions).value
    tiles.op("san.async", [happens, *words], event=event, placement=placement, facts=facts)


def announce_always(builder: Builder, event: Async, **facts: object) -> None:
    builder.op("san.async", [builder.constant(BOOL, 1)], event=event, facts=facts)


def announce_beginning(kernel: Kernel, partition_names: Sequence[str] = ()) -> None:
    """Opens the runtime's books, in a kernel that needs them."""
    if any(op.name == "san.async" or is_out_of_order(op) for op in walk(kernel.body)):
        opening = Builder([], kernel.stack)
        announce_always(opening, Async.BEGIN, partition_names=list(partition_names))
        kernel.body[0].ops[:0] = opening.ops
