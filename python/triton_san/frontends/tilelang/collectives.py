"""What the threads of a block do together: `T.Parallel` loops, and the iterations of a tile operation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from triton_san.frontends.buffers.tiles import Tile, TileAxis
from triton_san.frontends.tilelang.context import Context, NeedsThreads

Body = Callable[[list[Tile]], None]  # it is given the position on each axis

_MOST_LANES = 1 << 20


@contextmanager
def _trusted(context: Context) -> Iterator[None]:
    """TileLang knows which thread touches which element here, and we don't. So its pass is taken at its word."""
    is_trusted = context.barriers and context.barriers.are_inserted
    if is_trusted:
        context.barrier(orders_tensors=False)
    yield
    if is_trusted:
        context.barrier(orders_tensors=False)


def together(context: Context, act: Callable[[], None]) -> None:
    """Acts once for the block, if any of its threads gets here."""
    if context.is_collective:
        return act()

    def act_once() -> None:
        with context.changed(conditions=[], executors=(), is_collective=True), _trusted(context):
            act()

    context.when(context.any(context.active()), act_once)


def one_by_one(context: Context, extents: Sequence[Tile], body: Body, done: Sequence[Tile] = ()) -> None:
    if len(done) == len(extents):
        return body(list(done))
    context.repeat(extents[len(done)], lambda counter: one_by_one(context, extents, body, [*done, counter]))


def _all_at_once(context: Context, extents: Sequence[Tile], body: Body) -> None:
    lanes = 1
    for extent in extents:
        lanes *= extent.bounds[1] if extent.bounds else _MOST_LANES + 1
    if lanes > _MOST_LANES:
        raise NeedsThreads
    if any(extent.lies_in(-_MOST_LANES, 0) for extent in extents):
        return
    axes = [TileAxis(extent.bounds[1] if extent.bounds else 0) for extent in extents]
    positions = [
        context.convert(context.position(axis), extent.element) for axis, extent in zip(axes, extents, strict=True)
    ]
    limits = [context.test("lt", *pair) for pair in zip(positions, extents, strict=True)]
    executors = (*context.executors, *(axis for axis in axes if axis.extent > 1))
    with context.changed(executors=executors), context.under(*(limit for limit in limits if limit.number != 1)):
        body(positions)


def _dealt_to_threads(context: Context, extents: Sequence[Tile], body: Body) -> None:
    if any(condition.axes for condition in context.conditions):
        context.refuse("a parallel loop that uses each thread's own values, where only some threads run")
    context.require_one_partition("a parallel loop that uses each thread's own values")
    counts = [context.binary("max", context.convert(extent, "i64"), 0) for extent in extents]
    total, threads = reduce(partial(context.binary, "mul"), counts, context.number("i64", 1)), context.threads

    def take_turn(turn: Tile) -> None:
        number = context.binary("add", context.binary("mul", turn, threads.extent), context.position(threads))
        is_needed = context.test("lt", number, total)
        positions: list[Tile] = []
        for extent, count in reversed(list(zip(extents, counts, strict=True))):
            count = context.binary("max", count, 1)
            position = context.binary("rem", number, count) if len(positions) + 1 < len(counts) else number
            positions.append(context.convert(position, extent.element))
            number = context.binary("div", number, count)
        with context.under(*[is_needed] * (is_needed.number != 1)), context.changed(is_dealt=True):
            body(positions[::-1])

    turns = context.binary("div", context.binary("add", total, threads.extent - 1), threads.extent)
    with _trusted(context):
        context.repeat(turns, take_turn)


def in_parallel(context: Context, extents: Callable[[], Sequence[Tile]], body: Body) -> None:
    """The iterations get axes of their own if they can. If not, the threads share them out."""
    if context.is_dealt:
        return one_by_one(context, extents(), body)
    if context.is_collective:
        return _all_at_once(context, extents(), body)
    built = len(context.ops)
    try:
        together(context, lambda: _all_at_once(context, extents(), body))
    except NeedsThreads:
        del context.ops[built:]
        _dealt_to_threads(context, extents(), body)
