"""Finds what each shared-memory descriptor is a view of. All that is left to run time is where it starts."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from triton_san.analysis.flow import Graph
from triton_san.diagnosis.buffers import BufferFacts
from triton_san.frontends.buffers.buffer import Buffer
from triton_san.ir.core import Op, Region, UnsupportedError, Value, walk
from triton_san.ir.traits import CONTROL
from triton_san.ir.types import Type

_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def is_view(value: Value) -> bool:
    return value.type.element == "memdesc"


def _tile(view: Value) -> Type:
    assert view.type.pointee
    return view.type.pointee


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(eq=False)
class Storage:
    """Of an allocation, or of several side by side if a branch or a loop chooses between them."""

    number: int
    allocations: list[Op]
    element: str  # as narrow as any view's
    is_passed: bool  # through control flow, and so it must exist before that
    buffer: Buffer = field(init=False)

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
        return BufferFacts(" or ".join(dict.fromkeys(names)), dtype, shape, "in shared memory")


@dataclass(frozen=True)
class View:
    storage: Storage
    type: Type
    strides: tuple[int, ...]  # in its own elements


def _sources(op: Op) -> list[Value]:
    return list(filter(is_view, op.operands)) if any(map(is_view, op.results)) else []


def _find_storages(body: Region, graph: Graph) -> dict[Value, Storage]:
    storages: dict[Value, Storage] = {}
    allocations = [op for op in walk(body) if op.name == "ttg.local_alloc"]
    for number, allocation in enumerate(allocations):
        family = {allocation.result} - storages.keys()
        while (larger := graph.upstream(graph.downstream(family))) != family:
            family = larger
        if family:
            own = [one for one in allocations if one.result in family]
            types = {_tile(value).with_shape(()) for value in family}
            element = next(iter(types)).element if len(types) == 1 else f"i{min(type.bits for type in types)}"
            is_passed = any(value.op is None or value.op.name in (*CONTROL, "arith.select") for value in family)
            storages.update(dict.fromkeys(family, Storage(number, own, element, is_passed)))
    return storages


def _strides_after(op: Op, source: View) -> tuple[int, ...]:
    if op.name == "ttg.memdesc_index":
        return source.strides[1:]
    if op.name == "ttg.memdesc_trans":
        return tuple(source.strides[axis] for axis in op.attributes["order"])
    if op.name not in ("ttg.memdesc_reshape", "ttg.memdesc_reinterpret"):
        return source.strides
    dense = zip(source.type.shape, source.strides, dense_strides(source.type.shape), strict=True)
    if any(extent > 1 and stride != wanted for extent, stride, wanted in dense):
        raise UnsupportedError("a new shape for shared memory that has been sliced or permuted", op.stack)
    return dense_strides(_tile(op.result).shape)


def find_views(body: Region) -> dict[Value, View]:
    graph = Graph(body, _sources)
    storages = _find_storages(body, graph)
    views = {
        value: View(storage, _tile(value), dense_strides(_tile(value).shape))
        for value, storage in storages.items()
        if value.made_by("ttg.local_alloc")
    }
    pending = list(views)
    while pending:
        source = pending.pop()
        for value in graph.outputs[source]:
            strides = _strides_after(value.op, views[source]) if value.op else views[source].strides
            view = replace(views[source], type=_tile(value), strides=strides)
            if value not in views:
                pending.append(value)
            if views.setdefault(value, view) != view:
                stack = value.op.stack if value.op else ()
                raise UnsupportedError("a choice between views of shared memory whose strides differ", stack)
    return views
