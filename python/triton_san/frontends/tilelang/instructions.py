"""Ampere's raw instructions. The places of a matrix's elements among a warp's threads are those in the PTX manual."""

import re
from functools import partial

from triton_san.abi import Async
from triton_san.frontends.buffers.tiles import Tile, TileAxis
from triton_san.frontends.tilelang import memory
from triton_san.frontends.tilelang.context import Context, Node, constant, kind_of, rule
from triton_san.frontends.tilelang.tile_operations import multiply_add
from triton_san.frontends.tilelang.warps import WARP, from_thread, thread, warp_start

_REGISTER_BITS = 32
_QUAD = 4  # threads, which share a row of a matrix
_ROWS = 8  # of each of the small matrices that a large one is made of


@rule("tl.ptx_cp_async", "tirx.ptx_cp_async")
def _copy(context: Context, call: Node) -> None:
    target, source = (memory.locate(context, node) for node in call.args[:2])
    count = constant(call.args[2])
    count = count if kind_of(call) == "tl.ptx_cp_async" else count * 8 // context.dtype(target.buffer).bits
    reads = context.truth(call.args[3]) if len(call.args) > 3 else context.number("i1", 1)
    for element in range(count):
        with context.under(reads):
            value = memory.load(context, source.moved(context, element))
        with context.changed(writes_as=(Async.COPY,)):
            memory.store(context, target.moved(context, element), context.choose(reads, value, 0))


@rule("tl.ptx_ldmatrix")
def _load_matrices(context: Context, call: Node) -> None:
    """Each of the first threads points to a row of 16 bytes, and each thread gets 4 bytes of every 8 rows."""
    transposes, count = map(constant, call.args[:2])
    source, target = (memory.locate(context, node) for node in call.args[2:4])
    bits = context.dtype(source.buffer).bits
    if bits != context.dtype(target.buffer).bits or (transposes and bits != 16):
        context.refuse("a T.ptx_ldmatrix between types of different widths, or one that transposes other than 16 bits")
    add, packed = partial(context.binary, "add"), _REGISTER_BITS // bits
    quad = context.binary("div", context.binary("rem", thread(context), WARP), _QUAD)
    member = context.binary("mul", context.binary("rem", thread(context), _QUAD), packed)
    for matrix in range(count):
        for element in range(packed):
            row, column = (add(member, element), quad) if transposes else (quad, add(member, element))
            pointing = add(add(warp_start(context), matrix * _ROWS), row)
            indices = [from_thread(context, index, pointing) for index in source.indices]
            value = memory.load(
                context, memory.BufferElement(source.buffer, indices, source.guarded).moved(context, column)
            )
            value = context.reinterpret(
                value, context.dtype(target.buffer).element, context.dtype(target.buffer).unsigned
            )
            memory.store(context, target.moved(context, matrix * packed + element), value)


@rule("tirx.ptx_mma")
def _multiply(context: Context, call: Node) -> None:
    shape, a_order, b_order = map(constant, call.args[:3])
    sizes = re.fullmatch(r"m(8|16)n8k(\d+)", shape)
    if not sizes or (a_order, b_order) != ("row", "col") or context.threads.extent % WARP:
        context.refuse(f"T.ptx_mma of the shape {shape}, with a {a_order}-major and a {b_order}-major operand")
    add, multiply, divide, remainder = (partial(context.binary, name) for name in ("add", "mul", "div", "rem"))
    axes = warps, rows, depth, columns = tuple(
        map(TileAxis, (context.threads.extent // WARP, *map(int, sizes.groups()), 8))
    )
    first = multiply(context.position(warps), WARP)

    def element(operand: int, slot: Tile) -> memory.BufferElement:
        data, offset = call.args[6 + 2 * operand], context.evaluate(call.args[7 + 2 * operand])
        return memory.place_in(context, data, add(offset, slot))

    def gather(operand: int, outer: TileAxis, inner: TileAxis, packed: int) -> Tile:
        """A quad holds a run of `inner` in turns of `packed` elements. `outer` goes on by quads, and then by slots."""
        slots = TileAxis(outer.extent * inner.extent // WARP)
        held = memory.load(context, element(operand, context.position(slots)))
        down, along = context.position(outer), context.position(inner)
        owner = add(add(first, multiply(remainder(down, _ROWS), _QUAD)), remainder(divide(along, packed), _QUAD))
        register = add(divide(down, _ROWS), multiply(divide(along, packed * _QUAD), outer.extent // _ROWS))
        lane = add(multiply(owner, slots.size), add(multiply(register, packed), remainder(along, packed)))
        everyones = context.spread(held, (context.threads, slots))
        return Tile(context.pick(everyones, lane), lane.axes, held.unsigned)

    packed = max(_REGISTER_BITS // context.dtype(element(0, context.number("i32", 0)).buffer).bits, 1)
    left, right = gather(0, rows, depth, packed), gather(1, columns, depth, packed)
    product = multiply_add(context, left, right, gather(2, rows, columns, 2), axes)
    slots = TileAxis(rows.extent * columns.extent // WARP)
    own, slot = thread(context), context.position(slots)
    row = add(divide(remainder(own, WARP), _QUAD), multiply(divide(slot, 2), _ROWS))
    column = add(multiply(remainder(own, _QUAD), 2), remainder(slot, 2))
    lane = add(multiply(add(multiply(divide(own, WARP), rows.extent), row), columns.extent), column)
    memory.store(context, element(2, slot), Tile(context.pick(product.value, lane), lane.axes))
