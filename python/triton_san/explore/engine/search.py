"""Spends a test's share of the budget: runs the best proposal of all the strategies, and shrinks what is found."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from triton_san.explore.engine.memory import SearchMemory, is_settled
from triton_san.explore.engine.outcome import Outcome, Verdict
from triton_san.explore.engine.profile import SPAN, LaunchProfile
from triton_san.explore.engine.reduction import reductions
from triton_san.explore.engine.shrinking import Shrinker, distance
from triton_san.explore.engine.strategy import Family, Proposal, SearchContext, Strategy, once
from triton_san.explore.engine.variant import CONTEXTS, RANDOM, Value, Variant, group_of
from triton_san.report.finding import Finding
from triton_san.report.kinds import CRASH

_SEARCH_PART = 0.75  # of the share, once there is a finding to shrink
_REDUCING_PART = 0.3
_REMEMBERED_RANK = -1

# Runs a variant. It may start those that are likely to follow, on other cores: outcomes are still used in one order.
Run = Callable[[Variant, Iterable[Variant]], Outcome]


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

    def extend(self, strategies: Iterable[Strategy]) -> None:
        for strategy in strategies:
            self.add(strategy)

    def pop(self) -> tuple[Proposal, Strategy]:
        return heapq.heappop(self._heap)[2:]

    def waiting(self) -> list[Variant]:
        return [proposal.variant for _, _, proposal, _ in sorted(self._heap)]


def _spans(reach: LaunchProfile) -> dict[Hashable, int]:
    return {measure: size for measure, size in reach.measures.items() if measure[0] == SPAN}


class Search:
    """The search for one parameter set. `is_news` says whether a finding is one to report.

    A remembered outcome stands in for a run, at no cost. So the search retraces its steps, and then goes further.
    """

    def __init__(
        self,
        context: SearchContext,
        families: Sequence[Family],
        run: Run,
        is_news: Callable[[Finding], bool],
        memory: SearchMemory | None = None,
    ) -> None:
        self._context, self._families, self._run, self._is_news = context, families, run, is_news
        self._memory = memory or SearchMemory()
        self.outcomes: dict[Variant, Outcome] = {}  # of this run's own attempts
        self.recalled: dict[Variant, Outcome] = {}
        self.witnesses: dict[Hashable, Witness] = {}
        self.spent = 0.0
        self._base, self._base_reach = Variant(), context.reach
        self._lines = set(context.reach.lines)
        self._dry_news: set[Hashable] = set()
        self._offers: set[tuple[str, Value]] = set()
        self._absent: set[tuple[str, object]] = set()  # changes to groups that changed nothing; None is any value
        self._searching, self._shrinking = _Queue(), _Queue()
        self._shrunk: set[Hashable] = set()

    def _allowed(self, variant: Variant) -> Variant | None:
        fitted = self._context.parameters.fit(variant)
        if not fitted or not (fitted.changes or fitted.dry):
            return None
        is_absent = any({(subject, None), (subject, value)} & self._absent for subject, value in fitted.changes)
        return None if is_absent else fitted

    def _upcoming(self, queue: _Queue) -> Iterator[Variant]:
        for variant in filter(None, map(self._allowed, queue.waiting())):
            if variant not in self.outcomes and variant not in self._memory.outcomes:
                yield variant

    def _vouched(self, variant: Variant, outcome: Outcome) -> list[Finding]:
        """The findings that are about an input which a caller may pass."""
        parameters, findings = self._context.parameters, list(filter(self._is_news, outcome.findings))
        is_unchanged = _spans(outcome.reach) in (_spans(self._context.reach), _spans(self._base_reach))
        is_untested = any(variant.values[one] not in parameters.tested[one] for one in self._doubts(variant))
        if is_untested and (is_unchanged or not outcome.reach.launches):
            return []  # the number shapes nothing, so it may name a mode that doesn't exist
        control = Variant().having({CONTEXTS: "again"})
        if findings and variant.values.get(CONTEXTS) == "again" and variant != control:
            of_state = {one.identity for one in self._outcome_of(control).findings}  # which the test itself uses up
            return [finding for finding in findings if finding.identity not in of_state]
        return findings

    def _doubts(self, variant: Variant) -> set[str]:
        return variant.values.keys() & self._context.parameters.doubtful

    def _outcome_of(self, variant: Variant, upcoming: Iterable[Variant] = ()) -> Outcome:
        if variant not in self.outcomes:
            self.outcomes[variant] = self._run(variant, upcoming)
            self.spent += self.outcomes[variant].seconds
            self.recalled.pop(variant, None)
        return self.outcomes[variant]

    def attempt(self, variant: Variant, upcoming: Iterable[Variant] = (), is_asked_for: bool = False) -> Outcome:
        """Runs a variant, unless it has run already. All that is found with one that the user asks for counts."""
        outcome = self._outcome_of(variant, upcoming)
        for finding in filter(self._is_news, outcome.findings) if is_asked_for else self._vouched(variant, outcome):
            known = self.witnesses.get(finding.identity)
            if not known or distance(self._context, variant) < distance(self._context, known.variant):
                self.witnesses[finding.identity] = Witness(finding, variant, outcome.members)
        return outcome

    def _recall_or_attempt(self, variant: Variant, upcoming: Iterable[Variant] = ()) -> Outcome:
        if variant in self._memory.outcomes and variant not in self.outcomes:
            return self.recalled.setdefault(variant, self._memory.outcomes[variant])
        return self.attempt(variant, upcoming)

    def _follow_dry_run(self, variant: Variant, outcome: Outcome) -> None:
        """Only real data shows what a line or a launch does that only a large size reaches."""
        news = outcome.reach.lines - self._lines
        news |= {"more launches"} if outcome.reach.launches > self._context.reach.launches else set()
        if variant.changes and not news <= self._dry_news:
            self._dry_news |= news
            for family in self._families:
                self._searching.extend(family.at_new_dry_size(self._context, variant, outcome))

    def _follow_offers(self, outcome: Outcome) -> None:
        if offers := [offer for offer in outcome.offers if offer not in self._offers]:
            self._offers.update(offers)
            for family in self._families:
                self._searching.extend(family.at_offers(self._context, self._base, offers))

    def _follow_up(self, variant: Variant, outcome: Outcome, rank: float) -> None:
        """Proposes more at a size that has reached new lines, which have met no other layout, value or config."""
        self._follow_offers(outcome)
        groups = [change for change in variant.changes if group_of(change[0]) == change[0]]
        if outcome.ran and groups and not outcome.members:
            subject, value = groups[0]
            self._absent.add((subject, None if subject == RANDOM else value))
        if not outcome.ran or any(map(group_of, variant.values)) or variant.all_configs or self._doubts(variant):
            return
        if variant.dry:
            return self._follow_dry_run(variant, outcome)
        is_new = not outcome.reach.lines <= self._lines
        if outcome.reach.is_tuned and variant.values.keys() <= self._context.parameters.sizes.keys():
            delay = (2 if is_new else 5) + outcome.reach.kernels / 2  # every config of each must be compiled
            self._searching.add(once(replace(variant, all_configs=True), rank + delay))
        if is_new:
            self._lines |= outcome.reach.lines
            for family in self._families:
                self._searching.extend(family.at_new_size(self._context, variant, rank + 1.5))

    def _step(self, queue: _Queue, followed: set[Variant]) -> None:
        proposal, strategy = queue.pop()
        outcome = Outcome(Verdict.STOPPED)
        if variant := self._allowed(proposal.variant):
            outcome = self._recall_or_attempt(variant, self._upcoming(queue))
            if variant not in followed and queue is self._searching and proposal.rank != _REMEMBERED_RANK:
                followed.add(variant)
                self._follow_up(variant, outcome, proposal.rank)
        queue.add(strategy, outcome)

    def _reduce(self, share: float) -> None:
        """Makes the test smaller, as long as nearly the same kernels run. The full size comes later."""
        reach = self._base_reach
        for smaller in reductions(self._context, self._base, reach):
            may_run = self.spent < share * _REDUCING_PART or smaller in self._memory.outcomes
            outcome = self._recall_or_attempt(smaller) if may_run else Outcome()
            if outcome.ran and len(reach.tiles.keys() - outcome.reach.tiles.keys()) <= reach.kernels // 4:
                self._lines |= outcome.reach.lines
                self._base, self._base_reach = smaller, outcome.reach
                return self._reduce(share)

    def _is_possible(self, variant: Variant) -> bool:
        """Whether a remembered input still fits the test, which may have been edited since."""
        parameters = self._context.parameters
        free = parameters.sizes.keys() | parameters.floats.keys() | parameters.options.keys()
        has_tool = bool(self._context.memory) or not variant.dry
        return has_tool and all(group_of(subject) or subject in free for subject in variant.values)

    def _shrink(self, identity: Hashable, rank: float) -> None:
        self._shrunk.add(identity)
        shrinker = Shrinker(self._context, identity, lambda: self.witnesses[identity].variant, rank)
        self._shrinking.add(shrinker.propose(self.witnesses[identity].members))

    def explore(self, share: float, familiar: Collection[Hashable]) -> None:
        """Searches for `share` seconds. The `familiar` findings were shrunk for another parameter set already."""
        followed: set[Variant] = set()
        self._searching.extend(once(one, _REMEMBERED_RANK) for one in self._memory.witnesses if self._is_possible(one))
        while self._searching:  # whatever the budget, a fault that was found once must not come and go
            self._step(self._searching, followed)
        self._reduce(share)
        for family in self._families:
            self._searching.extend(family.start(self._context, self._base))
        while self.spent < share:
            if not (self._searching or followed or self._shrinking):  # only a run shows what the code offers
                followed.add(self._base)
                self._follow_offers(self._recall_or_attempt(self._base))
            may_search = self._searching and self.spent < share * _SEARCH_PART
            for identity in [] if may_search else [one for one in self.witnesses if one not in self._shrunk]:
                self._shrink(identity, 100 * (identity in familiar))
            if not (queue := self._searching if may_search else self._shrinking or self._searching):
                break
            self._step(queue, followed)
        # Time that is left goes to the oldest memories, so that none is trusted for ever.
        oldest = [variant for variant in self._memory.outcomes if variant in self.recalled]
        while oldest and self.spent < share:
            self.attempt(oldest.pop(0), list(oldest))

    def memory(self) -> SearchMemory:
        """Returns what the next run should start from."""
        kept = {variant: one for variant, one in self._memory.outcomes.items() if variant not in self.outcomes}
        kept |= {variant: outcome for variant, outcome in self.outcomes.items() if is_settled(outcome)}
        undecided = (one for one in self._memory.witnesses if one in self.outcomes and not self.outcomes[one].ran)
        witnesses = [*(one.variant for one in self.witnesses.values()), *(one for one in undecided if one not in kept)]
        return SearchMemory(list(dict.fromkeys(witnesses)), kept)

    def not_reached(self) -> list[Variant]:
        """The next variant of each strategy that the budget cut short."""
        return list(dict.fromkeys(self._upcoming(self._searching)))

    def gaps(self) -> Iterator[str]:
        """Yields a sentence for each thing that went unchecked with an input that the code did not refuse."""
        for variant, outcome in (self.recalled | self.outcomes).items():
            if outcome.verdict == Verdict.FAILED:
                yield f"{variant}: {outcome.reason}"
            elif variant.dry and not variant.changes and not outcome.ran and outcome.verdict != Verdict.CUT:
                yield f"production sizes, as a dry run of the test itself ended early: {outcome.reason}"
            has_crashed = any(finding.kind == CRASH.name for finding in outcome.findings)  # which says it better
            if outcome.verdict != Verdict.REFUSED and not has_crashed:
                yield from outcome.unchecked
