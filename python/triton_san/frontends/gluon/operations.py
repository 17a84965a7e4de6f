"""The rules for shared memory, and for Ampere's copies and Hopper's products."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from triton_san.abi import Async, Operation
from triton_san.frontends.buffers.buffer import check_indices
from triton_san.frontends.buffers.events import announce
from triton_san.frontends.buffers.tiles import Axes, Tile
from triton_san.frontends.gluon.descriptors import access
from triton_san.frontends.gluon.shared import Shared, allocate, axes_for, scalar
from triton_san.frontends.gluon.step import Results, Translator, rule
from triton_san.frontends.gluon.views import ALLOCATIONS
from triton_san.ir.core import Op, UnsupportedError, Value

_UPDATES = {1: "and", 2: "or", 3: "xor", 4: "add", 5: "add", 6: "max", 7: "min", 8: "max", 9: "min"}
_UNSIGNED_UPDATES = (8, 9)
_WAITS = {
    "ttg.async_wait": (Async.WAIT_FOR_COPIES, "num"),
    "ttng.async_tma_store_wait": (Async.WAIT_FOR_STORES, "pendings"),
    "ttng.warp_group_dot_wait": (Async.WAIT_FOR_PRODUCTS, "pendings"),
}

rule("ttg.convert_layout", *(f"ttg.memdesc_{way}" for way in ("trans", "reshape", "reinterpret")))(
    lambda step, op: op.operands[0]
)
rule("ttg.local_dealloc", "ttng.fence_mbarrier_init_release_cluster")(lambda step, op: [])
rule("ttg.local_load")(lambda step, op: step.load(0))


@rule("ttng.fence_async_shared")
def _fence(step: Translator, op: Op) -> Results:
    announce(step, Async.FENCE_SHARED)
    return []


@rule(*ALLOCATIONS)
def _allocate(step: Translator, op: Op) -> Results:
    view = op.attributes["view"]
    if not view.storage.exists_throughout:
        allocate(step, view.storage)
    start = step.number("i32", view.storage.allocations.index(op) * view.storage.spacing)
    if op.operands:
        step.store(Shared(step, view, start), op.operands[0])
    return [start.value, *step.tokens()[1:]]


@rule("ttg.memdesc_index", "ttg.memdesc_subslice")
def _move_start(step: Translator, op: Op) -> Value:
    given = op.attributes.get("offsets")
    indices = [step.number("i32", index) for index in given] if given else [scalar(step, op.operands[1])]
    return step.shared(0).moved(indices).value


@rule("ttg.local_store")
def _store(step: Translator, op: Op) -> Results:
    step.store(step.shared(1), op.operands[0])
    return []


@contextmanager
def _indexed(step: Translator, given: Value, axes: Axes, event: Async) -> Iterator[list[Tile]]:
    shared, axis = step.shared(0), step.source.attributes["axis"]
    indices = [Tile(given, axes) if number == axis else step.position(one) for number, one in enumerate(axes)]
    facts = replace(shared.view.storage.facts, shape=shared.view.type.shape)
    with shared.in_range(event == Async.WRITE):
        shared.announce(event)
        masks = [Tile(mask, axes, True) for mask in step.source.operands[3:]]
        with step.under(*masks), step.under(*check_indices(step, facts, indices, event == Async.WRITE)):
            yield [step.convert(index, "i32") for index in indices]


@rule("ttg.local_gather")
def _gather(step: Translator, op: Op) -> Value:
    axes = axes_for(op.result.type.shape)
    with _indexed(step, op.operands[1], axes, Async.READ) as indices:
        return step.shared(0).gather(indices, axes)


@rule("ttg.local_scatter", "ttg.local_atomic_scatter_rmw")
def _scatter(step: Translator, op: Op) -> Results:
    axes, kind = axes_for(op.operands[1].type.shape), op.attributes.get("atomic_rmw_op")
    values = Tile(op.operands[1], axes, kind in _UNSIGNED_UPDATES)
    if op.results and kind not in _UPDATES:
        raise UnsupportedError("an atomic exchange in shared memory", op.stack)
    with _indexed(step, op.operands[2], axes, Async.WRITE) as indices:
        if op.results:
            return step.spread(step.shared(0).update(_UPDATES[op.attributes["atomic_rmw_op"]], indices, values), axes)
        step.shared(0).scatter(indices, values)
    return []


@rule("ttg.async_copy_global_to_local")
def _copy(step: Translator, op: Op) -> Results:
    pointer, _, *rest = op.operands
    shared = step.shared(1)
    named = {"pointer": pointer, **dict(zip(("mask", "other"), rest, strict=False))}
    if len(rest) == 1:
        named["other"] = step.constant(shared.view.type, 0)  # the copy fills with zeros
    with shared.in_range(writes=True):
        shared.announce(Async.COPY)
        loaded = access(step, Operation.LOAD, named, shared.view.type, pending=1)
        assert loaded and loaded.op
        loaded.op.attributes["facts"] = op.attributes.get("facts", {})
        shared.store(loaded)
    return step.tokens()


@rule("ttg.async_commit_group")
def _commit(step: Translator, op: Op) -> Results:
    announce(step, Async.COMMIT_COPIES)
    return step.tokens()


@rule(*_WAITS)
def _wait(step: Translator, op: Op) -> Results:
    event, attribute = _WAITS[op.name]
    announce(step, event, op.attributes[attribute])
    return op.operands if event == Async.WAIT_FOR_PRODUCTS else step.tokens()


@rule("ttng.warp_group_dot")
def _product(step: Translator, op: Op) -> Value:
    factors = [
        step.load(side, Async.MULTIPLY) if op.attributes["shared"][side] else op.operands[side] for side in (0, 1)
    ]
    announce(step, Async.COMMIT_PRODUCTS)
    if not op.attributes.get("isAsync"):
        announce(step, Async.WAIT_FOR_PRODUCTS, 0)
    total = Tile(op.operands[2], axes_for(op.result.type.shape))
    total = step.choose(step.all_of(step.flags(op.operands[3:])), total, 0)
    return step.apply("tile.dot", *factors, step.splat(total.value, op.result.type.shape))
