"""Warp specialisation. Each worker partition is forked, the default one runs in line, and then they join."""

from collections.abc import Sequence

from triton_san.abi import Async
from triton_san.cards import WARP_SIZE
from triton_san.frontends.buffers.events import announce_always
from triton_san.ir.core import Builder, Op, Region, UnsupportedError, Value, substitute, walk

_ENDS = ("ttg.warp_yield", "ttg.warp_return")


def _as_call(region: Region) -> list[Region]:
    for block in region:
        if block.ops[-1].name in _ENDS:
            block.ops[-1].name = "san.return"
    return [region]


def specialize(builder: Builder, op: Op) -> Sequence[Value]:
    """Rewrites a `ttg.warp_specialize`. Before Triton 3.7 it holds the workers' arguments itself."""
    default, (holder,) = op.regions
    workers = holder.ops[0]
    for region, warps in zip(workers.regions, op.attributes["partitionNumWarps"], strict=True):
        substitute(region, dict(zip(region[0].arguments, op.operands or workers.operands, strict=True)))
        region[0].arguments = []
        builder.op("san.fork", warps=warps).regions = _as_call(region)
    call = builder.op("san.call", [], [result.type for result in op.results])
    call.regions = _as_call(default)
    announce_always(builder, Async.JOIN)
    return call.results


def count_threads(body: Region, warps: int) -> dict[Op, int]:
    """Returns the threads that run each operation. Also refuses a `bar.sync` that reaches beyond its partition."""
    threads = dict.fromkeys(walk(body), warps * WARP_SIZE)
    forks = [op for op in threads if op.name == "san.fork"]
    for fork in forks:
        threads.update(dict.fromkeys(walk(fork.regions[0]), fork.attributes["warps"] * WARP_SIZE))
    for op in threads if forks else ():
        if op.name == "san.barrier" and op.attributes.get("awaited", threads[op]) != threads[op]:
            raise UnsupportedError("a `bar.sync` between partitions", op.stack)
    return threads
