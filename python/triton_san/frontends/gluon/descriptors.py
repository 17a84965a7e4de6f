"""TMA's tensor descriptors, as pointers and masks."""

import math
from dataclasses import dataclass

from triton_san.abi import Operation
from triton_san.frontends.buffers.tiles import Tile, Tiles
from triton_san.frontends.gluon.shared import axes_for, scalar
from triton_san.ir.core import Block, Kernel, Op, Value
from triton_san.ir.types import BOOL, I64, Type

_NAN_PADDING = 2


@dataclass(frozen=True)
class Descriptor:
    base: Value
    shape: list[Value]
    strides: list[Value]
    pads_with_nan: Value | bool
    block: Type

    @classmethod
    def made_by(cls, op: Op) -> "Descriptor":
        block = op.result.type.pointee
        assert block
        base, *sizes = op.operands
        rank = len(block.shape)
        return cls(base, sizes[:rank], sizes[rank:], op.attributes.get("padding") == _NAN_PADDING, block)

    def access(
        self, tiles: Tiles, operation: Operation, starts: list[Value], value: Value | None = None
    ) -> Value | None:
        """What lies outside the descriptor's shape is skipped. The first start may be a tile, with one for each row."""
        rows = starts[0].type.shape
        block = self.block.with_shape(rows + self.block.shape[len(rows) :])
        lowest = tiles.reduce_all("arith.minsi", starts[0]) if rows else starts[0]
        self.claim(tiles, "stored" if value else "loaded", [lowest, *starts[1:]])
        axes, inside = axes_for(block.shape), []
        pointers = tiles.splat(self.base, block.shape)
        for axis, start, extent, stride in zip(axes, starts, self.shape, self.strides, strict=True):
            if start.type.shape:
                index = tiles.convert(Tile(start, (axis,)), "i64")
            else:
                index = tiles.binary("add", tiles.convert(scalar(tiles, start), "i64"), tiles.position(axis))
            inside += [tiles.test("ge", index, 0), tiles.test("lt", index, tiles.convert(scalar(tiles, extent), "i64"))]
            offset = index if axis is axes[-1] else tiles.binary("mul", index, scalar(tiles, stride))
            pointers = tiles.value("tile.addptr", [pointers, tiles.spread(offset, axes)], pointers.type)
        named = {"pointer": pointers, "mask": tiles.spread(tiles.all_of([*tiles.conditions, *inside]), axes)}
        if value:
            named["value"] = tiles.reshape(value, block.shape)
        else:
            named["other"] = tiles.spread(self._padding(tiles), axes)
        return access(tiles, operation, named, block, pending=1, proxied=1)

    def claim(self, tiles: Tiles, event: str, more: list[Value]) -> None:
        """For checks/descriptors.py."""
        block, running = Block(), tiles.all_of(tiles.conditions).value
        with tiles.inside(block):
            facts = {"event": event, "size": self.block.size, "block": self.block.shape}
            tiles.op("san.descriptor", [*self.shape, *self.strides, *more], **facts)
            tiles.op("scf.yield")
        tiles.op("scf.if", [running]).regions = [[block], []]

    def _padding(self, tiles: Tiles) -> Tile:
        zero, chosen = tiles.number(self.block.element, 0), self.pads_with_nan
        flag = scalar(tiles, chosen) if isinstance(chosen, Value) else tiles.number("i1", chosen)
        return tiles.choose(flag, tiles.like(zero, math.nan), zero) if zero.is_float else zero


def access(tiles: Tiles, operation: Operation, named: dict[str, Value], type: Type, **traits: int) -> Value | None:
    """`traits` are fields of `abi.SiteTraits`."""
    types = [] if operation == Operation.STORE else [type]
    op = tiles.op("san.access", [], types, operation=operation, order="relaxed", scope="gpu", volatile=False)
    op.named, op.attributes["traits"] = named, traits
    return op.result if types else None


def expand_parameters(kernel: Kernel) -> dict[Value, Descriptor]:
    """Each descriptor becomes the parameters that launch/arguments.py passes for one."""
    descriptors, parameters = {}, []
    for parameter in kernel.parameters:
        if parameter.type.element != "tensordesc":
            parameters.append(parameter)
            continue
        block = parameter.type.pointee
        assert block
        base, padding = Value(Type("ptr", pointee=block.with_shape(())), name=parameter.name), Value(BOOL)
        shape, strides = ([Value(I64) for _ in block.shape] for _ in range(2))
        descriptors[parameter] = Descriptor(base, shape, strides, padding, block)
        parameters += [base, *shape, *strides, padding]
    kernel.body[0].arguments = parameters
    return descriptors
