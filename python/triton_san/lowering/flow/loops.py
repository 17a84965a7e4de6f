"""`for` and `while` loops."""

from triton_san.ir.core import Block, Op, Value, walk
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.registry import statement
from triton_san.lowering.flow.control import Slots, lower_region

_ASSUMED_TRIP_COUNT = 32  # for the estimate of a program's cost


def _is_accumulator(body: Block, before: Value, after: Value) -> bool:
    """Whether a carried tile is only added to by a product, as in any tiled matmul. It can then stay in place."""
    product = after.made_by("san.dot")
    if not product or product.operands[2] is not before or product not in body.ops:
        return False
    return sum(op.inputs.count(before) for op in walk([body])) == 1


def _add_loop_site(function: Function, op: Op) -> list[object]:
    """The arguments by which a back edge says where the program stands."""
    return [function.worker, function.add_site(op.stack), len(function.exits)]


@statement("scf.for")
def _for(function: Function, op: Op) -> None:
    place = _add_loop_site(function, op)
    builder, body = function.builder, op.regions[0][0]
    lower, upper, step = map(function.scalar, op.operands[:3])
    counter, carried, last = body.arguments[0], body.arguments[1:], body.ops[-1]
    current, following = Slots(function, carried), Slots(function, carried)
    current.send(op.operands[3:])
    before, test, inside, after = builder.block, *(builder.append_basic_block() for _ in range(3))
    builder.branch(test)

    # A tile has two buffers that swap roles, since its next value may depend on any lane of this one.
    builder.position_at_end(test)
    index = builder.phi(lower.type)
    index.add_incoming(lower, before)
    swaps = []
    for slot, first in enumerate(current.places):
        in_place = isinstance(first, StoredTile) and _is_accumulator(body, carried[slot], last.operands[slot])
        if in_place:
            function.destinations.setdefault(last.operands[slot], first)
        if in_place or not isinstance(first, StoredTile):
            following.places[slot] = first
            continue
        pair = builder.phi(llvm.POINTER), builder.phi(llvm.POINTER)
        for phi, slots in zip(pair, (current, following), strict=True):
            phi.add_incoming(slots.places[slot].pointer, before)
            slots.places[slot] = StoredTile(phi)
        swaps.append(pair)
        if last.operands[slot].op in body.ops:
            function.destinations.setdefault(last.operands[slot], following.places[slot])
    compare = builder.icmp_unsigned if op.attributes.get("unsignedCmp") else builder.icmp_signed
    builder.cbranch(compare("<", index, upper), inside, after)

    def leave(exit: Op) -> None:
        following.send(exit.operands)
        function.call("poll", place)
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

    def end_iteration(self, place: list[object]) -> None:
        builder = self.function.builder
        digest, previous = (builder.load(slot, typ=llvm.I64) for slot in (self.digest, self.previous))
        builder.store(digest, self.previous)
        builder.store(llvm.i64(1), self.digest)
        self.function.call("iterate", [*place, builder.zext(builder.icmp_unsigned("==", digest, previous), llvm.I64)])


@statement("scf.while")
def _while(function: Function, op: Op) -> None:
    builder, (test, body), place = function.builder, op.regions, _add_loop_site(function, op)
    into_test, out_of_test = Slots(function, op.operands), Slots(function, op.results)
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
            progress.end_iteration(place)
        else:
            function.call("poll", place)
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
        function.call("stop_waiting", [function.worker])
    out_of_test.receive(op.results)
