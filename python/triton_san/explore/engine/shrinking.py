"""Looks for the smallest change to a test's input that still shows a finding."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Hashable, Mapping
from dataclasses import replace

from triton_san.explore.engine.outcome import Outcome
from triton_san.explore.engine.strategy import Proposal, SearchContext, Strategy
from triton_san.explore.engine.variant import KEYWORDS, Variant, group_of

_COMPILED_STEPS = 4  # each step for such a parameter compiles the kernels again
_MOST_STEPS = 40


def distance(context: SearchContext, variant: Variant) -> tuple[float, ...]:
    """How far it is from the test as written."""
    ratios = [
        abs(value / context.parameters.original(subject))
        for subject, value in variant.changes
        if not isinstance(value, str) and value and context.parameters.original(subject)
    ]
    groups = sum(group_of(subject) == subject for subject in variant.values)
    return len(variant.changes), groups, sum(abs(math.log(ratio)) for ratio in ratios), variant.dry, variant.all_configs


def score(context: SearchContext, variant: Variant) -> float:
    """The distance as one number: 1 for each change, and 1 for each doubling or halving that it makes."""
    changes, _, ratios, *_ = distance(context, variant)
    return round(changes + ratios / math.log(2), 2)


def _between(near: float, far: float, original: float) -> float:
    """The original times a power of two while the two are far apart, and then, for sizes, their mean."""
    power = round((math.log2(near / original) + math.log2(far / original)) / 2)
    middle = original * 2.0**power
    if isinstance(far, float):
        return middle
    return round(middle) if min(near, far) < round(middle) < max(near, far) else int(near + far) // 2


class Shrinker:
    """`smallest` gives the best variant so far, which any run may improve. Early steps gain most, and rank first."""

    def __init__(
        self, context: SearchContext, identity: Hashable, smallest: Callable[[], Variant], rank: float
    ) -> None:
        self._context, self._identity, self._smallest, self._rank = context, identity, smallest, rank

    def _shows(self, variant: Variant) -> Generator[Proposal, Outcome, bool]:
        self._rank += 1
        outcome = yield Proposal(variant, self._rank)
        return any(finding.identity == self._identity for finding in outcome.findings)

    def _approach(self, subject: str) -> Strategy:
        far, original = self._smallest().values.get(subject), self._context.parameters.original(subject)
        if not far or isinstance(far, str) or subject in self._context.parameters.options or far * original <= 0:
            return
        if group_of(subject) == KEYWORDS:
            return
        near = original
        if isinstance(far, int):
            step = 1 if far > original else -1
            if not self._smallest().dry and (yield from self._shows(self._smallest().having({subject: near + step}))):
                return
        for _ in range(_COMPILED_STEPS if self._context.is_compiled_in(subject) else _MOST_STEPS):
            middle = _between(near, far, original)
            if not min(near, far) < middle < max(near, far) or subject not in self._smallest().values:
                return
            if (yield from self._shows(self._smallest().having({subject: middle}))):
                far = middle
            else:
                near = middle

    def _concentrate(self) -> Strategy:
        """Where several sizes grew, one alone may do, if it grows by as much as all of them."""
        grown, sizes = self._smallest(), self._context.parameters.sizes
        if grown.dry and len(grown.changes) > 1 and grown.values.keys() <= sizes.keys():
            total = math.prod(int(size) / sizes[subject] for subject, size in grown.changes)
            for subject in sorted(grown.values, key=lambda one: (self._context.is_compiled_in(one), -sizes[one]))[:2]:
                if (
                    yield from self._shows(
                        replace(grown, changes=()).having({subject: math.ceil(sizes[subject] * total)})
                    )
                ):
                    return

    def propose(self, members: Mapping[str, str]) -> Strategy:
        yield from self._concentrate()
        for subject in self._smallest().values:
            if len(self._smallest().changes) > 1:
                yield from self._shows(self._smallest().without(subject))
        for group, value in self._smallest().changes:
            own = [member for member in members if group_of(member) == group]
            for member in own if len(own) > 1 else ():
                if (yield from self._shows(self._smallest().without(group).having({member: value}))):
                    break
        for subject in sorted(self._smallest().values, key=self._context.is_compiled_in):
            yield from self._approach(subject)
