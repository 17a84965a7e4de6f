"""Copies, fills, products, reductions and scans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tvm.tirx import IntImm

from triton_san.abi import Async, Touch
from triton_san.frontends.buffers.tiles import Axes, Tile, TileAxis
from triton_san.frontends.tilelang import memory
from triton_san.frontends.tilelang.collectives import in_parallel, one_by_one, together
from triton_san.frontends.tilelang.context import Context, NeedsThreads, Node, constant, kind_of, rule
from triton_san.frontends.tilelang.events import tell
from triton_san.frontends.tilelang.expressions import floor_divide
from triton_san.frontends.tilelang.functions import magnitude
from triton_san.frontends.tilelang.memory import BufferElement

COMBINERS = {"sum": "add", "abssum": "add", "absmax": "max", "bitand": "and", "bitor": "or", "bitxor": "xor"}
_LEVELS = {"shared": 1, "shared.dyn": 1, "local.fragment": 2, "local": 2}


@dataclass(frozen=True)
class Region:
    buffer: Node
    starts: Sequence[Node]
    extents: Sequence[Node]

    @classmethod
    def of(cls, node: Node) -> Region:
        if kind_of(node) == "BufferRegion":
            return cls(node.buffer, [one.min for one in node.region], [one.extent for one in node.region])
        if kind_of(node) == "tl.region":
            load, _, *extents = node.args
            return cls(load.buffer, [getattr(index, "base", index) for index in load.indices], extents)
        ramps = [(one.base, one.lanes) if kind_of(one) == "Ramp" else (one, IntImm("int32", 1)) for one in node.indices]
        return cls(node.buffer, *zip(*ramps, strict=True))

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, extent in enumerate(self.extents) if constant(extent) != 1]

    def at(self, context: Context, positions: dict[int, Tile], is_clipped: bool = False) -> BufferElement:
        """A copy is clipped to its buffers, wherever they are."""
        place = memory.place_at(context, self.buffer, self.starts)
        is_guarded = is_clipped or (memory.is_tensor(self.buffer) and context.guards_tensors)
        for axis, position in positions.items():
            place.indices[axis] = context.binary("add", place.indices[axis], position)
            place.guarded[axis] = is_guarded
        return place

    def along(self, context: Context, positions: Sequence[Tile], is_clipped: bool = False) -> BufferElement:
        """The positions are on the axes that are longer than 1."""
        if len(positions) != len(self.long_axes):
            context.refuse(f"a tile operation whose region of `{self.buffer.name}` has another rank than the other's")
        return self.at(context, dict(zip(self.long_axes, positions, strict=True)), is_clipped)

    def over(self, context: Context, axes: Sequence[TileAxis]) -> BufferElement:
        """The axes are its last ones."""
        first = len(self.extents) - len(axes)
        return self.at(context, {first + i: context.position(axis) for i, axis in enumerate(axes) if axis.extent > 1})

    def make_axes(self, context: Context) -> list[TileAxis]:
        extents = [context.evaluate(extent).number for extent in self.extents]
        if None in extents:
            context.refuse(f"a tile operation on a region of `{self.buffer.name}` whose shape isn't constant")
        return [TileAxis(extent) for extent in extents]


def each_element(context: Context, regions: Sequence[Region], body: Callable[[list[Tile]], None]) -> None:
    """Over the first region. Each thread goes through a local buffer by itself."""
    nodes = [regions[0].extents[axis] for axis in regions[0].long_axes]

    def extents() -> list[Tile]:
        return [context.evaluate(node) for node in nodes]

    if any(memory.is_local(region.buffer) for region in regions):
        one_by_one(context, extents(), body)
    else:
        in_parallel(context, extents, body)


def _as_one(context: Context, regions: Sequence[Region], act: Callable[[], None]) -> None:
    if any(memory.is_local(region.buffer) for region in regions):
        return act()
    try:
        together(context, act)
    except NeedsThreads:
        context.refuse("a tile operation on a region that differs between threads")


@rule("tl.tileop.copy")
def _plain_copy(context: Context, call: Node) -> None:
    if raw := {"barrier", "dst_block", "cluster_mask", "is_scatter4"}.intersection(map(str, call.annotations or ())):
        context.refuse(f"a copy with `{min(raw)}`, which is a raw instruction of Hopper's or Blackwell's")
    copy(context, call)


@rule("tl.tileop.async_copy")
def _asynchronous_copy(context: Context, call: Node) -> None:
    """Partitions that share one out each wait for their own part. It is taken to be over at once, then."""
    with context.changed(writes_as=(Async.COPY if len(context.scope) == 1 else Async.WRITE,)):
        _plain_copy(context, call)
    tell(context, Async.COMMIT_COPIES)


def copy(context: Context, call: Node) -> None:
    source, target = regions = [Region.of(node) for node in call.args[:2]]

    def move(positions: list[Tile]) -> None:
        value = memory.load(context, source.along(context, positions, is_clipped=True))
        memory.store(context, target.along(context, positions, is_clipped=True), value)

    each_element(context, sorted(regions, key=lambda region: -_LEVELS.get(region.buffer.scope(), 0)), move)


@rule("tl.tileop.transpose")
def _transpose(context: Context, call: Node) -> None:
    source, target = regions = [Region.of(node) for node in call.args[:2]]
    last = len(source.extents) - 1

    def move(positions: list[Tile]) -> None:
        swapped = {
            {last: last - 1, last - 1: last}.get(axis, axis): one
            for axis, one in zip(source.long_axes, positions, strict=True)
        }
        place = target.along(context, [swapped[axis] for axis in sorted(swapped)], is_clipped=True)
        memory.store(context, place, memory.load(context, source.along(context, positions, is_clipped=True)))

    each_element(context, regions, move)


def _fill(context: Context, region: Region, value: Callable[[], Tile]) -> None:
    each_element(context, [region], lambda positions: memory.store(context, region.along(context, positions), value()))


@rule("tl.tileop.fill")
def _fill_region(context: Context, call: Node) -> None:
    region, value = Region.of(call.args[0]), partial(context.evaluate, call.args[1])
    if memory.is_local(region.buffer) and not context.is_collective:
        memory.store(context, region.over(context, region.make_axes(context)), value())
    else:
        _fill(context, region, value)


@rule("tl.tileop.im2col", "tl.tileop.c2d_im2col")
def _image_to_columns(context: Context, call: Node) -> None:
    image, target = (Region.of(node) for node in call.args[:2])
    add, multiply = partial(context.binary, "add"), partial(context.binary, "mul")

    def move(positions: list[Tile]) -> None:
        row_step, column_step, size, stride, dilation, padding = map(context.index, call.args[2:8])
        _, height, width, channels = map(context.index, image.buffer.shape)
        steps = zip((row_step, column_step), target.extents[-2:], positions, strict=True)
        pixel, tap = (add(multiply(step, context.index(extent)), position) for step, extent, position in steps)
        tap, channel = floor_divide(context, tap, channels)
        reach = context.binary("sub", multiply(padding, 2), add(multiply(add(size, -1), dilation), 1))
        indices = [channel]
        for extent, shift in zip((width, height), reversed(floor_divide(context, tap, size)), strict=True):
            pixel, place = floor_divide(context, pixel, add(floor_divide(context, add(extent, reach), stride)[0], 1))
            indices.insert(0, context.binary("sub", add(multiply(place, stride), multiply(shift, dilation)), padding))
        value = memory.load(context, BufferElement(image.buffer, [pixel, *indices], [True] * 4))
        memory.store(context, target.along(context, positions), value)

    each_element(context, [target], move)


def multiply_add(context: Context, left: Tile, right: Tile, total: Tile, axes: Axes) -> Tile:
    """`axes` are any for a batch, and then the rows, the depth and the columns."""
    *batch, rows, depth, columns = axes

    def factor(tile: Tile, own: Axes) -> Tile:
        tile = context.convert(tile, "i32") if tile.unsigned and not tile.is_float else tile
        return Tile(context.spread(context.choose(context.all_of(context.unpadded([depth])), tile, 0), own))

    outer = (*batch, rows, columns)
    operands = factor(left, (*batch, rows, depth)).value, factor(right, (*batch, depth, columns)).value
    product = context.apply("tile.dot", *operands, context.spread(total, outer))
    kept = tuple(axis for axis in outer if axis.extent > 1)
    return Tile(product if kept == outer else context.reshape(product, tuple(axis.size for axis in kept)), kept)


@rule("tl.tileop.gemm", "tl.tileop.wgmma_gemm")
def _product(context: Context, call: Node) -> None:
    a, b, c = (Region.of(node) for node in call.args[:3])
    transposes_a, transposes_b, m, n, k = map(constant, call.args[3:8])
    if raw := [name for name in map(str, call.annotations or ()) if name.startswith(("is_", "use_2cta"))]:
        context.refuse(f"T.{raw[0].removeprefix('is_')}_gemm, which is a raw instruction of Blackwell's")

    def multiply() -> None:
        rows, depth, columns = axes = TileAxis(m), TileAxis(k), TileAxis(n)
        sides = (a, (rows, depth), transposes_a), (b, (depth, columns), transposes_b)
        left, right = (
            memory.load(context, region.over(context, own[::-1] if is_transposed else own), Touch.READ_BY_ALL)
            for region, own, is_transposed in sides
        )
        place, clears = c.over(context, (rows, columns)), context.truth(call.args[9])
        zero = context.cast_to(context.number("i32", 0), c.buffer)
        total = zero if clears.number else context.choose(clears, zero, memory.load(context, place))
        memory.store(context, place, multiply_add(context, left, right, total, axes))

    left_pending = int((call.annotations or {}).get("wg_wait", 0))
    with context.changed(reads_as=Async.MULTIPLY, writes_as=(Async.ACCUMULATE,)):
        _as_one(context, (), multiply)
    tell(context, Async.COMMIT_PRODUCTS)
    if left_pending >= 0:
        tell(context, Async.WAIT_FOR_PRODUCTS, left_pending)


@rule("tl.tileop.reduce")
def _reduce(context: Context, call: Node) -> None:
    source, target = regions = [Region.of(node) for node in call.args[:2]]
    kind, number, clears = map(constant, call.args[2:5])
    name = COMBINERS.get(kind, kind)

    def reduce() -> None:
        axes = source.make_axes(context)
        values = context.cast_to(memory.load(context, source.over(context, axes)), target.buffer)
        values = magnitude(context, values) if kind.startswith("abs") else values
        total = context.reduce(name, values, [axes[number]])
        if total.is_float and name != "add" and int((call.annotations or {}).get("nan_propagate", 0)):
            has_nan = context.reduce("or", context.test("ne", values, values), [axes[number]])
            total = context.choose(context.negate(has_nan), total, float("nan"))
        kept = [context.position(axis) for axis in axes if axis is not axes[number] and axis.extent > 1]
        place = target.along(context, kept)
        memory.store(context, place, total if clears else context.binary(name, memory.load(context, place), total))

    _as_one(context, regions, reduce)


@rule("tl.tileop.cumsum", "tl.tileop.cummax")
def _scan(context: Context, call: Node) -> None:
    source, target = (Region.of(node) for node in call.args[:2])
    number, reverses = map(constant, call.args[2:4])

    def scan() -> None:
        axes, name = source.make_axes(context), "add" if kind_of(call).endswith("sum") else "max"
        values = memory.load(context, source.over(context, axes))
        context.barrier(orders_tensors=False)  # its steps wait for each other
        memory.store(context, target.over(context, axes), context.scan(name, values, axes[number], bool(reverses)))

    _as_one(context, (), scan)


@rule("tl.any_of", "tl.all_of")
def _test_elements(context: Context, call: Node) -> Tile:
    load, axis = call.args[0].args[0], TileAxis(context.evaluate(call.args[1]).number)
    place = memory.locate(context, load)
    if (
        len(place.indices) > 1
        and all(index.number == 0 for index in place.indices)
        and not memory.is_tensor(load.buffer)
    ):
        place = memory.place_in(context, load.buffer.data, context.position(axis))
    else:
        place = place.moved(context, context.position(axis))
    flags = context.convert(memory.load(context, place), "i1")
    return context.reduce("or" if kind_of(call) == "tl.any_of" else "and", flags, [axis])


# A reducer holds what all the threads have given it so far, where a GPU would keep each thread's share apart.


def _combiner_of(context: Context, buffer: Node) -> str:
    kind = context.notes["reducer_info_v2"][buffer.data]["op"]
    kind = str(getattr(kind, "value", kind))
    return COMBINERS.get(kind, kind)


@rule("tl.tileop.reducer_init")
def _start_reducer(context: Context, call: Node) -> None:
    region = Region.of(call.args[0])
    identity = context.identity(
        _combiner_of(context, region.buffer), context.cast_to(context.number("i32", 0), region.buffer)
    )
    _fill(context, region, lambda: context.evaluate(call.args[1]) if len(call.args) > 1 else identity)


@rule("tl.reducer_update")
def _update_reducer(context: Context, call: Node) -> None:
    place = memory.locate(context, call.args[0])
    memory.update_own(context, _combiner_of(context, place.buffer), place, context.evaluate(call.args[1]))


rule("tl.tileop.finalize_reducer_v2")(copy)
rule("tl.tileop.finalize_reducer")(lambda context, call: None)
