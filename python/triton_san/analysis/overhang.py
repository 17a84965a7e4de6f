"""Recognises indices whose lanes past an edge are sent back inside, and shows that those lanes are never stored.

A tiled matmul loads rows `i % n`, or `tl.where(i < n, i, 0)`, to do without a mask, and masks its store with `i < n`.
The lanes are followed by one bit of their number, which stands for their axis.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from triton_san.analysis.flow import find_senders
from triton_san.analysis.masks import conditions
from triton_san.ir.core import PREDICATES, Kernel, Op, Value, constant_of, walk
from triton_san.ir.traits import OPERATIONS, Role
from triton_san.ir.views import axis_bits, bit_count, identity

_LOST = -1  # in place of a bit, once the lanes have been mixed with others


@dataclass(frozen=True)
class Overhang:
    index: Value
    edge: Value  # the lanes whose index is not below this hang over


def _plain(value: Value) -> Value:
    while op := value.made_by("san.view", "arith.extsi"):
        value = op.operands[0]
    return value


def _is_same(a: Value, b: Value) -> bool:
    a, b = _plain(a), _plain(b)
    return a is b or (constant_of(a) is not None and constant_of(a) == constant_of(b))


def _as_bound(condition: Value) -> Overhang | None:
    op = condition.made_by("arith.cmpi")
    order = {"slt": 1, "sgt": -1}.get(PREDICATES[op.attributes["predicate"]]) if op else None
    return Overhang(*op.operands[::order]) if op and order else None


def _is_block(index: Value) -> bool:
    """Whether it is `number * BLOCK + tl.arange(0, BLOCK)`."""
    total = _plain(index).made_by("arith.addi")
    parts = {part.op.name: part.op for part in map(_plain, total.operands) if part.op} if total else {}
    if parts.keys() != {"arith.muli", "tile.make_range"}:
        return False
    return parts["tile.make_range"].result.type.lanes in map(constant_of, parts["arith.muli"].operands)


def _moved_bit(op: Op, value: Value, bit: int) -> Iterator[int]:
    """Where the axis of an operand is in an operation's results."""
    if op.name == "san.view":
        yield max(op.attributes["bits"][bit], _LOST)
    elif op.name in ("tile.reduce", "tile.scan"):
        folded = axis_bits(value.type.shape, op.attributes["axis"])
        yield _LOST if bit in folded else bit - len(folded) * (op.name == "tile.reduce" and bit >= folded.stop)
    elif op.name == "tile.dot":
        a, b, total = op.operands
        m, k, n = map(bit_count, (*a.type.shape[-2:], b.type.shape[-1]))
        yield from [_LOST if bit < k else bit - k + n] * (value is a)
        yield from [bit if bit < n else _LOST if bit < n + k else bit - k + m] * (value is b)
        yield from [bit] * (value is total)
    else:
        yield bit if op.name == "san.access" or OPERATIONS[op.name].role is Role.ELEMENTWISE else _LOST


class Overhangs:
    def __init__(self, kernel: Kernel) -> None:
        self._users: dict[Value, list[Op]] = defaultdict(list)
        self._receivers: dict[Value, list[Value]] = defaultdict(list)
        for op in walk(kernel.body):
            for value in op.inputs if OPERATIONS[op.name].role not in (Role.CONTROL, Role.TERMINATOR) else ():
                self._users[value].append(op)
        for receiver, sent in find_senders(kernel.body).items():
            for value in sent:
                self._receivers[value].append(receiver)

    def find_unstored(self, value: Value) -> Overhang | None:
        """The overhang that `value` sends back inside, if nothing that comes of its lanes is ever written."""
        overhang = None
        if op := value.made_by("arith.remsi"):
            overhang = Overhang(*op.operands)
        elif op := value.made_by("arith.select"):
            overhang = _as_bound(op.operands[0])
        is_line = overhang and 1 < value.type.lanes == max(value.type.shape)
        return overhang if overhang and is_line and not self._is_stored(value, overhang) else None

    @staticmethod
    def _cuts(mask: Value | None, overhang: Overhang, bit: int) -> bool:
        for condition, view in conditions(mask, identity(mask.type.lanes)) if mask else ():
            if (bound := _as_bound(condition)) and bit in view and _is_same(bound.edge, overhang.edge):
                # A persistent kernel works out its block's number anew for the store.
                is_twin = _is_block(bound.index) and _is_block(overhang.index)
                if is_twin or _is_same(bound.index, overhang.index):
                    return True
        return False

    def _is_stored(self, start: Value, overhang: Overhang) -> bool:
        pending, seen = [(start, 0)], set()
        while pending:
            value, bit = state = pending.pop()
            if state in seen:
                continue
            seen.add(state)
            pending += [(receiver, bit) for receiver in self._receivers[value]]
            for op in self._users[value]:
                is_chosen = op.name == "arith.select" and value is not op.operands[2]
                if bit != _LOST and self._cuts(op.operands[0] if is_chosen else op.named.get("mask"), overhang, bit):
                    continue
                if op.name == "san.access" and op.attributes["operation"].writes:
                    return True
                for result in op.results:
                    pending += [(result, moved) for moved in ([bit] if bit == _LOST else _moved_bit(op, value, bit))]
        return False
