"""Spends a test's share of the budget: runs the best proposal of all the strategies, and shrinks what is found."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from triton_san.explore.engine.outcome import Outcome, Verdict
from triton_san.explore.engine.profile import LaunchProfile
from triton_san.explore.engine.reduction import reductions
from triton_san.explore.engine.shrinking import Shrinker, distance
from triton_san.explore.engine.strategy import Family, Proposal, SearchContext, Strategy, once
from triton_san.explore.engine.variant import Variant, group_of
from triton_san.report.finding import Finding

_SEARCH_PART = 0.75  # of the share, once there is a finding to shrink
_REDUCING_PART = 0.3


@dataclass(frozen=True)
class Witness:
    """A finding, and the variant nearest to the test that has shown it."""

    finding: Finding
    variant: Variant
    members: dict[str, str]


class _Queue:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Proposal, Strategy]] = []
        self._order = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add(self, strategy: Strategy, outcome: Outcome | None = None) -> None:
        try:
            proposal = strategy.send(outcome) if outcome else next(strategy)
        except StopIteration:
            return
        heapq.heappush(self._heap, (proposal.rank, next(self._order), proposal, strategy))

    def pop(self) -> tuple[Proposal, Strategy]:
        return heapq.heappop(self._heap)[2:]

    def waiting(self) -> list[Variant]:
        return [proposal.variant for _, _, proposal, _ in sorted(self._heap)]


class Search:
    """The search for one parameter set. `is_news` says whether a finding is one to report."""

    def __init__(
        self,
        context: SearchContext,
        families: Sequence[Family],
        run: Callable[[Variant], Outcome],
        is_news: Callable[[Finding], bool],
    ) -> None:
        self._context, self._families, self._run, self._is_news = context, families, run, is_news
        self.outcomes: dict[Variant, Outcome] = {}
        self.witnesses: dict[Hashable, Witness] = {}
        self.spent = 0.0
        self._lines = set(context.reach.lines)
        self._absent: set[tuple[str, object]] = set()  # changes to groups that changed nothing; None is any value
        self._searching, self._shrinking = _Queue(), _Queue()
        self._shrunk: set[Hashable] = set()

    def _allowed(self, variant: Variant) -> Variant | None:
        fitted = self._context.parameters.fit(variant)
        if not fitted or not (fitted.changes or fitted.dry):
            return None
        is_absent = any({(subject, None), (subject, value)} & self._absent for subject, value in fitted.changes)
        return None if is_absent else fitted

    def attempt(self, variant: Variant) -> Outcome:
        if variant not in self.outcomes:
            outcome = self.outcomes[variant] = self._run(variant)
            self.spent += outcome.seconds
            for finding in filter(self._is_news, outcome.findings):
                known = self.witnesses.get(finding.identity)
                if not known or distance(self._context, variant) < distance(self._context, known.variant):
                    self.witnesses[finding.identity] = Witness(finding, variant, outcome.members)
        return self.outcomes[variant]

    def _follow_up(self, variant: Variant, outcome: Outcome, rank: float) -> None:
        """Proposes more at a size that has reached new lines, which have met no other layout, value or config."""
        groups = [change for change in variant.changes if group_of(change[0]) == change[0]]
        if outcome.ran and groups and not outcome.members:
            subject, value = groups[0]
            is_total = value == "sliced" or not isinstance(value, str)  # the other layouts need more axes
            self._absent.add((subject, None if is_total else value))
        if not outcome.ran or any(map(group_of, variant.values)) or variant.all_configs:
            return
        is_new = not outcome.reach.lines <= self._lines
        if (
            outcome.reach.is_tuned
            and not variant.dry
            and variant.values.keys() <= self._context.parameters.sizes.keys()
        ):
            delay = (2 if is_new else 5) + outcome.reach.kernels / 2  # every config of each must be compiled
            self._searching.add(once(replace(variant, all_configs=True), rank + delay))
        if is_new and not variant.dry:
            self._lines |= outcome.reach.lines
            for family in self._families:
                for strategy in family.at_new_size(self._context, variant, rank + 1):
                    self._searching.add(strategy)

    def _step(self, queue: _Queue) -> None:
        proposal, strategy = queue.pop()
        outcome = Outcome(Verdict.STOPPED)
        if variant := self._allowed(proposal.variant):
            is_fresh = variant not in self.outcomes
            outcome = self.attempt(variant)
            if is_fresh and queue is self._searching:
                self._follow_up(variant, outcome, proposal.rank)
        queue.add(strategy, outcome)

    def _reduce(self, base: Variant, reach: LaunchProfile, share: float) -> Variant:
        """Makes the test smaller, as long as nearly the same kernels run. The full size comes later."""
        for smaller in reductions(self._context, base, reach):
            outcome = self.attempt(smaller) if self.spent < share * _REDUCING_PART else Outcome()
            if outcome.ran and len(reach.tiles.keys() - outcome.reach.tiles.keys()) <= reach.kernels // 4:
                self._lines |= outcome.reach.lines
                return self._reduce(smaller, outcome.reach, share)
        return base

    def _start(self, share: float) -> None:
        base = self._reduce(Variant(), self._context.reach, share)
        for family in self._families:
            for strategy in family.start(self._context, base):
                self._searching.add(strategy)

    def _shrink(self, identity: Hashable, rank: float) -> None:
        self._shrunk.add(identity)
        shrinker = Shrinker(self._context, identity, lambda: self.witnesses[identity].variant, rank)
        self._shrinking.add(shrinker.propose(self.witnesses[identity].members))

    def explore(self, share: float, familiar: Collection[Hashable]) -> None:
        """Searches for `share` seconds. The `familiar` findings were shrunk for another parameter set already."""
        self._start(share)
        while self.spent < share:
            may_search = self._searching and self.spent < share * _SEARCH_PART
            for identity in [] if may_search else [one for one in self.witnesses if one not in self._shrunk]:
                self._shrink(identity, 100 * (identity in familiar))
            if not (queue := self._searching if may_search else self._shrinking or self._searching):
                break
            self._step(queue)

    def not_reached(self) -> list[Variant]:
        """The next variant of each strategy that the budget cut short."""
        waiting = map(self._allowed, self._searching.waiting())
        return [variant for variant in dict.fromkeys(waiting) if variant and variant not in self.outcomes]

    def gaps(self) -> Iterator[str]:
        """Yields a sentence for each thing that went unchecked with an input that the code did not refuse."""
        for variant, outcome in self.outcomes.items():
            if outcome.verdict == Verdict.FAILED:
                yield f"{variant}: {outcome.reason}"
            elif variant.dry and not variant.changes and not outcome.ran and outcome.verdict != Verdict.CUT:
                yield f"production sizes, as a dry run of the test itself ended early: {outcome.reason}"
            if outcome.verdict != Verdict.REFUSED:
                yield from outcome.unchecked
