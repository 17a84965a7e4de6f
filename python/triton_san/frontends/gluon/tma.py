"""The rules for TMA's copies: of blocks and, from Blackwell on, of rows that a tile of indices chooses."""

from collections.abc import Callable

from triton_san.abi import Async, Operation
from triton_san.frontends.buffers.events import announce
from triton_san.frontends.gluon.mbarriers import on_barrier
from triton_san.frontends.gluon.step import Results, Translator, rule
from triton_san.ir.core import Op, UnsupportedError, Value

_REDUCTIONS = {1: Operation.ADD, 6: Operation.AND, 7: Operation.OR, 8: Operation.XOR}
_FLOAT_ADDS = {"f16": Operation.ADD_HALF, "bf16": Operation.ADD_BRAIN_FLOAT}

rule("tt.make_tensor_descriptor")(lambda step, op: step.tokens())


def _load(step: Translator, read: Callable[[], Value | None]) -> Results:
    barrier, shared = step.shared(-3), step.shared(-2)
    type = shared.view.type
    with step.under(*step.flags(step.source.operands[-1:])):
        with shared.in_range(writes=True):
            shared.announce(Async.LOAD_TENSOR, barrier.address)
            loaded = read()
            assert loaded
            shared.store(step.cast("arith.bitcast", step.reshape(loaded, type.shape), type.element))
        return on_barrier(barrier, Async.DELIVER, type.lanes * type.size)


@rule("ttng.async_tma_copy_global_to_local")
def _load_block(step: Translator, op: Op) -> Results:
    descriptor, starts = step.descriptor, op.operands[1:-3]
    if len(starts) != len(descriptor.block.shape):
        raise UnsupportedError("TMA's im2col mode", op.stack)
    return _load(step, lambda: descriptor.access(step, Operation.LOAD, starts))


@rule("ttng.async_tma_gather")
def _gather(step: Translator, op: Op) -> Results:
    return _load(step, lambda: step.descriptor.access(step, Operation.LOAD, op.operands[1:3]))


@rule("ttng.async_tma_copy_local_to_global", "ttng.async_tma_reduce", "ttng.async_tma_scatter")
def _store(step: Translator, op: Op) -> Results:
    value, operation = step.load(-1, Async.STORE_TENSOR), Operation.STORE
    if "kind" in op.attributes:
        if op.attributes["kind"] not in _REDUCTIONS:
            raise UnsupportedError("a TMA reduction other than add, and, or and xor", op.stack)
        operation = _REDUCTIONS[op.attributes["kind"]]
        operation = _FLOAT_ADDS.get(value.type.element, Operation.ADD_FLOAT) if value.type.is_float else operation
    step.descriptor.access(step, operation, op.operands[1:-1], value)
    announce(step, Async.COMMIT_STORES)
    return []
