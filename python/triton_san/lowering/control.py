"""Branches, loops, calls, and the values that they pass on."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from triton_san.lowering import llvm
from triton_san.lowering.function import Function
from triton_san.lowering.lanes import Lanes
from triton_san.lowering.llvm import Buffer
from triton_san.lowering.registry import ELEMENTWISE, statement
from triton_san.ttir.ir import Block, Op, Region, Value, walk
from triton_san.ttir.types import Type

_ASSUMED_TRIP_COUNT = 32  # for the estimate of a program's cost


class Slots:
    """Where some values wait while control passes to the block that takes them."""

    def __init__(self, function: Function, types: Sequence[Type]) -> None:
        self.function = function
        self.places = [
            function.allocate(type) if type.lanes > 1 else function.local(llvm.register_type(type)) for type in types
        ]

    def send(self, values: Sequence[Value]) -> None:
        for place, value in zip(self.places, values, strict=True):
            if isinstance(place, Buffer):
                self.function.fill(place, value)
            else:
                self.function.builder.store(self.function.scalar(value), place)

    def receive(self, values: Sequence[Value]) -> None:
        for place, value in zip(self.places, values, strict=True):
            held = (
                place
                if isinstance(place, Buffer)
                else self.function.builder.load(place, typ=llvm.register_type(value.type))
            )
            self.function.values[value] = held


def _slots_for(function: Function, values: Sequence[Value]) -> Slots:
    return Slots(function, [value.type for value in values])


def lower_region(function: Function, region: Region, leave: Callable[[Op], None]) -> None:
    """Emits a region whose first block has its arguments. `leave` gets each terminator that ends the region."""
    builder = function.builder
    targets = {block: (builder.append_basic_block(), _slots_for(function, block.arguments)) for block in region[1:]}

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
            for argument in block.arguments if function.on_define else ():
                function.on_define(function, argument)  # type: ignore[misc]
            function.lower_block(block)
    function.exits.pop()


@statement("tt.return", "san.return", "scf.yield", "scf.condition", "cf.br", "cf.cond_br")
@statement("tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return")
def _terminator(function: Function, op: Op) -> None:
    function.exits[-1](op)


def lower_joining(
    function: Function, regions: Sequence[Region], results: Sequence[Value], condition: ir.Value | None = None
) -> None:
    """Runs one region, or one of two, and takes the values that it ends with."""
    builder, slots = function.builder, _slots_for(function, results)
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


def _is_accumulator(body: Block, before: Value, after: Value) -> bool:
    """Whether a carried tile is only added to by a product, which can then work in place."""
    product = after.made_by("san.dot")
    if not product or product.operands[2] is not before or product not in body.ops:
        return False
    return sum(op.inputs.count(before) for op in walk([body])) == 1


@statement("scf.for")
def _for(function: Function, op: Op) -> None:
    builder, body = function.builder, op.regions[0][0]
    lower, upper, step = map(function.scalar, op.operands[:3])
    counter, carried, last = body.arguments[0], body.arguments[1:], body.ops[-1]
    current, following = _slots_for(function, carried), _slots_for(function, carried)
    current.send(op.operands[3:])
    before, test, inside, after = builder.block, *(builder.append_basic_block() for _ in range(3))
    builder.branch(test)

    # A tile has two buffers that swap roles, since its next value may depend on any lane of this one.
    builder.position_at_end(test)
    index = builder.phi(lower.type)
    index.add_incoming(lower, before)
    swaps = []
    for slot, first in enumerate(current.places):
        in_place = isinstance(first, Buffer) and _is_accumulator(body, carried[slot], last.operands[slot])
        if in_place:
            function.destinations.setdefault(last.operands[slot], first)
        if in_place or not isinstance(first, Buffer):
            following.places[slot] = first
            continue
        pair = builder.phi(llvm.POINTER), builder.phi(llvm.POINTER)
        for phi, slots in zip(pair, (current, following), strict=True):
            phi.add_incoming(slots.places[slot].pointer, before)
            slots.places[slot] = Buffer(phi)
        swaps.append(pair)
        if last.operands[slot].op in body.ops:
            function.destinations.setdefault(last.operands[slot], following.places[slot])
    compare = builder.icmp_unsigned if op.attributes.get("unsignedCmp") else builder.icmp_signed
    builder.cbranch(compare("<", index, upper), inside, after)

    def leave(exit: Op) -> None:
        following.send(exit.operands)
        function.call("poll", [function.program])
        index.add_incoming(builder.add(index, step), builder.block)
        for one, other in swaps:
            one.add_incoming(other, builder.block)
            other.add_incoming(one, builder.block)
        builder.branch(test)

    builder.position_at_end(inside)
    function.values[counter] = index
    current.receive(carried)
    cost = function.cost
    lower_region(function, op.regions[0], leave)
    function.cost += (function.cost - cost) * _ASSUMED_TRIP_COUNT
    builder.position_at_end(after)
    current.receive(op.results)


class _Progress:
    """A digest of the values that would show a waiting loop to be getting somewhere."""

    def __init__(self, function: Function, values: set[Value]) -> None:
        self.function, self.values = function, values
        self.digest, self.previous = function.local(llvm.I64), function.local(llvm.I64)
        function.builder.store(llvm.i64(1), self.digest)
        function.builder.store(llvm.i64(0), self.previous)
        self.outer = function.on_define

    def on_define(self, function: Function, value: Value) -> None:
        if self.outer:
            self.outer(function, value)
        if value in self.values:
            arguments = [
                function.builder.load(self.digest, typ=llvm.I64),
                function.in_memory(value),
                value.type.lanes * value.type.size,
            ]
            function.builder.store(function.call("digest", arguments, llvm.I64), self.digest)

    def end_iteration(self) -> None:
        builder = self.function.builder
        digest, previous = (builder.load(slot, typ=llvm.I64) for slot in (self.digest, self.previous))
        builder.store(digest, self.previous)
        builder.store(llvm.i64(1), self.digest)
        self.function.call(
            "iterate", [self.function.program, builder.zext(builder.icmp_unsigned("==", digest, previous), llvm.I64)]
        )


@statement("scf.while")
def _while(function: Function, op: Op) -> None:
    builder, (test, body) = function.builder, op.regions
    into_test, out_of_test = _slots_for(function, op.operands), _slots_for(function, op.results)
    start, inside, after = (builder.append_basic_block() for _ in range(3))
    progress = _Progress(function, op.attributes["progress"]) if "progress" in op.attributes else None
    outer, cost = function.on_define, function.cost
    function.on_define = progress.on_define if progress else outer

    def decide(exit: Op) -> None:
        out_of_test.send(exit.operands[1:])
        builder.cbranch(function.scalar(exit.operands[0]), inside, after)

    def repeat(exit: Op) -> None:
        into_test.send(exit.operands)
        if progress:
            progress.end_iteration()
        else:
            function.call("poll", [function.program])
        builder.branch(start)

    into_test.send(op.operands)
    builder.branch(start)
    for block, slots, region, leave in ((start, into_test, test, decide), (inside, out_of_test, body, repeat)):
        builder.position_at_end(block)
        slots.receive(region[0].arguments)
        lower_region(function, region, leave)
    function.on_define = outer
    function.cost += (function.cost - cost) * _ASSUMED_TRIP_COUNT
    builder.position_at_end(after)
    if progress:
        function.call("stop_waiting", [function.program])
    out_of_test.receive(op.results)


@statement("tt.get_program_id", "tt.get_num_programs")
def _grid(function: Function, op: Op) -> None:
    index = op.attributes["axis"] + 3 * (op.name == "tt.get_num_programs")
    function.define(op.result, Buffer(function.builder.offset(function.position, llvm.I32, index)))


@statement("san.clock")
def _clock(function: Function, op: Op) -> None:
    function.values[op.result] = function.call("clock", [], llvm.I64)


@statement("san.barrier")
def _barrier(function: Function, _: Op) -> None:
    function.call("barrier", [function.program])


def run_scalar_region(lanes: Lanes, region: Region, arguments: Sequence[ir.Value]) -> list[ir.Value]:
    """Runs a combiner or a mapped function on each lane of some vectors."""
    function, first = lanes.function, region[0]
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
