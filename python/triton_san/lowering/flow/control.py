"""Regions, branches and calls, and the values that they pass on."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from triton_san.ir.core import Block, Op, Region, Value
from triton_san.ir.traits import Role, names_of
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.lanes import Lanes
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.registry import ELEMENTWISE, statement


class Slots:
    """Where some values wait while control passes to the block that takes them."""

    def __init__(self, function: Function, values: Sequence[Value]) -> None:
        self.function = function
        types = [value.type for value in values]
        self.places = [
            function.allocate(type) if type.lanes > 1 else function.local(llvm.register_type(type)) for type in types
        ]

    def send(self, values: Sequence[Value]) -> None:
        for place, value in zip(self.places, values, strict=True):
            if isinstance(place, StoredTile):
                self.function.fill(place, value)
            else:
                self.function.builder.store(self.function.scalar(value), place)

    def receive(self, values: Sequence[Value]) -> None:
        for place, value in zip(self.places, values, strict=True):
            if isinstance(place, StoredTile):
                self.function.values[value] = place
            else:
                self.function.values[value] = self.function.builder.load(place, typ=llvm.register_type(value.type))


def lower_region(function: Function, region: Region, leave: Callable[[Op], None]) -> None:
    """Emits a region whose first block has its arguments. `leave` gets each terminator that ends the region."""
    builder = function.builder
    targets = {block: (builder.append_basic_block(), Slots(function, block.arguments)) for block in region[1:]}

    def jump(block: Block, operands: Sequence[Value]) -> None:
        targets[block][1].send(operands)
        builder.branch(targets[block][0])

    def end(op: Op) -> None:
        if not op.successors:
            return leave(op)
        if op.name == "cf.cond_br":
            with builder.if_then(function.scalar(op.operands[0])):
                jump(op.successors[0].block, op.successors[0].operands)
        jump(op.successors[-1].block, op.successors[-1].operands)

    function.exits.append(end)
    for block in region:
        with function.scope():
            if block in targets:
                builder.position_at_end(targets[block][0])
                targets[block][1].receive(block.arguments)
            if function.on_define:
                for argument in block.arguments:
                    function.on_define(function, argument)
            function.lower_block(block)
    function.exits.pop()


@statement(*names_of(Role.TERMINATOR))
def _terminator(function: Function, op: Op) -> None:
    function.exits[-1](op)


def lower_joining(
    function: Function, regions: Sequence[Region], results: Sequence[Value], condition: ir.Value | None = None
) -> None:
    """Runs one region, or one of two, and takes the values that it ends with."""
    builder, slots = function.builder, Slots(function, results)
    after = builder.append_basic_block()

    def leave(exit: Op) -> None:
        slots.send(exit.operands)
        builder.branch(after)

    if condition is not None:
        with builder.if_then(condition):
            lower_region(function, regions[0], leave)
    if regions[-1]:
        lower_region(function, regions[-1], leave)
    else:
        builder.branch(after)
    builder.position_at_end(after)
    slots.receive(results)


@statement("scf.if", "san.call")
def _branch(function: Function, op: Op) -> None:
    lower_joining(function, op.regions, op.results, function.scalar(op.operands[0]) if op.operands else None)


def run_scalar_region(function: Function, region: Region, arguments: Sequence[ir.Value]) -> list[ir.Value]:
    """Runs a combiner or a mapped function on each lane of some vectors."""
    first = region[0]
    if is_straight(region):
        inner = Lanes(function, llvm.width_of(arguments[0]))
        inner.known = {
            (parameter, ()): argument for parameter, argument in zip(first.arguments, arguments, strict=True)
        }
        return [inner.read(value, ()) for value in first.ops[-1].operands]
    exit = next(block.ops[-1] for block in region if not block.ops[-1].successors)
    results = [Value(value.type) for value in exit.operands]
    function.values.update(zip(first.arguments, arguments, strict=True))
    lower_joining(function, [region], results)
    return [function.scalar(result) for result in results]


def is_straight(region: Region) -> bool:
    """Whether a region can run on vectors. If not, it needs one lane at a time."""
    return len(region) == 1 and all(op.name in ELEMENTWISE for op in region[0].ops[:-1])
