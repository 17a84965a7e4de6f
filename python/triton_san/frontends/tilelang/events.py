"""Tells the runtime what a partition does to the memory that others, or its asynchronous operations, may use too."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

from triton_san.abi import NEEDS_NO_FENCE, Async
from triton_san.diagnosis.buffers import BufferFacts
from triton_san.frontends.buffers.buffer import Buffer
from triton_san.frontends.buffers.events import BUFFER_SHIFT, announce
from triton_san.frontends.buffers.tiles import Tile, TileAxis, axes_of
from triton_san.frontends.tilelang.context import Context, Node

_NAMED_BARRIERS = 16  # that a GPU has; ours for a range of threads are numbered after them
_MOST_THREADS = 1024
_LAST_LANE = 2**31 - 1


def tell(context: Context, event: Async, *operands: Tile | int, **facts: object) -> None:
    """Announces an event once, if any thread runs."""
    if context.plan.is_asynchronous:
        with context.changed(conditions=[context.any(context.active())]):
            announce(context, event, *operands, placement=NEEDS_NO_FENCE, **facts)


def address_of(context: Context, key: Node, element: Tile) -> Tile:
    """Addresses count elements, and not bytes."""
    number = context.buffer_numbers.setdefault(key, len(context.buffer_numbers))
    return context.binary("add", context.convert(element, "i64"), number << BUFFER_SHIFT)


def meet(context: Context) -> None:
    """Waits for the other partitions that run the current statement."""
    if len(context.scope) > 1:
        name = _NAMED_BARRIERS + context.scope[0].start * _MOST_THREADS + context.scope[-1].stop
        facts = BufferFacts("T.sync_threads()", "", (), "")
        with context.changed(conditions=[]):
            tell(context, Async.MEET, name, len(context.scope), 1, **asdict(facts))


@contextmanager
def shared_write(context: Context) -> Iterator[bool]:
    """Gives whether this partition makes a write that others can see.

    Partitions that run one tile operation each keep a copy of its fragments. The first makes its other writes, between
    two barriers. An asynchronous copy needs neither of them, since one thread issues it.
    """
    is_joint = context.is_collective and len(context.scope) > 1
    needs_barriers = is_joint and context.writes_as[0] == Async.WRITE and context.reads_as != Async.STORE_TENSOR
    if needs_barriers:
        meet(context)
    yield not is_joint or context.is_first
    if needs_barriers:
        meet(context)


def _pieces(context: Context, index: Tile, extent: int) -> list[tuple[Tile, int]] | None:
    """The aligned runs that an index covers, each a start and a power of two. None if it is no such thing."""
    if not index.axes:
        return [(index, 1)]
    if not index.ramp or index.ramp[1].multiple < index.ramp[0].size:
        return None
    axis, start = index.ramp
    length = axis.size if axis.extent == extent else axis.extent
    sizes = [1 << bit for bit in reversed(range(length.bit_length())) if length >> bit & 1]
    return [(context.binary("add", start, sum(sizes[:number])), size) for number, size in enumerate(sizes)]


def _boxes(context: Context, buffer: Buffer, indices: Sequence[Tile]) -> Iterator[tuple[Tile, int]]:
    """Yields an element and the bits of it that vary. The two ends of a scattered access stand for all of it."""
    pieces = [_pieces(context, index, extent) for index, extent in zip(indices, buffer.extents, strict=True)]
    moving = [axis for index in indices for axis in index.axes]
    if all(pieces) and len(set(moving)) == len(moving) and set(axes_of(context.conditions)).isdisjoint(moving):
        for box in itertools.product(*filter(None, pieces)):
            varying = 0
            for (_, size), extent in zip(box, buffer.extents, strict=True):
                varying = varying * TileAxis(extent).size + size - 1
            yield buffer.lane_of([start for start, _ in box]), varying
        return
    lane = buffer.lane_of(indices)
    for name, unused in (("min", _LAST_LANE), ("max", 0)):
        lanes = context.choose(context.active(lane.axes), lane, unused)
        yield context.reduce(name, lanes, lanes.axes), 0


def touch(
    context: Context, key: Node, buffer: Buffer, indices: Sequence[Tile], writes: bool, facts: BufferFacts
) -> None:
    """`key` tells the buffer from the others."""
    event, *more = context.writes_as if writes else (context.reads_as,)
    for element, varying in _boxes(context, buffer, indices):
        tell(context, event, address_of(context, key, element), varying, *more, **asdict(facts), event_name=event.name)
