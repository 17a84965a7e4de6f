"""Decides what becomes of each comparison of one wide run: a finding, a line in the report, or nothing."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from triton_san import settings
from triton_san.host.wide import failures, precision
from triton_san.host.wide.comparisons import Comparison
from triton_san.host.wide.following import followed
from triton_san.host.wide.launches import LaunchRecord
from triton_san.host.wide.twins import Twins, members
from triton_san.host.wide.verdicts import FailureCause, Measurement, norm
from triton_san.launch.authors import Author
from triton_san.launch.mismatches import wrong_result
from triton_san.report import comparisons as section
from triton_san.report.finding import Finding, Frame
from triton_san.report.text import place

_KEPT = 16  # comparisons whose values are kept, in case the test then fails
_NEAR = 0.05  # sides that differ by more are not meant to be equal, unless the test says so
_EXACT, _CLEAR = 1e-7, 1e-4  # the errors between which a difference comes and goes
_GROWTH = 10  # by which an approximation must grow to be a fault of another input
_FEWEST_ELEMENTS = 16
_FAR_WORSE_BITS, _LEAST_LOSS = 4, 1e-4
_LAUNCHES_SEARCHED = 8


@dataclass(frozen=True)
class WrittenResult:
    """What one comparison showed with the test's own input."""

    error: float
    finding: Finding | None  # that it would be, should the difference go at another size
    scale: float = 0  # the largest value


@dataclass(frozen=True)
class Invention:
    """How a run's input differs from the test's own."""

    baselines: Mapping[Hashable, WrittenResult]  # by the key of a comparison
    keeps_values: bool  # only sizes, options or layouts differ
    is_degenerate: bool = False  # some size is so small that an approximation may vanish, or swell
    known: frozenset[Hashable] = frozenset()  # the identities of the warnings that the test's own input has too
    is_scaled: bool = False  # its random values are scaled, which may make the problem too sensitive for float32


@dataclass
class Judged:
    """What a wide run hands back, besides its findings."""

    entries: list[dict[str, Any]] = field(default_factory=list)  # for the report's section
    baselines: dict[Hashable, WrittenResult] = field(default_factory=dict)


class Judge:
    """Call it inside `unseen`. Its findings gather in `findings`."""

    def __init__(
        self, twins: Twins, records: Mapping[int, LaunchRecord], invention: Invention | None, explores: bool
    ) -> None:
        self._twins, self._records, self._invention, self._explores = twins, records, invention, explores
        self._open: deque[Measurement] = deque()
        self._searched: set[Hashable] = set()
        self.spoilers: dict[str, Finding] = {}  # by kernel, a finding that would explain its wrong results
        self.vouched = 0  # the launches that lie behind a judged comparison
        self.findings: list[Finding] = []
        self.judged = Judged()

    def enter(self, frames: list[Frame], verdict: str, detail: str = "") -> None:
        self.judged.entries.append(section.entry(place(frames[0]) if frames else "", verdict, detail))

    def _note(self, measured: Measurement, verdict: str, detail: str = "") -> None:
        self.enter(measured.comparison.site.stack, verdict, detail)

    def launches(self, mask: int) -> Iterator[LaunchRecord]:
        return (self._records[number] for number in members(mask))

    def spoiler_among(self, launches: int) -> Finding | None:
        names = (record.real_facts.kernel.name for record in self.launches(launches)) if self.spoilers else ()
        return next((self.spoilers[name] for name in names if name in self.spoilers), None)

    def _spoiler(self, measured: Measurement) -> Finding | None:
        return self.spoiler_among(measured.ours.lineage.launches | measured.theirs.lineage.launches)

    def wrong_result(self, measured: Measurement, claim: str = "", other_says: str = "") -> Finding | None:
        ours, theirs, wrong = measured.ours, measured.theirs, measured.wrong
        tag = 0 if ours.tags is None else int(ours.tags[wrong][0])
        author = Author.of(tag or ours.lineage.latest_tag)
        if not author.launch or not (record := self._records[author.launch]).is_checked:
            return None
        notes = []
        if theirs.lineage.launches & ~ours.lineage.launches and theirs.lineage.latest_tag and not other_says:
            other = Author.of((0 if theirs.tags is None else int(theirs.tags[wrong][0])) or theirs.lineage.latest_tag)
            store = self._records[other.launch].facts.site(other.site, other.program).stack
            notes.append(f"the other side is a kernel's too, and may be the wrong one: {place(store[0])}")
        if earlier := dict.fromkeys(one.real_facts.kernel.name for one in self.launches(ours.lineage.launches)):
            earlier.pop(record.real_facts.kernel.name, None)
            notes += [f"the result also depends on {', '.join(f'`{name}`' for name in islice(earlier, 6))}"] * bool(
                earlier
            )
        finding = wrong_result(
            record.facts,
            author,
            ours.wide,
            theirs.wide,
            wrong,
            ours.tags if tag else None,
            claim=claim or "differs from what the test compares it with, by more than rounding explains",
            other=other_says or "the other side has",
            sites=[measured.comparison.site],
            notes=notes,
        )
        # A search leaves that to the command which shows the finding again.
        is_followed = tag and (settings.current().input if self._invention else not claim)
        return record.own(followed(finding, record, author) if is_followed else finding)

    def _report_wrong(self, measured: Measurement, finding: Finding | None) -> None:
        self.findings += filter(None, [finding])
        self._note(measured, *((section.WRONG,) if finding else (section.NOT_JUDGED, "no checked kernel wrote it")))

    def _largest_loss(self, measured: Measurement) -> precision.Loss | None:
        ours = measured.ours.lineage
        own = ours.launches & ~measured.theirs.lineage.launches or ours.launches
        losses = [
            one for record in islice(self.launches(own), _LAUNCHES_SEARCHED) for one in precision.losses_in(record)
        ]
        last = Author.of(ours.latest_tag)
        # Of the last launch only the compared output counts.
        losses = [
            one for one in losses if one.record is not self._records.get(last.launch) or one.origin == last.origin
        ]
        return max(losses, key=lambda one: one.error, default=None)

    def _report_loss(self, measured: Measurement, loss: precision.Loss | None, consequence: str) -> bool:
        if not (loss and (worst := precision.worst_rounding(loss))):
            return False
        if self._invention and self._invention.is_scaled and worst[0].element == "f32":
            return False
        self.findings.append(precision.lost_precision(loss, *worst, measured.comparison.site, consequence))
        return True

    def _seek_great_loss(self, measured: Measurement) -> None:
        """Reports a result that is far worse than the types which it was stored in, or converted to, allow."""
        ours, theirs, key = measured.ours, measured.theirs, measured.comparison.key
        error = norm(measured.real_gap) / (norm(theirs.wide) or 1)
        allowed = max(2.0 ** (_FAR_WORSE_BITS - ours.lineage.fewest_bits), _LEAST_LOSS)
        if error <= allowed or measured.is_stepped or ours.real.numel() < _FEWEST_ELEMENTS or key in self._searched:
            return
        if 2 * norm(measured.rounding_of(theirs)) > 1.8 * norm(measured.rounding_of(ours)) or self._spoiler(measured):
            return
        self._searched.add(key)
        if (loss := self._largest_loss(measured)) and loss.error >= 0.8 * error and not loss.is_one_rounding:
            consequence = f"it is right in float64, and the real result is {error:.1g} from the reference"
            self._report_loss(measured, loss, f"{consequence}, far more than its type's rounding")

    def _seek_read_back(self, measured: Measurement) -> None:
        """Reports a value that a kernel stores in a narrow type and computes on again, where that fails the test."""
        failing = measured.failing
        if failing is None or measured.is_stepped or self._spoiler(measured):
            return
        ours, theirs = (norm(measured.rounding_of(side)[failing]) for side in (measured.ours, measured.theirs))
        loss = self._largest_loss(measured) if ours > 4 * theirs else None
        if loss and (worst := precision.read_back_rounding(loss, _FAR_WORSE_BITS)):
            consequence = "the comparison holds in float64, and the reference loses far less"
            effect = f"the kernel reads this value back, and the rounding then moves some elements by {worst[1]:.0%}"
            self.findings.append(precision.lost_precision(loss, *worst, measured.comparison.site, consequence, effect))

    def _rule_on_rounding(self, measured: Measurement) -> None:
        if self._invention:  # the tolerance was not set for this input
            self._seek_read_back(measured)
            return self._rule_on_pass(measured)
        if norm(measured.rounding_of(measured.theirs)) > 1.2 * norm(measured.rounding_of(measured.ours)):
            return self._note(measured, section.ROUNDING, "the other side loses more than the kernel does")
        consequence = "the comparison holds in float64, so it fails from rounding alone"
        if self._report_loss(measured, self._largest_loss(measured), consequence):
            return self._note(measured, section.IMPRECISE)
        self._note(measured, section.ROUNDING, "no operation of a kernel is to blame")

    def _excuse(self, measured: Measurement) -> str | None:
        """Why an invented input's failure says nothing about the kernel, though the twins fail too."""
        if not self._invention:
            return None
        if measured.has_imported_reference and not self._twins.has_exported:
            return "the expected values are written for the test's own input"
        baseline = self._invention.baselines.get(measured.comparison.key)
        if self._invention.is_degenerate and (
            (baseline and measured.is_residue_beside(baseline.scale)) or measured.is_smooth_but_for_a_few
        ):
            return "it is an approximation, which swells at so small a size"
        if baseline and baseline.error > measured.floor:
            is_steady = measured.error < _GROWTH * baseline.error or baseline.error > _NEAR
            if is_steady or measured.is_stepped or measured.is_random or not self._invention.keeps_values:
                return "it is an approximation, and the tolerance is set for the test's own input"
        return None

    def _rule_on_failure(self, measured: Measurement) -> None:
        if spoiler := self._spoiler(measured):
            return self._note(measured, section.EXPLAINED, f"the {spoiler.kind} in `{spoiler.kernel}`")
        ruling = measured.rule_on_failure()
        if ruling.cause is FailureCause.ROUNDING:
            return self._rule_on_rounding(measured)
        if reason := ruling.reason or self._excuse(measured):
            return self._note(measured, section.NOT_JUDGED, reason)
        self.vouched |= measured.ours.lineage.launches
        self._report_wrong(measured, self.wrong_result(measured))

    def _may_come_and_go(self, measured: Measurement) -> bool:
        is_smooth = not (measured.is_stepped or measured.is_random or measured.has_imported_reference)
        return is_smooth and measured.ours.wide.numel() >= _FEWEST_ELEMENTS and not self._spoiler(measured)

    def _comes_and_goes(self, measured: Measurement) -> Finding | None:
        """A slip at a boundary shows at some sizes and not at others, and an approximation shows at all."""
        key = measured.comparison.key
        is_clear = max(_CLEAR, measured.floor) <= measured.error <= _NEAR and self._may_come_and_go(measured)
        claim = "differs from what the test compares it with, within its tolerance, and not at other sizes or options"
        if not self._invention:
            if key not in self.judged.baselines or measured.error > self.judged.baselines[key].error:
                finding = self.wrong_result(measured, claim) if is_clear else None
                self.judged.baselines[key] = WrittenResult(measured.error, finding, measured.scale)
            return None
        baseline = self._invention.baselines.get(key)
        if not (baseline and self._invention.keeps_values) or self._invention.is_degenerate:
            return None
        if is_clear and baseline.error <= _EXACT:
            finding, note = self.wrong_result(measured, claim), "with the test's own input the two sides agree"
        elif measured.error <= _EXACT and measured.scale:
            finding = baseline.finding
            note = (
                f"that is with the test's own input, by {baseline.error:.1g}; with the invented one the two sides agree"
            )
        else:
            return None
        return finding and replace(finding, notes=[*finding.notes, note])

    def _rule_on_pass(self, measured: Measurement) -> None:
        if measured.comparison.is_plain_difference and not measured.real_error <= _NEAR and not measured.agrees:
            if not self._invention:
                self.judged.baselines[measured.comparison.key] = WrittenResult(1, None)
            return
        if measured.obstacle:
            spoiler = self._spoiler(measured)
            if spoiler:
                return self._note(measured, section.EXPLAINED, f"the {spoiler.kind} in `{spoiler.kernel}`")
            return self._note(measured, section.NOT_JUDGED, measured.obstacle)
        self.vouched |= measured.ours.lineage.launches | measured.theirs.lineage.launches
        if self._explores and (finding := self._comes_and_goes(measured)):
            return self._report_wrong(measured, finding)
        if not measured.agrees:
            return self._note(measured, section.APPROXIMATE, f"{measured.error:.1g}")
        if self._explores:
            self._seek_great_loss(measured)
        self._note(measured, section.AGREES)

    def receive(self, comparison: Comparison) -> None:
        self._open.append(Measurement(comparison, self._twins))
        if len(self._open) > _KEPT:
            self._rule_on_pass(self._open.popleft())

    def fail(self, error: BaseException) -> None:
        """Rules on the comparison that an exception comes from."""
        known = len(self.judged.entries)
        self._find_and_rule(error)
        for entry in self.judged.entries[known:]:
            entry["failed"] = True

    def _find_and_rule(self, error: BaseException) -> None:
        for measured in reversed(self._open):
            if measured.can_have_failed and any(
                failures.comes_from(error, one) for one in measured.comparison.positions
            ):
                self._open.remove(measured)
                if not self._invention:
                    self.judged.baselines[measured.comparison.key] = WrittenResult(measured.error, None)
                return self._rule_on_failure(measured)
        if self._records and isinstance(error, AssertionError) and (position := failures.failure_position(error)):
            frame = Frame(position.function, position.file, position.line)
            self.enter(
                [frame], section.NOT_JUDGED, "what fails there is no comparison of a kernel's tensor with another"
            )

    def finish(self) -> None:
        while self._open:
            self._rule_on_pass(self._open.popleft())
