"""What the prover knows of a value in each box, and of the path that leads to an operation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.analysis.proof.forms import ZERO, Form, between, choose, limits, may_leave
from triton_san.analysis.proof.numbers import EXACT, WIDEST, Flags, Numbers, every, least, most, negate, some, where
from triton_san.ir.core import Stack
from triton_san.ir.types import Type
from triton_san.ir.views import View

UNDECIDED_ORIGIN = UNKNOWN_ORIGIN - 1  # it may be one of several tensors

Wraps = Mapping[Stack, Flags]


@dataclass(frozen=True)
class Integer:
    """Or a pointer. `form` is what 64-bit arithmetic gives, and `wraps` says where a GPU may get something else."""

    form: Form
    wraps: Wraps = field(default_factory=dict)  # by the operation that may have wrapped first
    origin: Numbers = UNDECIDED_ORIGIN

    @property
    def may_have_wrapped(self) -> Flags:
        return reduce(or_, self.wraps.values(), False)

    def real(self, type: Type) -> Form:
        """What a GPU gets."""
        return choose(self.may_have_wrapped, anything(type), self.form) if self.wraps else self.form

    def through(self, view: View) -> Integer:
        return Integer(self.form.through(view), self.wraps, self.origin)


@dataclass(frozen=True)
class Truth:
    """A flag, with the facts that follow in a lane where it holds, and in one where it fails."""

    may_hold: Flags = True
    may_fail: Flags = True
    if_holds: tuple[Form, ...] = ()
    if_fails: tuple[Form, ...] = ()

    def __invert__(self) -> Truth:
        return Truth(self.may_fail, self.may_hold, self.if_fails, self.if_holds)

    def __and__(self, other: Truth) -> Truth:
        if_fails = only_where(negate(other.may_fail), self.if_fails) + only_where(negate(self.may_fail), other.if_fails)
        may_hold, may_fail = self.may_hold & other.may_hold, self.may_fail | other.may_fail
        return Truth(may_hold, may_fail, self.if_holds + other.if_holds, if_fails)

    def __or__(self, other: Truth) -> Truth:
        return ~(~self & ~other)

    def through(self, view: View) -> Truth:
        if_holds, if_fails = (tuple(fact.through(view) for fact in facts) for facts in (self.if_holds, self.if_fails))
        return Truth(self.may_hold, self.may_fail, if_holds, if_fails)


Known = Any  # an Integer, a Truth, or None for a float


@dataclass(frozen=True)
class Path:
    """The boxes in which some program may get here, and what holds if it does."""

    reached: Flags = True
    facts: tuple[Form, ...] = ()

    def given(self, truth: Truth) -> Path:
        return Path(self.reached & truth.may_hold, self.facts + truth.if_holds)

    def may_leave(self, form: Form, low: Numbers, high: Numbers) -> Flags:
        return may_leave(form, low, high, self.facts, self.reached)


def only_where(flags: Flags, facts: tuple[Form, ...]) -> tuple[Form, ...]:
    return tuple(choose(flags, fact, ZERO) for fact in facts) if some(flags) else ()


def type_range(type: Type) -> tuple[float, float]:
    half = 2.0 ** (type.bits - 1)
    return -half, half - 1


def anything(type: Type) -> Form:
    return between(*type_range(type), type.lanes)


def unknown(type: Type) -> Known:
    return None if type.is_float else Truth() if type.bits == 1 else Integer(anything(type))


def join_wraps(*parts: Wraps) -> dict[Stack, Flags]:
    joined: dict[Stack, Flags] = {}
    for part in parts:
        for cause, flags in part.items():
            joined[cause] = joined.get(cause, False) | flags
    return joined


def fit(exact: Integer, type: Type, path: Path, cause: Stack | None) -> Integer:
    """Gives an exact result its type. Without a `cause` to blame, one that doesn't fit is simply some other value."""
    form, wraps = exact.form, exact.wraps
    if type.bits < 64 and some(leaves := path.may_leave(form, *type_range(type))):
        if cause is None:
            form = choose(leaves, anything(type), form)
        elif some(is_first := leaves & negate(exact.may_have_wrapped)):
            wraps = join_wraps(wraps, {cause: is_first})
    if some(is_inexact := (form.low < -EXACT) | (form.high > EXACT)):
        form = choose(is_inexact, between(-WIDEST, WIDEST, type.lanes), form)
    return Integer(form, wraps, exact.origin)


def merge(type: Type, sources: Sequence[tuple[Path, Known]]) -> Known:
    """A value that is one of several, each of which comes by its own path."""
    sources = [source for source in sources if some(source[0].reached)]
    if type.is_float or not sources:
        return unknown(type)
    if all(known is sources[0][1] for _, known in sources):
        return sources[0][1]
    if type.bits == 1:
        may_hold = reduce(or_, (path.reached & truth.may_hold for path, truth in sources))
        return Truth(may_hold, reduce(or_, (path.reached & truth.may_fail for path, truth in sources)))

    low, high, count, origin, is_aligned = WIDEST, -WIDEST, 0, UNDECIDED_ORIGIN, True
    for path, integer in sources:
        first, last = limits(integer.form, path.facts)
        low, high = where(path.reached, least(low, first), low), where(path.reached, most(high, last), high)
        agreed = where((count == 0) | (origin == integer.origin), integer.origin, UNDECIDED_ORIGIN)
        origin, count = where(path.reached, agreed, origin), count + where(path.reached, 1, 0)
        is_aligned = is_aligned & integer.form.is_multiple_of(type.step)
    unit = type.step if every(is_aligned) else 1
    form = between(low // unit, high // unit, type.lanes).times(unit)
    for path, integer in sources:
        form = choose(path.reached & (count == 1), integer.form, form)
    wraps = ({cause: flags & path.reached for cause, flags in integer.wraps.items()} for path, integer in sources)
    return Integer(form, join_wraps(*wraps), origin)
