"""Bounds all the steps of a loop at once.

A first pass over the body, in which the carried values may be anything, bounds what one step adds to each. After `k`
steps a value has then moved by `k` times that, which is linear if each step adds the same.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from triton_san.analysis.proof.forms import ZERO, Form, between, choose, highest, limits, product
from triton_san.analysis.proof.numbers import WIDEST, every, least, most, negate, where
from triton_san.analysis.proof.values import (
    UNDECIDED_ORIGIN,
    Integer,
    Known,
    Path,
    anything,
    fit,
    join_wraps,
    only_where,
    type_range,
    unknown,
)
from triton_san.ir.core import UNSIGNED_ATTRIBUTE, Op, Stack, Value
from triton_san.ir.types import Type

if TYPE_CHECKING:
    from triton_san.analysis.proof.prover import Prover

_ADDS = ("tile.addptr", "arith.addi", "arith.subi")


def _increment(prover: Prover, start: Value, end: Value) -> Integer | None:
    """What the pass just made added to `start` to get `end`, if it only added."""
    total = Integer(ZERO)
    while end is not start:
        op = end.op
        if op is None or end not in prover.known:
            return None
        if end in prover.distances:
            step, end = prover.distances[end], op.operands[3 + op.results.index(end)]
        elif op.name in _ADDS and UNSIGNED_ATTRIBUTE not in op.attributes:
            end, added = op.operands[:: -1 if op.name == "arith.addi" and op.operands[1] is start else 1]
            if not isinstance(step := prover.known[added], Integer):
                return None
            step = Integer(step.form.times(-1.0 if op.name == "arith.subi" else op.result.type.step), step.wraps)
        else:
            return None
        total = Integer(total.form + step.form, join_wraps(total.wraps, step.wraps))
    return total


@dataclass(frozen=True)
class _Carried:
    type: Type
    first: Integer
    increment: Integer | None
    later: Integer  # any value that a step may pass on
    cause: Stack

    def distance(self, steps: Form) -> Integer:
        assert self.increment
        form, lanes = self.increment.form, self.type.lanes
        unit = self.type.step if every(form.is_multiple_of(self.type.step)) else 1
        any_step = between(form.low // unit, form.high // unit, lanes)
        return Integer(product(steps, any_step, lanes).times(unit), self.increment.wraps)

    def after(self, steps: Form, path: Path) -> Integer:
        if not self.increment:
            return self.at_any_step()
        moved = self.distance(steps)
        exact = Integer(self.first.form + moved.form, join_wraps(self.first.wraps, moved.wraps), self.first.origin)
        return fit(exact, self.type, path, self.cause)

    def at_any_step(self) -> Integer:
        first, later = self.first, self.later
        low, high = least(first.form.low, later.form.low), most(first.form.high, later.form.high)
        origin = where(first.origin == later.origin, first.origin, UNDECIDED_ORIGIN)
        if self.increment and not self.type.is_pointer and self.type.bits < 64:
            low = where(self.increment.form.low >= 0, first.form.low, low)
            high = where(self.increment.form.high <= 0, first.form.high, high)
        wraps = join_wraps(first.wraps, later.wraps)
        form = between(low, high, self.type.lanes)
        # The first pass took the value to fit its type, so it says nothing of the steps after a wrap.
        has_wrapped = Integer(form, wraps).may_have_wrapped
        return Integer(choose(has_wrapped, between(-WIDEST, WIDEST, self.type.lanes), form), wraps, origin)


def _study(
    prover: Prover, firsts: list[Value], holders: list[Value], last: Op, end: Path | None
) -> list[_Carried | None]:
    """Reads off the first pass, which ended on the path `end`, how each carried integer changes."""
    found: list[_Carried | None] = []
    for first, holder, passed in zip(firsts, holders, last.operands, strict=True):
        start = prover.known[first]
        if not isinstance(start, Integer):
            found.append(None)
        elif end is None:
            found.append(_Carried(first.type, start, Integer(ZERO), start, last.stack))
        else:
            value = prover.known[passed]
            later = Integer(between(*limits(value.form, end.facts)), value.wraps, value.origin)
            cause = passed.op.stack if passed.op else last.stack
            found.append(_Carried(first.type, start, _increment(prover, holder, passed), later, cause))
    return found


def _share_wraps(values: list[Known], slots: list[_Carried | None]) -> list[Known]:
    """One carried value may feed another, unless that moves by a fixed amount."""
    wraps = join_wraps(*(value.wraps for value in values if isinstance(value, Integer)))
    return [
        Integer(value.form, wraps, value.origin)
        if wraps and slot and not (slot.increment and every(slot.increment.form.is_point))
        else value
        for value, slot in zip(values, slots, strict=True)
    ]


def _count_steps(prover: Prover, op: Op, path: Path) -> tuple[Integer, Form, Form, Path]:
    """The counter, the steps taken before this one, the steps in all, and the path into the body."""
    type = op.operands[0].type
    wraps = join_wraps(prover.known[op.operands[0]].wraps, prover.known[op.operands[2]].wraps)
    lower, upper, stride = (prover.known[operand].real(type) for operand in op.operands[:3])
    # Otherwise the counter itself may wrap, and the loop go on from there.
    is_regular = (stride.low > 0) & (upper.high - 1 + stride.high <= type_range(type)[1])
    if op.attributes.get("unsignedCmp"):
        is_regular = is_regular & (lower.low >= 0) & (upper.low >= 0)
    room, shortest = upper - lower - 1, most(stride.low, 1.0)
    last = where(is_regular, highest(room, path.facts) // shortest, WIDEST)
    steps = between(0.0, last)
    trips = between(where(is_regular, most(room.low // most(stride.high, 1.0) + 1, 0.0), 0.0), most(last + 1, 0.0))

    counter = lower + steps.times(shortest)
    left = upper - counter - 1
    left = choose(left.varies_by(shortest), left - left.constant % shortest, left)
    facts = only_where(is_even := is_regular & stride.is_point, (left,))
    if not every(is_even):
        loose = between(lower.low, upper.high - 1)
        facts += only_where(is_regular & negate(is_even), (loose - lower, upper - loose - 1))
        counter = choose(is_even, counter, choose(is_regular, loose, anything(type)))
    return Integer(counter, wraps), steps, trips, Path(path.reached & (last >= 0), path.facts + facts)


def run_for(prover: Prover, op: Op, path: Path) -> list[Known]:
    body = op.regions[0][0]
    holders = body.arguments[1:]
    prover.known[body.arguments[0]], steps, trips, inside = _count_steps(prover, op, path)
    slots: list[_Carried | None] = [None] * len(holders)
    if any(not holder.type.is_float and holder.type.bits > 1 for holder in holders):
        prover.known.update((holder, unknown(holder.type)) for holder in holders)
        with prover.rehearsal():
            slots = _study(prover, op.operands[3:], holders, body.ops[-1], prover.run_block(body, inside))

    def after(count: Form, path: Path) -> list[Known]:
        pairs = zip(slots, holders, strict=True)
        return _share_wraps([slot.after(count, path) if slot else unknown(one.type) for slot, one in pairs], slots)

    prover.known.update(zip(holders, after(steps, inside), strict=True))
    prover.run_block(body, inside)
    for result, slot in zip(op.results, slots, strict=True):
        prover.distances.pop(result, None)
        if slot and slot.increment:
            prover.distances[result] = slot.distance(trips)
    return after(trips, path)


def run_while(prover: Prover, op: Op, path: Path) -> list[Known]:
    test, body = (region[0] for region in op.regions)
    condition, *passed = test.ops[-1].operands

    def run_once(values: list[Known]) -> Path | None:
        prover.known.update(zip(test.arguments, values, strict=True))
        if not (tested := prover.run_block(test, path)):
            return None
        prover.known.update(zip(body.arguments, [prover.known[value] for value in passed], strict=True))
        return prover.run_block(body, tested.given(prover.known[condition]))

    holders = [body.arguments[passed.index(value)] if value in passed else value for value in test.arguments]
    with prover.rehearsal():
        end = run_once([unknown(value.type) for value in test.arguments])
        slots = _study(prover, op.operands, holders, body.ops[-1], end)
    values = [slot.at_any_step() if slot else unknown(one.type) for slot, one in zip(slots, holders, strict=True)]
    run_once(_share_wraps(values, slots))
    return [prover.known.get(value) or unknown(value.type) for value in passed]
