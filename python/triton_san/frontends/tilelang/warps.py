"""Threads' indices, barriers, shuffles and votes."""

import math
from dataclasses import replace

from triton_san.frontends.buffers.tiles import Tile, TileAxis
from triton_san.frontends.tilelang import memory
from triton_san.frontends.tilelang.context import Context, NeedsThreads, Node, constant, kind_of, rule
from triton_san.frontends.tilelang.tile_operations import COMBINERS

WARP = 32

_SHUFFLES = {
    **{f"tl.shfl{way}_sync": way for way in ("", "_up", "_down", "_xor")},
    **{f"tirx.tvm_warp_shuffle{way}": way for way in ("", "_up", "_down", "_xor")},
}
_COMBINERS = {"Add": "add", "Mul": "mul", "Max": "max", "Min": "min"}


def thread(context: Context) -> Tile:
    """Each thread's number in its partition."""
    if context.is_collective:
        raise NeedsThreads
    return context.position(context.threads)


def _in_block(context: Context) -> Tile:
    return context.binary("add", thread(context), context.partition.start)


def from_thread(context: Context, tile: Tile, source: Tile) -> Tile:
    """What another thread has. The tile has no axis but the threads'."""
    if not tile.axes:
        return tile
    return Tile(context.pick(tile.value, context.convert(source, "i32")), source.axes, tile.unsigned)


def warp_start(context: Context) -> Tile:
    return context.binary("and", thread(context), -WARP)


@rule("tl.get_lane_idx", "tl.get_warp_idx", "tl.get_warp_idx_sync", "tl.get_warp_group_idx")
def _place_in_block(context: Context, call: Node) -> Tile:
    size, warps = [context.evaluate(node).number for node in call.args] + [WARP, 4][len(call.args) :]
    if kind_of(call) == "tl.get_lane_idx":
        return context.binary("rem", thread(context), size)
    warp = context.binary("div", _in_block(context), size)
    return context.binary("div", warp, warps) if kind_of(call) == "tl.get_warp_group_idx" else warp


@rule("tl.tl_shuffle_elect")
def _elect(context: Context, call: Node) -> Tile:
    count, own = constant(call.args[0]), _in_block(context)
    return context.test("eq", context.binary("rem", own, count) if count else own, 0)


rule("tl.sync_warp")(lambda context, call: context.barrier(is_for_warps=True))


@rule(*_SHUFFLES)
def _shuffle(context: Context, call: Node) -> Tile:
    way, own = _SHUFFLES[kind_of(call)], thread(context)
    value, operand, width = map(context.evaluate, call.args[1:4])
    operand, width = context.binary("and", context.convert(operand, "i32"), WARP - 1), context.convert(width, "i32")
    first = context.binary("sub", own, context.binary("rem", own, width))
    if way:
        source = context.binary({"_up": "sub", "_down": "add", "_xor": "xor"}[way], own, operand)
    else:
        source = context.binary("add", first, context.binary("rem", operand, width))
    is_inside = (
        context.test("ge", source, first)
        if way == "_up"
        else context.test("lt", source, context.binary("add", first, width))
    )
    return from_thread(context, value, context.choose(is_inside, source, own))


def _across(context: Context, name: str, tile: Tile, count: int, stride: int = 1) -> Tile:
    """Combines the threads that run, in groups of `count` that are `stride` apart."""
    own, member = thread(context), TileAxis(count)
    tile = context.choose(context.active((context.threads,)), tile, context.identity(name, tile))
    gone = context.binary("mul", context.binary("rem", context.binary("div", own, stride), count), stride)
    first = context.binary("sub", own, gone)
    source = context.binary("add", first, context.binary("mul", context.position(member), stride))
    values = context.choose(
        context.test("lt", source, context.threads.extent),
        from_thread(context, tile, source),
        context.identity(name, tile),
    )
    return context.reduce(name, values, [member])


@rule(*(f"tl.warp_reduce_{name}" for name in ("sum", "max", "min", "bitand", "bitor")))
def _reduce_warp(context: Context, call: Node) -> Tile:
    kind = kind_of(call).rpartition("_")[2]
    return _across(context, COMBINERS.get(kind, kind), context.evaluate(call.args[0]), WARP)


def _lane_bit(context: Context, flag: Tile) -> Tile:
    bit = context.binary("shl", context.number("i32", 1, True), context.binary("rem", thread(context), WARP))
    return context.choose(flag, bit, 0)


@rule("tl.ballot_sync", "tl.ballot", "tl.activemask", "tirx.tvm_warp_activemask", "tl.any_sync", "tl.all_sync")
def _vote(context: Context, call: Node) -> Tile:
    kind = kind_of(call)
    flag = context.truth(call.args[-1]) if call.args else context.number("i1", 1)
    votes = _across(context, "or", _lane_bit(context, context.negate(flag) if kind == "tl.all_sync" else flag), WARP)
    votes = context.binary("and", votes, context.evaluate(call.args[0])) if len(call.args) > 1 else votes
    relation = {"tl.any_sync": "ne", "tl.all_sync": "eq"}.get(kind)
    return context.cast_to(context.test(relation, votes, 0) if relation else votes, call)


@rule("tl.match_any_sync", "tl.match_all_sync")
def _match(context: Context, call: Node) -> Tile:
    mask, value = map(context.evaluate, call.args)
    value, member = context.reinterpret(value, f"i{value.value.type.bits}"), TileAxis(WARP)
    other = from_thread(context, value, context.binary("add", warp_start(context), context.position(member)))
    bits = context.binary("shl", context.number("i32", 1, True), context.position(member))
    alike = context.binary(
        "and", context.reduce("or", context.choose(context.test("eq", value, other), bits, 0), [member]), mask
    )
    return alike if kind_of(call) == "tl.match_any_sync" else context.choose(context.test("eq", alike, mask), alike, 0)


@rule("tl.syncthreads_count", "tl.syncthreads_and", "tl.syncthreads_or")
def _vote_in_block(context: Context, call: Node) -> Tile:
    thread(context)
    context.require_one_partition("a vote of the whole block")
    name = kind_of(call).rpartition("_")[2].replace("count", "add")
    flag = replace(context.convert(context.truth(call.args[0]), "i32"), bounds=None)
    context.barrier()
    return context.reduce(name, context.choose(context.active(), flag, int(name == "and")), [context.threads])


@rule("tirx.tvm_thread_allreduce")
def _reduce_threads(context: Context, call: Node) -> None:
    count, (reducer,) = constant(call.args[0]), context.reducers
    if count != 1 or kind_of(reducer.result[0]) not in _COMBINERS:
        context.refuse("T.tvm_thread_allreduce with several values, or a combiner other than +, *, max or min")
    context.require_one_partition("T.tvm_thread_allreduce")
    _, given, condition, result, *indices = call.args
    name, value = _COMBINERS[kind_of(reducer.result[0])], context.evaluate(given)
    value = context.choose(context.truth(condition), value, context.identity(name, value))
    for axis in (context.thread_axes[index] for index in indices if constant(index) is None):
        value = _across(context, name, value, context.thread_shape[axis], math.prod(context.thread_shape[:axis]))
    memory.store(context, memory.locate(context, result), value)
