"""The rules for mbarriers."""

from dataclasses import asdict

from triton_san.abi import Async
from triton_san.frontends.buffers.events import announce
from triton_san.frontends.buffers.tiles import Tile
from triton_san.frontends.gluon.shared import Shared, scalar
from triton_san.frontends.gluon.step import Results, Translator, rule
from triton_san.ir.core import Op


def on_barrier(barrier: Shared, event: Async, *operands: Tile | int) -> Results:
    with barrier.in_range(writes=event != Async.WAIT):
        announce(barrier.tiles, event, barrier.address, *operands, **asdict(barrier.view.storage.facts))
    return []


def _if_chosen(step: Translator, event: Async, *operands: Tile | int) -> Results:
    with step.under(*step.flags(step.source.operands[1:])):
        return on_barrier(step.shared(0), event, *operands)


rule("ttng.init_barrier")(lambda step, op: _if_chosen(step, Async.INITIALIZE, op.attributes["count"]))
rule("ttng.inval_barrier")(lambda step, op: _if_chosen(step, Async.INITIALIZE, 0))
rule("ttng.barrier_expect")(lambda step, op: _if_chosen(step, Async.EXPECT, op.attributes["size"], 1))
rule("ttng.arrive_barrier")(lambda step, op: _if_chosen(step, Async.ARRIVE, op.attributes["count"]))
rule("ttng.wait_barrier")(lambda step, op: _if_chosen(step, Async.WAIT, scalar(step, op.operands[1])))
rule("ttng.tc_gen5_commit")(lambda step, op: _if_chosen(step, Async.ARRIVE_AFTER_TENSOR_CORE, 1))


@rule("ttng.async_copy_mbarrier_arrive")
def _arrive_after_copies(step: Translator, op: Op) -> Results:
    """Each thread arrives. Unless told otherwise, it first adds one to the arrivals that are awaited."""
    arrivals = op.attributes["threads"] if "noIncrement" in op.attributes else 0
    return _if_chosen(step, Async.ARRIVE_AFTER_COPIES, arrivals)
