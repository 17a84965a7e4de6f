"""Atomics on elements and on regions, and the barrier across the grid."""

from functools import partial

from triton_san.abi import Operation
from triton_san.frontends.buffers.tiles import Tile
from triton_san.frontends.tilelang import memory
from triton_san.frontends.tilelang.collectives import together
from triton_san.frontends.tilelang.context import Context, Node, constant, kind_of, rule
from triton_san.frontends.tilelang.memory import BufferElement
from triton_san.frontends.tilelang.tile_operations import Region, each_element
from triton_san.ir.core import Block
from triton_san.ir.types import I32, I64, Type

GRID_COUNTER = "T.sync_grid"  # the parameter that counts the programs that have arrived

_ORDERS = ("relaxed", "acquire", "acquire", "release", "acq_rel", "acq_rel")  # by CUDA's numbers
_FLOAT_ADDS = {"f16": Operation.ADD_HALF, "bf16": Operation.ADD_BRAIN_FLOAT}
_UNSIGNED = {"max": Operation.UNSIGNED_MAX, "min": Operation.UNSIGNED_MIN}
_ON_ELEMENTS = {
    f"tl.atomic_{name}{returns}_elem_op": name for name in ("add", "max", "min", "or") for returns in ("", "_ret")
}


def _update(context: Context, name: str, place: BufferElement, value: Tile, order: str) -> Tile:
    value = context.cast_to(value, place.buffer)
    if not memory.is_tensor(place.buffer):
        return memory.update_own(context, name, place, value)
    update = partial(memory.access_tensor, context, place=place, value=value, order=order)
    if not value.is_float:
        return update(_UNSIGNED[name] if value.unsigned and name in _UNSIGNED else Operation[name.upper()])
    if name == "add":
        return update(_FLOAT_ADDS.get(value.element, Operation.ADD_FLOAT))
    # Floats with no sign are ordered as signed integers are, and the others against unsigned ones.
    has_sign = context.test("lt", context.reinterpret(value, f"i{value.value.type.bits}"), 0)
    with context.under(has_sign):
        found = update(_UNSIGNED["min" if name == "max" else "max"])
    with context.under(context.negate(has_sign)):
        return context.choose(has_sign, found, update(Operation[name.upper()]))


def _order(call: Node, position: int) -> str:
    return _ORDERS[constant(call.args[position])] if len(call.args) > position else "relaxed"


@rule(*_ON_ELEMENTS)
def _on_element(context: Context, call: Node) -> Tile:
    value = context.evaluate(call.args[1])
    return _update(context, _ON_ELEMENTS[kind_of(call)], memory.locate(context, call.args[0]), value, _order(call, 2))


@rule("tl.atomic_addx2_elem_op", "tl.atomic_addx4_elem_op")
def _on_neighbours(context: Context, call: Node) -> None:
    target, source = (memory.locate(context, node) for node in call.args[:2])
    for lane in range(2 if "x2" in kind_of(call) else 4):
        value = memory.load(context, source.moved(context, lane))
        _update(context, "add", target.moved(context, lane), value, _order(call, 2))


@rule("tl.tileop.atomicadd", "tl.tileop.atomicmax", "tl.tileop.atomicmin")
def _on_region(context: Context, call: Node) -> None:
    given, target = call.args[0], Region.of(call.args[1])
    source = Region.of(given) if kind_of(given) in ("tl.region", "BufferRegion") else None
    order = _ORDERS[int((call.annotations or {}).get("memory_order", 0))]

    def update(positions: list[Tile]) -> None:
        value = memory.load(context, source.along(context, positions)) if source else context.evaluate(given)
        _update(context, kind_of(call)[-3:], target.along(context, positions), value, order)

    each_element(context, [source, target] if source else [target], update)


def _tensor_at(context: Context, pointer: Node) -> BufferElement:
    place = memory.locate(context, pointer)
    if not memory.is_tensor(place.buffer):
        context.refuse(f"an atomic load or store on `{place.buffer.name}`, which is no tensor")
    return place


@rule("tl.atomic_load_elem_op")
def _load(context: Context, call: Node) -> Tile:
    order = "relaxed" if _order(call, 1) == "relaxed" else "acquire"
    return memory.access_tensor(context, Operation.ATOMIC_LOAD, _tensor_at(context, call.args[0]), order=order)


@rule("tl.atomic_store_elem_op")
def _store(context: Context, call: Node) -> None:
    place, order = _tensor_at(context, call.args[0]), "relaxed" if _order(call, 2) == "relaxed" else "release"
    value = context.cast_to(context.evaluate(call.args[1]), place.buffer)
    memory.access_tensor(context, Operation.ATOMIC_STORE, place, value, order)


@rule("tl.sync_grid")
def _wait_for_grid(context: Context, call: Node) -> None:
    def wait() -> None:
        counter = Tile(context.parameter(GRID_COUNTER, Type("ptr", pointee=I64)))
        programs = context.number("i64", 1)
        for axis in range(3):
            programs = context.binary("mul", programs, Tile(context.value("tile.get_num_programs", [], I32, axis=axis)))
        arrived = memory.access(context, Operation.ADD, counter, "acq_rel", value=context.number("i64", 1))
        all_arrived = context.binary(
            "mul", context.binary("add", context.binary("div", arrived, programs), 1), programs
        )
        head = Block()
        with context.inside(head):
            seen = memory.access(context, Operation.ATOMIC_LOAD, counter, "acquire")
            context.op("scf.condition", [context.test("lt", seen, all_arrived).value])
        regions = [[head], [context.block(lambda: None)]]
        context.op("scf.while").regions = regions
        context.barrier()

    together(context, wait)
