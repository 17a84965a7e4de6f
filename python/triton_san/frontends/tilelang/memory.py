"""Loads, stores and atomics on a TileLang buffer, be it a tensor or the program's own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

from tvm.tirx.stmt_functor import post_order_visit

from triton_san.abi import Async, Operation, Touch
from triton_san.diagnosis.buffers import BufferFacts
from triton_san.frontends.buffers.buffer import Buffer, check_indices, unravel
from triton_san.frontends.buffers.memory import MemoryBuffer
from triton_san.frontends.buffers.tiles import Axes, Tile, axes_of, shape_of
from triton_san.frontends.tilelang import events
from triton_san.frontends.tilelang.context import Context, NeedsThreads, Node, StartAgain, constant, kind_of
from triton_san.ir.types import Type

_HOMES = {
    **dict.fromkeys(("shared", "shared.dyn"), "in shared memory"),
    **dict.fromkeys(("local.fragment", "local.reducer"), "a fragment"),
    **dict.fromkeys(("local", "local.var"), "local to each thread"),
}
_FEATURES = {"shared.tmem": "Blackwell's tensor memory", "local.descriptor": "a matrix descriptor"}


@dataclass(frozen=True)
class BufferElement:
    buffer: Node
    indices: list[Tile]
    guarded: list[bool]  # the axes on which an index out of range makes TileLang skip the access

    def moved(self, context: Context, distance: Tile | int) -> BufferElement:
        return replace(self, indices=[*self.indices[:-1], context.binary("add", self.indices[-1], distance)])


@dataclass(frozen=True)
class BufferStorage:
    """Of a buffer and its views. A local one has first an axis for each of the `owners` that disagree on it."""

    buffer: Buffer
    declared: Node
    shape: tuple[int, ...]
    owners: Axes


def is_tensor(buffer: Node) -> bool:
    return buffer.scope() == "global"


def is_local(buffer: Node) -> bool:
    return buffer.scope() in ("local", "local.var")


def _is_shared(buffer: Node) -> bool:
    return buffer.scope() in ("shared", "shared.dyn")


def _extents(context: Context, buffer: Node) -> tuple[int, ...]:
    extents = tuple(context.evaluate(extent).number for extent in buffer.shape)
    return extents if None not in extents else context.refuse(f"the buffer `{buffer.name}`, whose shape isn't constant")


def _storage(context: Context, buffer: Node) -> BufferStorage:
    if buffer.data not in context.storages:
        scope = ".".join(buffer.scope().split(".")[:2])
        context.refuse(f"{_FEATURES.get(scope, f'a buffer in {scope}')}, `{buffer.name}`")
    return context.storages[buffer.data]


def allocate(context: Context, buffer: Node, for_each: Axes = ()) -> None:
    """One that we can't hold is refused where it is used, which is a line that the author will know."""
    if buffer.scope() not in _HOMES:
        return
    dtype, shape = context.dtype(buffer), _extents(context, buffer)
    element, shape = dtype.element, shape + (dtype.lanes,) * (dtype.lanes > 1)
    if bits := context.lessons.narrowest.get(buffer.data):
        element, shape = f"i{bits}", (math.prod(shape) * dtype.bits // bits,)
    owners = for_each or (context.threads,) * (buffer.data in context.lessons.varying)
    extents = (*(axis.extent for axis in owners), *shape)
    if _is_shared(buffer) and len(context.plan.partitions) > 1:
        if buffer.data not in context.joint_storages:
            with context.inside(context.opening):
                context.joint_storages[buffer.data] = BufferStorage(
                    MemoryBuffer(context, element, shape), buffer, shape, ()
                )
        context.storages[buffer.data] = context.joint_storages[buffer.data]
        return
    held = Buffer(context, element, extents, is_zeroed=buffer.scope() == "local.var")
    context.storages[buffer.data] = BufferStorage(held, buffer, shape, owners)


def has_variables(node: Node) -> bool:
    kinds: set[str] = set()
    post_order_visit(node, lambda inner: kinds.add(type(inner).__name__))
    return not kinds.isdisjoint(("Var", "SizeVar", "BufferLoad"))


def place_at(context: Context, buffer: Node, nodes: Sequence[Node]) -> BufferElement:
    indices = []
    for node, extent in zip(nodes, buffer.shape, strict=True):
        index = context.index(node) if is_tensor(buffer) else context.evaluate(node)
        is_negative = index.lies_in(-math.inf, -1)  # where TileLang can tell, it counts from the end
        indices.append(context.binary("add", index, context.evaluate(extent)) if is_negative else index)
    is_guarded = is_tensor(buffer) and context.guards_tensors
    return BufferElement(buffer, indices, [is_guarded and has_variables(node) for node in nodes])


def place_in(context: Context, data: Node, offset: Tile) -> BufferElement:
    """So many elements into a buffer of the program's own."""
    if data not in context.storages:
        context.refuse(f"a raw pointer into `{data.name}`")
    buffer = context.storages[data].declared
    return BufferElement(buffer, unravel(context, offset, _extents(context, buffer)), [False] * len(buffer.shape))


def locate(context: Context, node: Node) -> BufferElement:
    """The element that an expression loads, or points to."""
    kind = kind_of(node)
    if kind in ("tl.access_ptr", "tirx.address_of", "tl.region"):
        return locate(context, node.args[0])
    if kind == "tirx.tvm_access_ptr":
        return place_in(context, node.args[1], context.evaluate(node.args[2]))
    if kind != "BufferLoad":
        context.refuse("an access through a computed pointer")
    return place_at(context, node.buffer, node.indices)


def _guards(context: Context, place: BufferElement) -> list[Tile]:
    conditions = []
    for index, extent, is_guarded in zip(place.indices, place.buffer.shape, place.guarded, strict=True):
        if is_guarded:
            end = context.convert(context.evaluate(extent), index.element, index.unsigned)
            conditions += [context.test("ge", index, 0), context.test("lt", index, end)]
    return [condition for condition in conditions if condition.number != 1]


def _offset(context: Context, place: BufferElement) -> Tile:
    """In scalars, from the start of the storage."""
    buffer, offset = place.buffer, context.index(place.buffer.elem_offset)
    stride = context.number("i64", 1)
    for axis in reversed(range(len(place.indices))):
        stride = context.index(buffer.strides[axis]) if buffer.strides else stride
        offset = context.binary(
            "add", offset, context.binary("mul", context.convert(place.indices[axis], "i64"), stride)
        )
        stride = context.binary("mul", stride, context.index(buffer.shape[axis])) if axis else stride
    lanes = context.dtype(buffer).lanes
    return context.binary("add", context.binary("mul", offset, lanes), context.lane % lanes)


def _safe_value(context: Context, buffer: Node) -> Tile:
    value = context.notes.get("safe_value_map", {}).get(buffer.data, 0)
    dtype = context.dtype(buffer)
    if isinstance(value, int | float):
        return context.number(dtype.element, value, dtype.unsigned)
    return context.cast_to(context.evaluate(value), buffer)


# Tensors


def pointer_to(context: Context, place: BufferElement) -> Tile:
    data, type = place.buffer.data, Type("ptr", pointee=Type(context.dtype(place.buffer).stored))
    if data in context.names:
        (address,) = context.names[data]
        value = context.value(
            "tile.int_to_ptr", [context.own(address).value], type.with_shape(address.value.type.shape)
        )
        base = Tile(value, address.axes)
    else:
        given = context.parameter(data, type)
        base = Tile(given if given.type == type else context.value("tile.bitcast", [given], type))
    offset = _offset(context, place)
    axes = axes_of([base, offset])
    pointers, offsets = context.spread(base, axes), context.spread(offset, axes)
    return Tile(context.value("tile.addptr", [pointers, offsets], pointers.type), axes)


def access(context: Context, operation: Operation, pointer: Tile, order: str = "relaxed", **operands: Tile) -> Tile:
    """Gives what was there. An atomic runs once for each executor, whatever it depends on."""
    if operation.atomic and operation.writes and context.is_collective:
        context.require_one_partition("an atomic in a parallel loop")
    repeats = context.executors if operation.atomic and operation.writes else ()
    axes = axes_of([pointer, *operands.values(), *context.conditions], *repeats)
    assert pointer.value.type.pointee
    types = [pointer.value.type.pointee.with_shape(shape_of(axes))] * (
        operation not in (Operation.STORE, Operation.ATOMIC_STORE)
    )
    mask = context.active(axes)
    roles = {"pointer": pointer, **operands} | ({} if mask.number == 1 else {"mask": mask})
    named = {role: context.spread(tile, axes) for role, tile in roles.items() if role != "other" or "mask" in roles}
    op = context.op("san.access", [], types, operation=operation, order=order, scope="gpu", volatile=False)
    op.named = named
    if context.reads_as == Async.STORE_TENSOR and operation == Operation.STORE:
        op.attributes["traits"] = {"pending": 1, "proxied": 1}
    if operation == Operation.STORE and not axes and not context.is_collective and context.barriers:
        context.op("san.barrier")  # every thread has stored it, and sees its own store
    return Tile(op.result, axes) if types else pointer


def access_tensor(
    context: Context, operation: Operation, place: BufferElement, value: Tile | None = None, order: str = "relaxed"
) -> Tile:
    dtype, guards = context.dtype(place.buffer), _guards(context, place)
    role, operand = ("value", value) if value else ("other", _safe_value(context, place.buffer))
    with context.under(*guards):
        operands = {role: context.convert(operand, dtype.stored, dtype.unsigned)}
        result = access(context, operation, pointer_to(context, place), order, **operands)
    if result.value.type.is_pointer:
        return result
    return context.convert(replace(result, unsigned=dtype.unsigned), dtype.element, dtype.unsigned)


# The program's own buffers


def _facts(context: Context, buffer: Node) -> BufferFacts:
    return BufferFacts(str(buffer.name), str(buffer.dtype), _extents(context, buffer), _HOMES[buffer.scope()])


def _parts(context: Context, place: BufferElement, storage: BufferStorage) -> list[list[Tile]]:
    """The indices in the storage of each part of an element, lowest first. Only a wider view has several."""
    buffer, dtype, bits = place.buffer, context.dtype(place.buffer), Type(storage.buffer.element).bits
    if dtype.bits < bits:
        context.lessons.narrowest[buffer.data] = dtype.bits
        raise StartAgain
    owner = [context.own(context.position(axis)) for axis in storage.owners]
    shape, strides = _extents(context, buffer), [constant(stride) for stride in buffer.strides]
    is_dense = strides in ([], [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    if (dtype.bits, shape, dtype.lanes, constant(buffer.elem_offset)) == (bits, storage.shape, 1, 0) and is_dense:
        return [owner + place.indices]
    count = dtype.bits // bits
    first = context.binary("mul", context.convert(_offset(context, place), "i32"), count)
    return [owner + unravel(context, context.binary("add", first, part), storage.shape) for part in range(count)]


def _announce(context: Context, storage: BufferStorage, indices: list[Tile], writes: bool) -> None:
    """Where all the threads of several partitions write one value to one element, that is no race."""
    declared, is_uniform = storage.declared, not axes_of([*indices, *context.conditions])
    if writes and is_uniform and len(context.scope) > 1 and not context.is_collective:
        return
    if context.plan.is_asynchronous and (_is_shared(declared) or declared.data in context.plan.accumulators):
        key = declared.data if _is_shared(declared) else (declared.data, context.partition)
        events.touch(context, key, storage.buffer, indices, writes, _facts(context, declared))


def _touch(
    context: Context, storage: BufferStorage, indices: list[Tile], touch: Touch, value: Tile | None = None
) -> None:
    if touch != Touch.UPDATE:
        _announce(context, storage, indices, touch == Touch.WRITE)
    if not context.barriers or not _is_shared(storage.declared):
        return
    lane = storage.buffer.lane_of(indices)
    axes = axes_of([lane, *context.conditions, *([value] if value else [])], *context.executors)
    if touch == Touch.READ and axes != context.executors:
        touch = Touch.READ_BY_ALL
    elements = context.choose(context.active(axes), lane, -1)
    facts = asdict(replace(_facts(context, storage.declared), shape=storage.shape))
    context.op(
        "san.buffer_touch",
        [context.spread(tile, axes) for tile in (elements, value or elements)],
        buffer=list(context.storages).index(storage.declared.data),
        lanes=storage.buffer.lanes,
        touch=touch,
        facts={**facts, "writes": touch in (Touch.WRITE, Touch.UPDATE)},
    )


@contextmanager
def _writing(context: Context, place: BufferElement) -> Iterator[None]:
    facts = _facts(context, place.buffer)
    with context.under(*_guards(context, place)), context.under(*check_indices(context, facts, place.indices, True)):
        yield


def _load_own(context: Context, place: BufferElement, touch: Touch) -> Tile:
    storage, dtype = _storage(context, place.buffer), context.dtype(place.buffer)
    facts, guards = _facts(context, place.buffer), _guards(context, place)
    with context.under(*guards):
        inside = check_indices(context, facts, place.indices, writes=False)
        excused = context.negate(context.all_of(guards + inside)) if guards or inside else None
        parts = []
        for indices in _parts(context, place, storage):
            with context.under(*inside):
                _touch(context, storage, indices, touch)
            parts.append(storage.buffer.read(indices, facts, excused))
    value = context.reinterpret(context.join_bits(parts), dtype.element, dtype.unsigned)
    return context.choose(excused, context.like(value, 0), value) if excused else value


def _store_own(context: Context, place: BufferElement, value: Tile) -> None:
    storage = _storage(context, place.buffer)
    if is_local(place.buffer) and storage.owners != context.executors:
        if context.is_collective:
            raise NeedsThreads
        if context.threads in axes_of([value, *place.indices, *context.conditions]):
            context.learn_that_varies(place.buffer.data)
    with _writing(context, place):
        parts = _parts(context, place, storage)
        for indices, part in zip(parts, context.split_bits(value, len(parts)), strict=True):
            _touch(context, storage, indices, Touch.WRITE, part)
            held = part if part.element == storage.buffer.element else context.reinterpret(part, storage.buffer.element)
            storage.buffer.write(indices, held)


def update_own(context: Context, name: str, place: BufferElement, value: Tile) -> Tile:
    """Every executor combines its value into the element. Gives what each found there."""
    storage, facts = _storage(context, place.buffer), _facts(context, place.buffer)
    if storage.buffer.element != value.element or is_local(place.buffer):
        context.refuse(f"an atomic on `{place.buffer.name}`, which is local or has views of other types")
    if _is_shared(place.buffer) and context.is_collective:
        context.require_one_partition("an atomic in a parallel loop")
    with _writing(context, place):
        (indices,) = _parts(context, place, storage)
        _touch(context, storage, indices, Touch.UPDATE)
        return storage.buffer.update(name, indices, context.widened(value, context.executors), facts)


# Either


def load(context: Context, place: BufferElement, touch: Touch = Touch.READ) -> Tile:
    if is_tensor(place.buffer):
        return access_tensor(context, Operation.LOAD, place)
    return _load_own(context, place, touch)


def store(context: Context, place: BufferElement, value: Tile) -> None:
    value = context.cast_to(value, place.buffer)
    if not is_tensor(place.buffer) and not _is_shared(place.buffer):
        return _store_own(context, place, value)
    with events.shared_write(context) as is_ours:
        if is_ours and is_tensor(place.buffer):
            access_tensor(context, Operation.STORE, place, value)
        elif is_ours:
            _store_own(context, place, value)
