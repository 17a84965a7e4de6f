"""How values flow through branches, loops and calls, and companions that flow beside them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from triton_san.ir.core import Builder, Op, Region, Value, walk
from triton_san.ir.traits import CONTROL
from triton_san.ir.types import Type

_ON_MEMORY = ("san.memory", "san.peek", "san.poke")


@dataclass(frozen=True)
class Channel:
    """Lists of operands whose last `width` values arrive as the last of some arguments or results."""

    senders: list[tuple[Op, list[Value]]]
    receivers: list[tuple[Op | None, list[Value]]]
    width: int

    def slots(self) -> Iterator[tuple[list[Value], list[Value]]]:
        for index in range(-self.width, 0):
            yield [values[index] for _, values in self.senders], [values[index] for _, values in self.receivers]


def _channels_of(op: Op) -> Iterator[Channel]:
    def exits(region: Region) -> list[tuple[Op, list[Value]]]:
        return [(block.ops[-1], block.ops[-1].operands) for block in region if not block.ops[-1].successors]

    if op.name == "scf.for":
        body = op.regions[0]
        yield Channel([(op, op.operands), *exits(body)], [(None, body[0].arguments), (op, op.results)], len(op.results))
    elif op.name == "scf.while":
        test, body = op.regions
        yield Channel([(op, op.operands), *exits(body)], [(None, test[0].arguments)], len(op.operands))
        yield Channel(exits(test), [(None, body[0].arguments), (op, op.results)], len(op.results))
    elif op.name in CONTROL:
        yield Channel([exit for region in op.regions for exit in exits(region)], [(op, op.results)], len(op.results))


def find_channels(body: Region) -> list[Channel]:
    channels: list[Channel] = []
    branches = defaultdict(list)
    for op in walk(body):
        channels += _channels_of(op)
        for successor in op.successors:
            branches[successor.block].append((op, successor.operands))
    return channels + [
        Channel(senders, [(None, block.arguments)], len(block.arguments)) for block, senders in branches.items()
    ]


def find_senders(body: Region) -> dict[Value, list[Value]]:
    """For each argument or result that control flow fills, the values that it may hold."""
    slots = (slot for channel in find_channels(body) for slot in channel.slots())
    return {receiver: sent for sent, receivers in slots for receiver in receivers}


def closure(start: Iterable[Value], neighbours: Callable[[Value], Iterable[Value]]) -> set[Value]:
    found = set(start)
    pending = list(found)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


class Graph:
    """Which values feed which: through control flow and shared memory, and through the operands that `feeds` picks."""

    def __init__(self, body: Region, feeds: Callable[[Op], Iterable[Value]]) -> None:
        self.senders = find_senders(body)
        self.inputs = defaultdict(list, self.senders)
        for op in walk(body):
            if op.name not in CONTROL:
                self.inputs.update({result: list(feeds(op)) for result in op.results})
            if op.name == "san.poke":
                self.inputs[op.operands[0]].append(op.operands[2])
        self.outputs = defaultdict(list)
        for value, inputs in self.inputs.items():
            for source in inputs:
                self.outputs[source].append(value)

    def connect(self, value: Value, sources: Iterable[Value]) -> None:
        for source in sources:
            self.inputs[value] = [*self.inputs[value], source]
            self.outputs[source].append(value)

    def downstream(self, values: Iterable[Value]) -> set[Value]:
        return closure(values, self.outputs.__getitem__)

    def upstream(self, values: Iterable[Value]) -> set[Value]:
        return closure(values, self.inputs.__getitem__)


class Companions:
    """Gives some values a second value that follows them through control flow. Subclasses say how."""

    def __init__(self, wanted: Collection[Value]) -> None:
        self.wanted = wanted
        self.found: dict[Value, Value] = {}

    def type_for(self, value: Value) -> Type:
        raise NotImplementedError

    def get(self, builder: Builder, value: Value) -> Value:
        """The companion of any value, wanted or not."""
        raise NotImplementedError

    def before(self, builder: Builder, op: Op) -> None:
        """May give companions to an operation as operands."""

    def after(self, builder: Builder, op: Op) -> None:
        """Fills `found` for the wanted results of an operation other than control flow."""

    def add_to(self, body: Region) -> None:
        sends: dict[Op, list[tuple[list[Value], Value]]] = defaultdict(list)
        for channel in find_channels(body):
            for sent, received in list(channel.slots()):
                if any(value in self.wanted for value in received):
                    for (op, operands), value in zip(channel.senders, sent, strict=True):
                        sends[op].append((operands, value))
                    for (owner, values), value in zip(channel.receivers, received, strict=True):
                        self.found[value] = Value(self.type_for(value), owner)
                        values.append(self.found[value])
        self._visit(body, sends)

    def _visit(self, region: Region, sends: dict[Op, list[tuple[list[Value], Value]]]) -> None:
        for block in region:
            ops, block.ops = block.ops, []
            for op in ops:
                builder = Builder(block.ops, op.stack)
                for operands, value in sends.get(op, ()):
                    operands.append(self.get(builder, value))
                self.before(builder, op)
                block.ops.append(op)
                for inner in op.regions:
                    self._visit(inner, sends)
                if op.name in _ON_MEMORY:
                    self._mirror(builder, op)
                elif op.name not in CONTROL and any(result in self.wanted for result in op.results):
                    self.after(builder, op)

    def _mirror(self, builder: Builder, op: Op) -> None:
        """The companions of what shared memory holds are in a second memory, at the same places."""
        if op.operands and op.operands[0] not in self.found:
            return
        memory = [self.found[op.operands[0]], op.operands[1]] if op.operands else []
        if op.name == "san.poke":
            builder.op(op.name, [*memory, self.get(builder, op.operands[2])])
        elif op.result in self.wanted:
            self.found[op.result] = builder.value(op.name, memory, self.type_for(op.result))


def descriptor_uses(body: Region) -> dict[Op, Op]:
    """The `san.descriptor` that stands before each access through a descriptor."""
    uses, use = {}, None
    for op in walk(body):
        if op.name == "san.descriptor":
            use = op if op.attributes["event"] != "made" else None
        elif op.name == "san.access" and use and op.stack == use.stack:
            uses[op] = use
    return uses


def is_out_of_order(access: Op) -> bool:
    """Whether an access may overtake an earlier one of its own partition, or a later one may overtake it."""
    traits = access.attributes.get("traits", {})
    return bool(traits.get("pending") or traits.get("proxied"))


def accesses(body: Region) -> list[Op]:
    return [op for op in walk(body) if op.name == "san.access"]
