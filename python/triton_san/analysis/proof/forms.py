"""Linear forms over bounded integer variables, and their extremes where some other forms are known not to be negative.

A variable stands for a program's position, a lane's number, the steps that a loop has taken, or any value of which
only the range is known. A mask such as `rows < n` is the fact `n - 1 - rows >= 0`. Adding a multiple of a fact to an
address can only raise it, and the right multiple cancels `rows`, which leaves a bound in terms of `n`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

from triton_san.analysis.proof.numbers import EXACT, WIDEST, Flags, Numbers, every, floor, least, most, some, where
from triton_san.ir.views import ALWAYS_ONE, View, compose, identity

_MOST_COMBINATIONS = 48
_ROUNDING = 0.25  # more than the error of a sum with fractional multiples, and less than the step between integers
_serial_numbers = itertools.count(1)


class LinearVariable:
    """Its range includes zero, which keeps a form's constant as small as its values. A tile's has a `view`."""

    def __init__(self, low: Numbers, high: Numbers, view: View, model: LinearVariable | None = None) -> None:
        self.low, self.high, self.view = low, high, view
        self.rank: tuple[bool, int] = model.rank if model else (bool(view), next(_serial_numbers))
        self.model: LinearVariable = model or self
        self.definition: tuple[Form, ...] = ()  # facts that hold wherever the model does
        self._relatives = {view: self}

    def through(self, outer: View) -> LinearVariable:
        if not self.view:
            return self
        view, known = compose(self.view, outer), self.model._relatives
        if view not in known:
            known[view] = LinearVariable(self.low, self.high, view, self.model)
        return known[view]

    @property
    def facts(self) -> Sequence[Form]:
        return self.definition if self.model is self else [fact.through(self.view) for fact in self.model.definition]


class Lane(LinearVariable):
    """The number that some bits of a lane's own make."""

    def __init__(self, view: View) -> None:
        super().__init__(0.0, float(sum(1 << k for k, bit in enumerate(view) if bit >= 0 or bit == ALWAYS_ONE)), view)
        self.rank = True, 0

    def through(self, outer: View) -> LinearVariable:
        return lane(compose(self.view, outer))


_lanes: dict[View, Lane] = {}


def lane(view: View) -> Lane:
    return _lanes.get(view) or _lanes.setdefault(view, Lane(view))


class Form:
    def __init__(self, constant: Numbers, terms: dict[LinearVariable, Numbers] | None = None) -> None:
        self.constant, self.terms = constant, terms or {}
        self._range: tuple[Numbers, Numbers] | None = None if terms else (constant, constant)

    @property
    def range(self) -> tuple[Numbers, Numbers]:
        if self._range is None:
            low = high = self.constant
            for variable, scale in self.terms.items():
                first, last = scale * variable.low, scale * variable.high
                low, high = low + least(first, last), high + most(first, last)
            self._range = low, high
        return self._range

    @property
    def low(self) -> Numbers:
        return self.range[0]

    @property
    def high(self) -> Numbers:
        return self.range[1]

    @property
    def is_point(self) -> Flags:
        return not self.terms or self.low == self.high

    @cached_property
    def pivots(self) -> list[LinearVariable]:
        """The variables that this form, as a fact, is taken to limit: its lanes, and its newest."""
        newest = max((variable.rank for variable in self.terms), default=None)
        return [variable for variable in self.terms if variable.view or variable.rank == newest]

    def __add__(self, other: Form | float) -> Form:
        if not isinstance(other, Form):
            return Form(self.constant + other, self.terms)
        terms = dict(self.terms)
        for variable, scale in other.terms.items():
            if variable not in terms:
                terms[variable] = scale
            elif some((total := terms.pop(variable) + scale) != 0):
                terms[variable] = total
        return Form(self.constant + other.constant, terms)

    def __neg__(self) -> Form:
        return self.times(-1.0)

    def __sub__(self, other: Form | float) -> Form:
        return self + -other

    def times(self, factor: Numbers) -> Form:
        if not some(factor != 0):
            return ZERO
        return Form(self.constant * factor, {variable: scale * factor for variable, scale in self.terms.items()})

    def through(self, view: View) -> Form:
        terms: dict[LinearVariable, Numbers] = {}
        for variable, scale in self.terms.items():
            seen = variable.through(view)
            terms[seen] = terms[seen] + scale if seen in terms else scale
        return Form(self.constant, terms)

    def varies_by(self, unit: Numbers) -> Flags:
        """Whether any two of its values differ by a multiple of `unit`."""
        flags = True
        for variable, scale in self.terms.items():
            flags = flags & ((scale % unit == 0) | (variable.low == variable.high))
        return flags

    def is_multiple_of(self, unit: Numbers) -> Flags:
        return (self.constant % unit == 0) & self.varies_by(unit)


ZERO = Form(0.0)


def between(low: Numbers, high: Numbers, lanes: int = 1) -> Form:
    """A new value, of which only the range is known."""
    if some((abs(low) > EXACT) | (abs(high) > EXACT)):
        low = where(low < -EXACT, -WIDEST, least(low, EXACT))
        high = where(high > EXACT, WIDEST, most(high, -EXACT))
    if every(low >= high):
        return Form(low)
    high = most(low, high)
    nearest = least(most(low, 0.0), high)
    return Form(nearest, {LinearVariable(low - nearest, high - nearest, identity(lanes)): 1.0})


def define(new: Form, *facts: Form) -> Form:
    """Attaches facts to what `between` has just made."""
    for variable in new.terms:
        variable.definition = tuple(fact for fact in facts if variable in fact.terms)
    return new


def choose(flags: Flags, yes: Form, no: Form) -> Form:
    if every(flags) or yes is no:
        return yes
    if not some(flags):
        return no
    scales = {
        variable: where(flags, yes.terms.get(variable, 0.0), no.terms.get(variable, 0.0))
        for variable in yes.terms | no.terms
    }
    return Form(where(flags, yes.constant, no.constant), scales)


def product(a: Form, b: Form, lanes: int) -> Form:
    if every(b.is_point):
        return a.times(b.low)
    if every(a.is_point):
        return b.times(a.low)
    w, x, y, z = (one * other for one in a.range for other in b.range)
    loose = between(least(least(w, x), least(y, z)), most(most(w, x), most(y, z)), lanes)
    return choose(b.is_point, a.times(b.low), choose(a.is_point, b.times(a.low), loose))


def _cancellations(
    form: Form, facts: Sequence[Form], done: set[LinearVariable]
) -> Iterator[tuple[Form, set[LinearVariable]]]:
    """Forms that are no less than this one, and lack one of its variables. A fixed order rules out repeats."""
    for variable in sorted((one for one in form.terms if one not in done), key=lambda one: one.rank, reverse=True):
        done = done | {variable}
        for fact in (*(fact for fact in facts if variable in fact.pivots), *variable.facts):
            scale = fact.terms.get(variable, 0.0)
            opposes = scale * form.terms[variable] < 0
            if some(opposes):
                yield form + fact.times(where(opposes, -form.terms[variable] / where(opposes, scale, 1.0), 0.0)), done


def highest(form: Form, facts: Sequence[Form], enough: Numbers = -WIDEST) -> Numbers:
    """A bound on the form wherever no fact is negative. The search ends once the bound is down to `enough`."""
    best = form.high
    if not form.terms or every(best <= enough):
        return best
    pending = [_cancellations(form, facts, set())]
    tried = 0
    while pending and tried < _MOST_COMBINATIONS and not every(best <= enough):
        if (found := next(pending[-1], None)) is None:
            pending.pop()
            continue
        tried += 1
        best = least(best, floor(found[0].high + _ROUNDING))
        pending.append(_cancellations(found[0], facts, found[1]))
    return best


def limits(form: Form, facts: Sequence[Form]) -> tuple[Numbers, Numbers]:
    return -highest(-form, facts), highest(form, facts)


def may_leave(form: Form, low: Numbers, high: Numbers, facts: Sequence[Form], among: Flags) -> Flags:
    """Those of the boxes `among` in which the form may be below `low` or above `high`."""
    if not some(among & ((form.low < low) | (form.high > high))):
        return False
    is_above = highest(form, facts, where(among, high, WIDEST)) > high
    return among & (is_above | (highest(-form, facts, where(among, -low, WIDEST)) > -low))
