"""Production sizes. Dry runs show how spans, grids and memory grow with each size, and that says how far to go."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass

from triton_san.cards import GRID_LIMITS
from triton_san.explore.engine.outcome import Outcome, Verdict
from triton_san.explore.engine.profile import BYTES, GRID, SPAN, LaunchProfile, Measure
from triton_san.explore.engine.strategy import Family, Proposal, SearchContext, Strategy
from triton_san.explore.engine.variant import Variant
from triton_san.explore.inputs.sizes import batch_sizes

_WRAP = 2**31
_MARGIN = 1.1  # an offset is a start, and so is less than its tensor's span
_FARTHEST = 8 * _WRAP
_PROBE, _COMPILED_PROBE = 64, 8
_ATTEMPTS = 4
_RELUCTANCE = 16
_FINE_STEP = 1.1
_SMALL_SIZE = 16
_FIRST_RANK = 0.9


@dataclass(eq=False)
class Direction:
    """Sizes that grow by one factor, and what a probe showed of them."""

    subjects: tuple[str, ...]
    probed: int
    ratios: dict[Measure, float]
    shapes_tiles: bool
    accepted: float  # the largest factor that has run
    ceiling: float
    reluctance: int  # sizes that are compiled in are a model's, and grow less than a batch's

    def multiplier(self, measure: Measure, factor: float) -> float:
        """The power is rounded up, because a grid counts whole blocks and so starts to grow late."""
        ratio = self.ratios.get(measure, 1)
        power = max(math.ceil(math.log(ratio, self.probed) - 0.2), 0)
        return factor**power if factor <= 1 else max(ratio * (factor / self.probed) ** power, 1)


Factors = Mapping[Direction, float]


def _threshold(measure: Measure) -> int:
    return _WRAP if measure[0] == SPAN else GRID_LIMITS[int(str(measure[2]))] + 1


def _met_by(outcome: Outcome) -> set[Measure]:
    measures = outcome.reach.measures if outcome.verdict != Verdict.REFUSED else {}
    past = {measure for measure, size in measures.items() if measure[0] != BYTES and size >= _threshold(measure)}
    return {measure for measure in past if measure[0] == GRID or measure not in outcome.reach.moot}


class Growth:
    """Fits a power of each size to every measure, and grows the sizes until a measure passes its limit."""

    def __init__(self, context: SearchContext, memory: int) -> None:
        self._context, self._memory = context, memory
        self._base = LaunchProfile()
        self._directions: list[Direction] = []
        self._corrections: dict[Measure, float] = {}  # what the latest run measured, over what was predicted
        self._met: set[Measure] = set()
        self._rank = _FIRST_RANK
        self._horizon: int | None = None  # how many kernels a probe got through before it stalled

    def _predict(self, measure: Measure, factors: Factors) -> float:
        return self._base.measures[measure] * math.prod(one.multiplier(measure, by) for one, by in factors.items())

    def _expect(self, measure: Measure, factors: Factors) -> float:
        return self._predict(measure, factors) * self._corrections.get(measure, 1)

    def _run(
        self, factors: Iterable[tuple[Iterable[str], float]], is_likely: bool = False
    ) -> Generator[Proposal, Outcome, Outcome]:
        sizes = self._context.parameters.sizes
        wanted: dict[str, float] = dict(sizes)
        for subjects, factor in factors:
            wanted |= {subject: wanted[subject] * factor for subject in subjects}
        grown = {subject: max(round(size), 1) for subject, size in wanted.items() if size != sizes[subject]}
        variant = Variant(dry=True, most_kernels=self._horizon).having(grown)
        outcome = yield Proposal(variant, self._rank + (0 if is_likely else self._context.delay(grown) / 2))
        self._rank += 2 if outcome.is_late else 0.1
        self._met |= _met_by(outcome)
        return outcome

    def _add_direction(self, subjects: tuple[str, ...], factor: int, probed: LaunchProfile, ceiling: float) -> None:
        before, parameters = self._base.measures, self._context.parameters
        ratios = {measure: size / before[measure] for measure, size in probed.measures.items() if measure in before}
        ceiling = min(ceiling, *(parameters.highest(one) / parameters.sizes[one] for one in subjects))
        shapes_tiles = any(self._base.tiles.get(kernel, tile) != tile for kernel, tile in probed.tiles.items())
        reluctance = _RELUCTANCE if any(map(self._context.is_compiled_in, subjects)) else 1
        self._directions.append(Direction(subjects, factor, ratios, shapes_tiles, factor, ceiling, reluctance))

    def _probe(self, subject: str) -> Strategy:
        """A size that is refused alone may grow with its equals, or with one that it must divide."""
        context, sizes = self._context, self._context.sizes_in(Variant())
        room = max(math.isqrt(self._memory // max(self._base.peak_bytes, 1)), 2)
        highest = context.parameters.highest(subject) / sizes[subject]
        most = min(_COMPILED_PROBE if context.is_compiled_in(subject) else _PROBE, room, highest)
        factors = [factor for factor in (_PROBE, _COMPILED_PROBE, 2) if factor <= most]
        for factor in factors:
            outcome = yield from self._run([([subject], factor)])
            if has_stalled := outcome.is_late and outcome.reach.kernels > 1:
                self._horizon = outcome.reach.kernels - 1  # one that is slow to compile needn't hold up the others
            if outcome.ran or has_stalled:
                ceiling = math.inf if factor == factors[0] else 4 * factor
                return self._add_direction((subject,), factor, outcome.reach, ceiling)
        multiples = sorted((size, one) for one, size in sizes.items() if one != subject and not size % sizes[subject])
        groups = [tuple(context.equals(subject)), *(tuple(sorted([subject, one])) for _, one in multiples[:3])]
        for subjects in (group for group in groups if len(group) > 1 and factors):
            if any(set(subjects) == set(known.subjects) for known in self._directions):
                break
            factor = min(factors[0], _COMPILED_PROBE)
            if (outcome := (yield from self._run([(subjects, factor)]))).ran:
                return self._add_direction(subjects, factor, outcome.reach, math.inf)
        return None

    def _plan(
        self, goal: Measure, target: float, directions: Iterable[Direction], start: Factors, step: float
    ) -> dict[Direction, float]:
        """Grows the least grown direction, step by step, until the goal is reached or nothing may grow."""
        held = [one for one in self._base.measures if one[:2] == (BYTES, goal[1])]
        kernels = list(self._base.tiles)
        earlier = kernels[: kernels.index(goal[1]) + 1] if goal[0] == SPAN else []
        grids = [one for one in self._base.measures if one[0] == GRID and one[1] in earlier]
        factors = dict(start)
        growing = [one for one in directions if one.multiplier(goal, one.probed**2) > one.multiplier(goal, one.probed)]
        while growing and self._expect(goal, factors) < target:
            direction = min(growing, key=lambda one: (one.shapes_tiles, factors.get(one, 1) * one.reluctance))
            larger = factors | {direction: math.ceil(factors.get(direction, 1) * step)}
            if (
                larger[direction] <= direction.ceiling
                and sum(self._expect(one, larger) for one in held) <= self._memory
                and all(self._expect(one, larger) < _threshold(one) for one in grids)
            ):
                factors = larger
            else:
                growing.remove(direction)
        return factors

    def _blame(self, factors: Factors) -> Strategy:
        """After a failure, holds back each direction that fails by itself, or else the boldest."""
        untried = [one for one in factors if factors[one] > one.accepted]
        guilty = []
        for direction in untried if len(factors) > 1 else ():
            if (yield from self._run([(direction.subjects, factors[direction])])).ran:
                direction.accepted = factors[direction]
            else:
                guilty.append(direction)
        for one in guilty or [max(factors, key=lambda one: (one.shapes_tiles, factors[one]))]:
            one.ceiling = math.sqrt(min(one.accepted, factors[one] / 4) * factors[one])

    def _try(self, goal: Measure, directions: list[Direction], start: Factors, far: bool = False) -> Strategy:
        """Powers of two are the likeliest to be accepted, so finer steps are for where those don't fit."""
        enough = _threshold(goal) * (_MARGIN if goal[0] == SPAN else 1)
        target = _FARTHEST if far else enough
        for _ in range(_ATTEMPTS):
            plans = (self._plan(goal, target, directions, start, step) for step in (2, _FINE_STEP))
            factors = next((plan for plan in plans if self._expect(goal, plan) >= enough), None)
            if not factors:
                return
            outcome = yield from self._run((one.subjects, factor) for one, factor in factors.items())
            measured = outcome.reach.measures
            for measure in measured.keys() & self._base.measures.keys():
                self._corrections[measure] = measured[measure] / self._predict(measure, factors)
            if goal in _met_by(outcome) or (outcome.ran and goal not in measured):
                return  # in the second case, another kernel serves this size
            if not outcome.ran and outcome.reach.peak_bytes <= self._memory:
                yield from self._blame(factors)

    def _goals(self, what: str) -> list[Measure]:
        found = [measure for measure in self._base.measures if measure[0] == what]
        return sorted(found, key=lambda measure: _threshold(measure) / self._base.measures[measure])

    def _together(self, goals: list[Measure]) -> Strategy:
        for goal in goals:
            if goal not in self._met:
                yield from self._try(goal, self._directions, {})

    def _apart(self, directions: list[Direction]) -> Strategy:
        """Each term of an offset may wrap by itself: that of one size, or that of all the sizes inside a batch."""
        sizes = self._context.parameters.sizes
        for direction in directions:
            others = [one for one in self._directions if not set(one.subjects) & set(direction.subjects)]
            grown = [goal for goal in self._goals(SPAN) if direction.ratios.get(goal, 1) > 1]
            if grown:
                yield from self._try(grown[0], [direction], {}, far=True)
            if grown and (size := min(sizes[one] for one in direction.subjects)) <= _SMALL_SIZE:
                yield from self._try(grown[0], others, {direction: 1 / size})

    def _outgrow_grid_by_batch(self) -> Strategy:
        """A batch often fills a grid's second or third axis. One that is compiled in would be probed too late."""
        context, limit = self._context, GRID_LIMITS[1] + 1
        batch = next(batch_sizes(context, Variant()), None)
        if not (batch and context.is_compiled_in(batch)):
            return
        size = context.parameters.sizes[batch]
        short_axes = (goal for goal in self._goals(GRID) if _threshold(goal) == limit)
        extents = [one for one in map(self._base.measures.__getitem__, short_axes) if one > 1 and not one % size]
        room = min(self._memory / max(self._base.peak_bytes, 1), context.parameters.highest(batch) / size)
        if factors := [factor for one in extents if (factor := math.ceil(limit / one)) <= room]:
            yield from self._run([([batch], max(factors))], is_likely=True)

    def _grow(self, subjects: Iterable[str], known: int) -> Strategy:
        """Probes more sizes and grows all together, and then alone each direction but the first `known`."""
        for subject in subjects:
            yield from self._probe(subject)
        spans = self._goals(SPAN)
        yield from self._together([*spans[:1], *self._goals(GRID), *spans[1:]])
        self._rank += 0.5
        yield from self._apart(self._directions[known:])

    def propose(self) -> Strategy:
        """Grows the sizes that need no compiling, then those that need little, and then all."""
        context = self._context
        outcome = yield from self._run(())
        if not outcome.ran:
            return
        self._base = outcome.reach
        yield from self._outgrow_grid_by_batch()
        sizes = sorted(context.sizes_in(Variant()), key=context.is_compiled_in)
        cheap = [one for one in sizes if context.delay([one]) < 1]
        for subject in itertools.filterfalse(context.is_compiled_in, cheap):
            yield from self._probe(subject)
        yield from self._together(self._goals(SPAN)[:1])  # a batch and a length alone mostly reach a wrap
        yield from self._grow(filter(context.is_compiled_in, cheap), 0)
        yield from self._grow((one for one in sizes if one not in cheap), len(self._directions))


def _start(context: SearchContext, base: Variant) -> list[Strategy]:
    return [Growth(context, context.memory).propose()] if context.memory and context.sizes_in(base) else []


FAMILY = Family(_start)
