"""Spends a test's share of the budget: runs the best proposal of all the enquiries, and shrinks what is found."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, replace

from triton_san.explore import proposals
from triton_san.explore.enquiry import Enquiry, Ground, Proposal
from triton_san.explore.growth import Growth
from triton_san.explore.outcome import Outcome, Verdict
from triton_san.explore.reach import Reach
from triton_san.explore.shrinking import Shrinker, distance
from triton_san.explore.variant import Variant, group_of
from triton_san.report.finding import Finding

_SEARCH_PART = 0.75  # of the share, once there is a finding to shrink
_REDUCING_PART = 0.3
_FULL_SIZE_RANK = 8


@dataclass(frozen=True)
class Witness:
    finding: Finding
    variant: Variant
    members: dict[str, str]


class _Queue:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Proposal, Enquiry]] = []
        self._order = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add(self, enquiry: Enquiry, outcome: Outcome | None = None) -> None:
        try:
            proposal = enquiry.send(outcome) if outcome else next(enquiry)
        except StopIteration:
            return
        heapq.heappush(self._heap, (proposal.rank, next(self._order), proposal, enquiry))

    def pop(self) -> tuple[Proposal, Enquiry]:
        return heapq.heappop(self._heap)[2:]

    def waiting(self) -> list[Variant]:
        return [proposal.variant for _, _, proposal, _ in sorted(self._heap)]


class Search:
    """`is_news` says whether a finding is one to report. `memory` is the card's, or 0 if there are no dry runs."""

    def __init__(
        self, ground: Ground, run: Callable[[Variant], Outcome], is_news: Callable[[Finding], bool], memory: int
    ) -> None:
        self._ground, self._run, self._is_news, self._memory = ground, run, is_news, memory
        self.outcomes: dict[Variant, Outcome] = {}
        self.witnesses: dict[Hashable, Witness] = {}
        self.spent = 0.0
        self._lines = set(ground.reach.lines)
        self._absent: set[tuple[str, object]] = set()  # changes to groups that turned out to change nothing
        self._searching, self._shrinking = _Queue(), _Queue()
        self._shrunk: set[Hashable] = set()

    def _allowed(self, variant: Variant) -> Variant | None:
        fitted = self._ground.parameters.fit(variant)
        if not fitted or not (fitted.changes or fitted.dry) or self._absent.intersection(fitted.changes):
            return None
        return fitted

    def attempt(self, variant: Variant) -> Outcome:
        if variant not in self.outcomes:
            outcome = self.outcomes[variant] = self._run(variant)
            self.spent += outcome.seconds
            for finding in filter(self._is_news, outcome.findings):
                known = self.witnesses.get(finding.identity)
                if not known or distance(self._ground, variant) < distance(self._ground, known.variant):
                    self.witnesses[finding.identity] = Witness(finding, variant, outcome.members)
        return self.outcomes[variant]

    def _follow_up(self, variant: Variant, outcome: Outcome, rank: float) -> None:
        """Lines that only this size reaches have met no other layout, value or config."""
        groups = [change for change in variant.changes if group_of(change[0]) == change[0]]
        if outcome.ran and groups and not outcome.members:
            subject, value = groups[0]
            is_total = value == "sliced" or not isinstance(value, str)  # the other layouts need more axes
            self._absent |= {(subject, one) for one in (proposals.GROUP_VALUES if is_total else [value])}
        if not outcome.ran or any(map(group_of, variant.values)) or variant.all_configs:
            return
        is_new = not outcome.reach.lines <= self._lines
        if outcome.reach.is_tuned and not variant.dry and variant.values.keys() <= self._ground.parameters.sizes.keys():
            delay = (2 if is_new else 5) + outcome.reach.kernels / 2  # every config of each must be compiled
            self._searching.add(proposals.once(replace(variant, all_configs=True), rank + delay))
        if is_new and not variant.dry:
            self._lines |= outcome.reach.lines
            for enquiry in proposals.layouts_and_values(self._ground, variant, rank + 1):
                self._searching.add(enquiry)

    def _step(self, queue: _Queue) -> None:
        proposal, enquiry = queue.pop()
        outcome = Outcome(Verdict.STOPPED)
        if variant := self._allowed(proposal.variant):
            is_fresh = variant not in self.outcomes
            outcome = self.attempt(variant)
            if is_fresh and queue is self._searching:
                self._follow_up(variant, outcome, proposal.rank)
        queue.add(enquiry, outcome)

    def _reduce(self, base: Variant, reach: Reach, share: float) -> Variant:
        """As long as nearly the same kernels run. The full size comes later."""
        for smaller in proposals.reductions(self._ground, base, reach):
            outcome = self.attempt(smaller) if self.spent < share * _REDUCING_PART else Outcome()
            if outcome.ran and len(reach.tiles.keys() - outcome.reach.tiles.keys()) <= reach.kernels // 4:
                self._lines |= outcome.reach.lines
                return self._reduce(smaller, outcome.reach, share)
        return base

    def _start(self, share: float) -> None:
        ground, base = self._ground, self._reduce(Variant(), self._ground.reach, share)
        enquiries = [
            *(proposals.layouts_and_values(ground, Variant(), _FULL_SIZE_RANK) if base.changes else ()),
            *proposals.layouts_and_values(ground, base, 0),
            *([Growth(ground, self._memory).enquire()] if self._memory and ground.parameters.sizes else []),
            proposals.all_odd(ground, base),
            *(proposals.odd_sizes(ground, base, subject) for subject in ground.parameters.sizes),
        ]
        for enquiry in enquiries:
            self._searching.add(enquiry)

    def _shrink(self, identity: Hashable, rank: float) -> None:
        self._shrunk.add(identity)
        shrinker = Shrinker(self._ground, identity, lambda: self.witnesses[identity].variant, rank)
        self._shrinking.add(shrinker.enquire(self.witnesses[identity].members))

    def explore(self, share: float, familiar: Collection[Hashable]) -> None:
        """`familiar` findings were shrunk for another parameter set, and the report shows that input."""
        self._start(share)
        while self.spent < share:
            may_search = self._searching and self.spent < share * _SEARCH_PART
            for identity in [] if may_search else [one for one in self.witnesses if one not in self._shrunk]:
                self._shrink(identity, 100 * (identity in familiar))
            if not (queue := self._searching if may_search else self._shrinking or self._searching):
                break
            self._step(queue)

    def not_reached(self) -> list[Variant]:
        """The next variant of each enquiry that the budget cut short."""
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
