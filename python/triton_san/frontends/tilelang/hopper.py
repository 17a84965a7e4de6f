"""Hopper's raw instructions: mbarriers, named barriers, TMA's copies, and the waits for what is asynchronous."""

from dataclasses import asdict
from functools import partial

from triton_san.abi import Async
from triton_san.diagnosis.buffers import BufferFacts
from triton_san.frontends.buffers.buffer import check_indices
from triton_san.frontends.buffers.tiles import Tile
from triton_san.frontends.tilelang import memory
from triton_san.frontends.tilelang.context import Context, Node, constant, kind_of, rule
from triton_san.frontends.tilelang.events import address_of, meet, tell
from triton_san.frontends.tilelang.tile_operations import Region, copy

_COMMITS = {
    "tirx.ptx_commit_group": Async.COMMIT_COPIES,
    "tl.tma_store_arrive": Async.COMMIT_STORES,
    "tl.warpgroup_commit_batch": Async.COMMIT_PRODUCTS,
}
_WAITS = {
    "tirx.ptx_wait_group": Async.WAIT_FOR_COPIES,
    "tl.tma_store_wait": Async.WAIT_FOR_STORES,
    **dict.fromkeys(("tl.wait_wgmma", "tl.warpgroup_wait"), Async.WAIT_FOR_PRODUCTS),
}

rule(*_COMMITS)(lambda context, call: tell(context, _COMMITS[kind_of(call)]))
rule("tl.warpgroup_arrive", "tl.warpgroup_fence_operand")(lambda context, call: None)


@rule(*_WAITS)
def _wait_for_groups(context: Context, call: Node) -> None:
    tell(context, _WAITS[kind_of(call)], _same_for_all(context, call.args[0]))


def _same_for_all(context: Context, node: Node) -> Tile:
    """The value of an operand in the threads that run. They are taken to agree."""
    tile = context.evaluate(node)
    if not tile.axes:
        return tile
    tile = context.choose(context.active(tile.axes), tile, context.identity("max", tile))
    return context.reduce("max", tile, tile.axes)


def _running(context: Context) -> Tile:
    """How many of the partition's threads run."""
    ones = context.convert(context.active(context.executors), "i32")
    return (
        context.reduce("add", ones, context.executors)
        if ones.axes
        else context.binary("mul", ones, context.threads.extent)
    )


def _facts(buffer: Node) -> BufferFacts:
    return BufferFacts(str(buffer.name), "mbarrier", (int(buffer.shape[0]),), "in shared memory")


def initialize_barriers(context: Context, buffer: Node, counts: Node) -> None:
    for index, count in enumerate(counts):
        tell(context, Async.INITIALIZE, address_of(context, buffer.data, context.number("i32", index)), int(count))


def _barrier_index(context: Context, node: Node) -> Tile:
    if kind_of(node) != "BufferLoad" or node.buffer.scope() != "shared.barrier":
        context.refuse("an mbarrier that is a cluster's, or that T.alloc_barrier didn't make")
    return _same_for_all(context, node.indices[0])


def _on_barrier(context: Context, node: Node, event: Async, *operands: Tile | int) -> None:
    index, facts = _barrier_index(context, node), _facts(node.buffer)
    with context.under(*check_indices(context, facts, [index], writes=event != Async.WAIT)):
        tell(context, event, address_of(context, node.buffer.data, index), *operands, **asdict(facts))


def _arrive(event: Async, context: Context, call: Node) -> None:
    _on_barrier(context, call.args[0], event, _running(context))


rule("tirx.ptx_arrive_barrier")(partial(_arrive, Async.ARRIVE))
rule("tl.ptx_cp_async_barrier_noinc")(partial(_arrive, Async.ARRIVE_AFTER_COPIES))


@rule("tl.mbarrier_expect_tx", "tirx.ptx_arrive_barrier_expect_tx")
def _expect(context: Context, call: Node) -> None:
    threads = _running(context)
    bytes = context.binary("mul", threads, _same_for_all(context, call.args[1]))
    _on_barrier(context, call.args[0], Async.EXPECT, bytes, threads if "arrive" in kind_of(call) else 0)


@rule("tl.mbarrier_wait_parity")
def _wait(context: Context, call: Node) -> None:
    _on_barrier(context, call.args[0], Async.WAIT, _same_for_all(context, call.args[1]))
    context.barrier()


def _on_named_barrier(context: Context, event: Async, name: Node, count: Node) -> None:
    number = _same_for_all(context, name)
    facts = BufferFacts("a named barrier" if number.number is None else f"barrier {number.number}", "", (), "")
    tell(context, event, number, _same_for_all(context, count), _running(context), **asdict(facts))


rule("tl.named_barrier_arrive")(lambda context, call: _on_named_barrier(context, Async.PASS, *call.args))


@rule("tirx.tvm_storage_sync")
def _synchronize(context: Context, call: Node) -> None:
    is_for_warps = constant(call.args[0]) == "warp"
    if len(call.args) == 3 and context.plan.is_asynchronous:
        _on_named_barrier(context, Async.MEET, call.args[1], call.args[2])
    elif not is_for_warps:
        meet(context)
    context.barrier(is_for_warps)


@rule("tl.tileop.tma_copy")
def _copy_by_tma(context: Context, call: Node) -> None:
    """One thread issues it. A load adds its own bytes to those that its barrier expects, and a store is a group."""
    annotations = {str(name): value for name, value in call.annotations.items()}
    if other := annotations.keys() - {"barrier", "eviction_policy", "leader_scope_threads"}:
        context.refuse(f"a T.tma_copy with `{min(other)}`")
    if not context.is_first:
        return
    if memory.is_tensor(Region.of(call.args[1]).buffer):
        with context.changed(reads_as=Async.STORE_TENSOR):
            copy(context, call)
        return tell(context, Async.COMMIT_STORES)
    barrier = annotations["barrier"]
    index = _barrier_index(context, barrier)
    with context.changed(writes_as=(Async.LOAD_TENSOR, address_of(context, barrier.buffer.data, index))):
        copy(context, call)
    _on_barrier(context, barrier, Async.DELIVER, 0)
