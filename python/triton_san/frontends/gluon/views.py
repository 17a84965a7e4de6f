"""Finds what each shared-memory descriptor is a view of. All that is left to run time is where it starts."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from itertools import islice

from triton_san.abi import NEEDS_NO_FENCE, UNPLACED
from triton_san.analysis.flow import Graph
from triton_san.diagnosis.buffers import BufferFacts
from triton_san.frontends.buffers.buffer import Buffer
from triton_san.ir.core import Op, Region, UnsupportedError, Value, walk
from triton_san.ir.traits import CONTROL
from triton_san.ir.types import Type
from triton_san.ir.views import bit_count

_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}

ALLOCATIONS = ("ttg.local_alloc", "ttng.tmem_alloc")
VIEWS = (
    *(f"ttg.memdesc_{way}" for way in ("index", "subslice", "trans", "reshape", "reinterpret")),
    "ttng.tmem_subslice",
)
PLACEMENT = "allocation.offset"  # the attribute by which NVIDIA's compiler gives an operation its shared memory

Strides = tuple[tuple[int, ...], ...]  # for each axis, how far each bit of an index moves, lowest first


def is_view(value: Value) -> bool:
    return value.type.element == "memdesc"


def _tile(view: Value) -> Type:
    assert view.type.pointee
    return view.type.pointee


def _dense_strides(shape: tuple[int, ...]) -> Strides:
    return tuple(
        tuple(math.prod(shape[axis + 1 :]) << bit for bit in range((extent - 1).bit_length()))
        for axis, extent in enumerate(shape)
    )


@dataclass(eq=False)
class Storage:
    """Of an allocation, or of several side by side if a branch or a loop chooses between them."""

    number: int
    allocations: list[Op]
    element: str  # as narrow as any view's
    is_passed: bool  # through control flow
    is_forked: bool  # a partition other than the default one uses it
    placement: int  # the byte at which the compiler has put it, or what `abi` has in place of that
    buffer: Buffer = field(init=False)

    @property
    def exists_throughout(self) -> bool:
        return self.is_passed or self.is_forked

    @property
    def is_tensor_memory(self) -> bool:
        return self.allocations[0].name == "ttng.tmem_alloc"

    def overlaps(self, other: Storage) -> bool:
        if self is other or min(self.placement, other.placement) < 0:
            return self is other
        return self.placement < other.placement + other.bytes and other.placement < self.placement + self.bytes

    @property
    def spacing(self) -> int:
        """The bytes from one allocation to the next."""
        most = max(_tile(one.result).lanes * _tile(one.result).size for one in self.allocations)
        return most if len(self.allocations) == 1 else 1 << (most - 1).bit_length()

    @property
    def bytes(self) -> int:
        return self.spacing * len(self.allocations)

    @property
    def facts(self) -> BufferFacts:
        names, tile = [one.result.name or "a buffer" for one in self.allocations], _tile(self.allocations[0].result)
        shape = (len(names),) * (len(names) > 1) + tile.shape
        dtype = _NAMES.get(tile.element, tile.element.replace("i", "int"))
        home = "in tensor memory" if self.is_tensor_memory else "in shared memory"
        return BufferFacts(" or ".join(dict.fromkeys(names)), dtype, shape, home)


@dataclass(frozen=True)
class View:
    storage: Storage
    type: Type
    strides: Strides  # in its own elements

    @property
    def lane_strides(self) -> list[int]:
        """How far each bit of a lane's number moves, lowest first."""
        return [stride for axis in reversed(self.strides) for stride in axis]


def _sources(op: Op) -> list[Value]:
    return list(filter(is_view, op.operands)) if any(map(is_view, op.results)) else []


def _placement(allocations: list[Op], is_placed: bool) -> int:
    if allocations[0].name == "ttng.tmem_alloc":
        return NEEDS_NO_FENCE
    return allocations[0].attributes.get(PLACEMENT, UNPLACED) if is_placed and len(allocations) == 1 else UNPLACED


def _find_storages(body: Region, graph: Graph, is_placed: bool) -> dict[Value, Storage]:
    storages: dict[Value, Storage] = {}
    allocations = [op for op in walk(body) if op.name in ALLOCATIONS]
    forks = (op.regions[0] for op in walk(body) if op.name == "san.fork")
    forked = {value for region in forks for op in walk(region) for value in (*op.inputs, *op.results)}
    for number, allocation in enumerate(allocations):
        family = {allocation.result} - storages.keys()
        while (larger := graph.upstream(graph.downstream(family))) != family:
            family = larger
        if family:
            own = [one for one in allocations if one.result in family]
            types = {_tile(value).with_shape(()) for value in family}
            element = next(iter(types)).element if len(types) == 1 else f"i{min(type.bits for type in types)}"
            is_passed = any(value.op is None or value.op.name in (*CONTROL, "arith.select") for value in family)
            storage = Storage(
                number, own, element, is_passed, not forked.isdisjoint(family), _placement(own, is_placed)
            )
            storages.update(dict.fromkeys(family, storage))
    return storages


def _reshaped(source: View, shape: tuple[int, ...]) -> Strides:
    strides = iter(source.lane_strides)
    return tuple(reversed([tuple(islice(strides, bit_count(extent))) for extent in reversed(shape)]))


def _reinterpreted(op: Op, source: View, type: Type) -> Strides:
    """The rows of tensor memory stay where they are, however much of each a view covers."""
    if source.storage.is_tensor_memory and source.type.shape[:-1] == type.shape[:-1]:
        rows = tuple(tuple(stride * source.type.size // type.size for stride in axis) for axis in source.strides[:-1])
        if all(stride >= type.shape[-1] for axis in rows for stride in axis):
            return (*rows, *_dense_strides(type.shape[-1:]))
    if source.strides != _dense_strides(source.type.shape):
        raise UnsupportedError("a reinterpretation of shared memory that has been sliced or permuted", op.stack)
    return _dense_strides(type.shape)


def _strides_after(op: Op, source: View) -> Strides:
    type = _tile(op.result)
    if op.name == "ttg.memdesc_index":
        return source.strides[1:]
    if op.name == "ttg.memdesc_trans":
        return tuple(source.strides[axis] for axis in op.attributes["order"])
    if op.name == "ttg.memdesc_reinterpret":
        return _reinterpreted(op, source, type)
    if op.name == "ttg.memdesc_reshape":
        is_dense = source.strides == _dense_strides(source.type.shape)
        return _dense_strides(type.shape) if is_dense else _reshaped(source, type.shape)
    return tuple(axis[: (extent - 1).bit_length()] for axis, extent in zip(source.strides, type.shape, strict=True))


def find_views(body: Region, is_placed: bool) -> dict[Value, View]:
    """`is_placed` says that the compiler's offsets count in the same bytes as a buffer's shape does."""
    graph = Graph(body, _sources)
    storages = _find_storages(body, graph, is_placed)
    views = {
        value: View(storage, _tile(value), _dense_strides(_tile(value).shape))
        for value, storage in storages.items()
        if value.made_by(*ALLOCATIONS)
    }
    pending = list(views)
    while pending:
        source = pending.pop()
        for value in graph.outputs[source]:
            strides = (
                _strides_after(value.op, views[source])
                if value.op and value.op.name in VIEWS
                else views[source].strides
            )
            view = replace(views[source], type=_tile(value), strides=strides)
            if value not in views:
                pending.append(value)
            if views.setdefault(value, view) != view:
                stack = value.op.stack if value.op else ()
                raise UnsupportedError("a choice between views of shared memory whose strides differ", stack)
    return views
