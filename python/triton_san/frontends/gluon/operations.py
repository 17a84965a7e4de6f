"""Rewrites Gluon's operations to ours."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial

from triton_san.abi import Async, Operation
from triton_san.frontends.buffers.buffer import check_indices
from triton_san.frontends.buffers.tiles import Axes, Tile, Tiles
from triton_san.frontends.buffers.variables import promote_variables
from triton_san.frontends.gluon.descriptors import Descriptor, access, expand_parameters
from triton_san.frontends.gluon.shared import Shared, allocate, announce, axes_for, scalar
from triton_san.frontends.gluon.views import View, find_views, is_view
from triton_san.ir.core import Builder, Kernel, Op, UnsupportedError, Value, walk
from triton_san.ir.rewrite import rewrite
from triton_san.ir.types import BOOL, I32

_WARP = 32
_UPDATES = {1: "and", 2: "or", 3: "xor", 4: "add", 5: "add", 6: "max", 7: "min", 8: "max", 9: "min"}
_UNSIGNED_UPDATES = (8, 9)
_REDUCTIONS = {1: Operation.ADD, 6: Operation.AND, 7: Operation.OR, 8: Operation.XOR}
_FLOAT_ADDS = {"f16": Operation.ADD_HALF, "bf16": Operation.ADD_BRAIN_FLOAT}
_WAITS = {
    "ttg.async_wait": (Async.WAIT_FOR_COPIES, "num"),
    "ttng.async_tma_store_wait": (Async.WAIT_FOR_STORES, "pendings"),
    "ttng.warp_group_dot_wait": (Async.WAIT_FOR_PRODUCTS, "pendings"),
}

Results = Value | Sequence[Value] | None


class _Step(Tiles):
    """Builds the translation of one operation after another."""

    def begin(self, builder: Builder, op: Op, views: list[View | None], descriptor: Descriptor | None) -> None:
        self.ops, self.stack = builder.ops, builder.stack
        self.source, self._views, self._descriptor = op, views, descriptor

    def shared(self, position: int) -> Shared:
        view = self._views[position]
        assert view
        return Shared(self, view, scalar(self, self.source.operands[position]))

    @property
    def descriptor(self) -> Descriptor:
        if not self._descriptor:
            raise UnsupportedError("a tensor descriptor that a branch or a loop chooses", self.stack)
        return self._descriptor

    def flags(self, values: Sequence[Value]) -> list[Tile]:
        return [scalar(self, value) for value in values if value.type == BOOL]

    def load(self, position: int, event: Async = Async.READ) -> Value:
        shared = self.shared(position)
        with shared.in_range(writes=False):
            shared.announce(event)
            return shared.load()

    def store(self, shared: Shared, value: Value, event: Async = Async.WRITE, *more: Tile | int) -> None:
        with shared.in_range(writes=True):
            shared.announce(event, *more)
            shared.store(value)


_RULES: dict[str, Callable[[_Step, Op], Results]] = {}


def _rule(*names: str) -> Callable[[Callable[[_Step, Op], Results]], None]:
    return lambda function: _RULES.update(dict.fromkeys(names, function))


# A view's value is the byte at which it starts.

_rule("ttg.convert_layout", *(f"ttg.memdesc_{way}" for way in ("trans", "reshape", "reinterpret")))(
    lambda step, op: op.operands[0]
)
_rule("ttg.local_dealloc", "ttng.fence_async_shared", "ttng.fence_mbarrier_init_release_cluster")(lambda step, op: [])
_rule("tt.make_tensor_descriptor")(lambda step, op: step.constant(BOOL, 0))


@_rule("ttg.local_alloc")
def _allocate(step: _Step, op: Op) -> Value:
    view = op.attributes["view"]
    if not view.storage.is_passed:
        allocate(step, view.storage)
    start = step.number("i32", view.storage.allocations.index(op) * view.storage.spacing)
    if op.operands:
        step.store(Shared(step, view, start), op.operands[0])
    return start.value


@_rule("ttg.memdesc_index", "ttg.memdesc_subslice")
def _move_start(step: _Step, op: Op) -> Value:
    shared, given = step.shared(0), op.attributes.get("offsets")
    indices = [step.number("i32", index) for index in given] if given else [scalar(step, op.operands[1])]
    start = shared.start
    for index, stride in zip(indices, shared.view.strides, strict=False):
        start = step.binary("add", start, step.binary("mul", index, stride * shared.view.type.size))
    return start.value


@_rule("ttg.local_load")
def _load(step: _Step, op: Op) -> Value:
    step.op("san.barrier")  # Triton's compiler puts one between a store and this
    return step.load(0)


@_rule("ttg.local_store")
def _store(step: _Step, op: Op) -> Results:
    step.store(step.shared(1), op.operands[0])
    return []


@contextmanager
def _indexed(step: _Step, given: Value, axes: Axes, event: Async) -> Iterator[list[Tile]]:
    shared, axis = step.shared(0), step.source.attributes["axis"]
    indices = [Tile(given, axes) if number == axis else step.position(one) for number, one in enumerate(axes)]
    facts = replace(shared.view.storage.facts, shape=shared.view.type.shape)
    with shared.in_range(event == Async.WRITE):
        shared.announce(event)
        masks = [Tile(mask, axes, True) for mask in step.source.operands[3:]]
        with step.under(*masks), step.under(*check_indices(step, facts, indices, event == Async.WRITE)):
            yield [step.convert(index, "i32") for index in indices]


@_rule("ttg.local_gather")
def _gather(step: _Step, op: Op) -> Value:
    axes = axes_for(op.result.type.shape)
    with _indexed(step, op.operands[1], axes, Async.READ) as indices:
        return step.shared(0).gather(indices, axes)


@_rule("ttg.local_scatter", "ttg.local_atomic_scatter_rmw")
def _scatter(step: _Step, op: Op) -> Results:
    axes, kind = axes_for(op.operands[1].type.shape), op.attributes.get("atomic_rmw_op")
    values = Tile(op.operands[1], axes, kind in _UNSIGNED_UPDATES)
    if op.results and kind not in _UPDATES:
        raise UnsupportedError("an atomic exchange in shared memory", op.stack)
    with _indexed(step, op.operands[2], axes, Async.WRITE) as indices:
        if op.results:
            return step.spread(step.shared(0).update(_UPDATES[op.attributes["atomic_rmw_op"]], indices, values), axes)
        step.shared(0).scatter(indices, values)
    return []


@_rule("ttg.async_copy_global_to_local")
def _copy(step: _Step, op: Op) -> Value:
    pointer, _, *rest = op.operands
    shared = step.shared(1)
    named = {"pointer": pointer, **dict(zip(("mask", "other"), rest, strict=False))}
    if len(rest) == 1:
        named["other"] = step.constant(shared.view.type, 0)  # the copy fills with zeros
    loaded = access(step, Operation.LOAD, named, shared.view.type)
    assert loaded
    step.store(shared, loaded, Async.COPY)
    return step.constant(BOOL, 0)


@_rule("ttg.async_commit_group")
def _commit(step: _Step, op: Op) -> Value:
    announce(step, Async.COMMIT_COPIES)
    return step.constant(BOOL, 0)


@_rule(*_WAITS)
def _wait(step: _Step, op: Op) -> Results:
    event, attribute = _WAITS[op.name]
    announce(step, event, op.attributes[attribute])
    return op.operands if event == Async.WAIT_FOR_PRODUCTS else [step.constant(BOOL, 0) for _ in op.results]


@_rule("ttng.async_tma_copy_global_to_local")
def _load_tensor(step: _Step, op: Op) -> Results:
    descriptor, starts = step.descriptor, op.operands[1:-3]
    if len(starts) != len(descriptor.block.shape):
        raise UnsupportedError("TMA's im2col mode", op.stack)
    barrier, shared = step.shared(-3), step.shared(-2)
    step.op("san.barrier")
    with step.under(*step.flags(op.operands[-1:])), barrier.in_range(writes=True):
        loaded = descriptor.access(step, Operation.LOAD, starts)
        assert loaded
        type = shared.view.type
        loaded = step.cast(
            "arith.bitcast", step.arrange(loaded, type.shape, range(type.lanes.bit_length() - 1)), type.element
        )
        step.store(shared, loaded, Async.LOAD_TENSOR, barrier.address)
        announce(step, Async.DELIVER, barrier.address, type.lanes * type.size)
    return []


@_rule("ttng.async_tma_copy_local_to_global", "ttng.async_tma_reduce")
def _store_tensor(step: _Step, op: Op) -> Results:
    value, operation = step.load(-1, Async.STORE_TENSOR), Operation.STORE
    if "kind" in op.attributes:
        if op.attributes["kind"] not in _REDUCTIONS:
            raise UnsupportedError("a TMA reduction other than add, and, or and xor", op.stack)
        operation = _REDUCTIONS[op.attributes["kind"]]
        operation = _FLOAT_ADDS.get(value.type.element, Operation.ADD_FLOAT) if value.type.is_float else operation
    step.op("san.barrier")
    step.descriptor.access(step, operation, op.operands[1:-1], value)
    return []


@_rule("ttng.warp_group_dot")
def _product(step: _Step, op: Op) -> Value:
    factors = [
        step.load(side, Async.MULTIPLY) if op.attributes["shared"][side] else op.operands[side] for side in (0, 1)
    ]
    announce(step, Async.COMMIT_PRODUCTS)
    if not op.attributes.get("isAsync"):
        announce(step, Async.WAIT_FOR_PRODUCTS, 0)
    total = Tile(op.operands[2], axes_for(op.result.type.shape))
    total = step.choose(step.all_of(step.flags(op.operands[3:])), total, 0)
    return step.apply("tile.dot", *factors, step.splat(total.value, op.result.type.shape))


def _on_barrier(event: Async, amount: Callable[[_Step, Op], Tile | int], step: _Step, op: Op) -> Results:
    barrier = step.shared(0)
    with step.under(*step.flags(op.operands[1:])), barrier.in_range(writes=event != Async.WAIT):
        announce(step, event, barrier.address, amount(step, op), **asdict(barrier.view.storage.facts))
    if event == Async.WAIT:
        step.op("san.barrier")
    return []


_RULES |= {
    "ttng.init_barrier": partial(_on_barrier, Async.INITIALIZE, lambda step, op: op.attributes["count"]),
    "ttng.inval_barrier": partial(_on_barrier, Async.INITIALIZE, lambda step, op: 0),
    "ttng.barrier_expect": partial(_on_barrier, Async.EXPECT, lambda step, op: op.attributes["size"]),
    "ttng.arrive_barrier": partial(_on_barrier, Async.ARRIVE, lambda step, op: op.attributes["count"]),
    "ttng.wait_barrier": partial(_on_barrier, Async.WAIT, lambda step, op: scalar(step, op.operands[1])),
    # Each thread arrives. Unless told otherwise, it first adds one to the arrivals that are awaited.
    "ttng.async_copy_mbarrier_arrive": partial(
        _on_barrier,
        Async.ARRIVE_AFTER_COPIES,
        lambda step, op: op.attributes["threads"] * ("noIncrement" in op.attributes),
    ),
}


def _refuse_unsupported(ops: list[Op], blocks: int) -> None:
    for op in ops:
        if op.name.startswith(("ttng.tmem", "ttng.tc_gen5")):
            raise UnsupportedError("Blackwell's tensor memory", op.stack)
        if blocks > 1 and op.name == "ttng.init_barrier":
            raise UnsupportedError("an mbarrier in a cluster of blocks", op.stack)


def translate(kernel: Kernel, warps: int, blocks: int) -> None:
    ops = list(walk(kernel.body))
    _refuse_unsupported(ops, blocks)
    views, descriptors = find_views(kernel.body), expand_parameters(kernel)
    seen = {op: ([views.get(value) for value in op.operands], op.operands[:1]) for op in ops}
    opening: list[Op] = []
    step = _Step(opening, kernel.stack)
    for storage in dict.fromkeys(view.storage for view in views.values() if view.storage.is_passed):
        allocate(step, storage)

    def apply(builder: Builder, op: Op) -> Results:
        own_views, first = seen[op]
        op.attributes.update(threads=warps * _WARP, shared=own_views, view=views.get(op.result) if op.results else None)
        step.begin(builder, op, own_views, descriptors.get(first[0]) if first else None)
        if op.name == "tt.make_tensor_descriptor":
            descriptors[op.result] = Descriptor.made_by(op)
            descriptors[op.result].claim(step, "made", op.operands[:1])
        return _RULES[op.name](step, op)

    for op in ops:
        for value in [*op.results, *(one for region in op.regions for block in region for one in block.arguments)]:
            value.type = I32 if is_view(value) and not value.made_by("ttg.local_alloc") else value.type
    for block in kernel.body[1:]:
        for value in filter(is_view, block.arguments):
            value.type = I32
    rewrite(kernel.body, dict.fromkeys(_RULES, apply))
    kernel.body[0].ops[:0] = opening
    promote_variables(kernel.body)
