"""Runs a test once more, with a variant. This changes the process for good, so it is a fork."""

from __future__ import annotations

import errno
import random
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from types import CodeType

import numpy.random
import torch

from triton_san import settings
from triton_san.cards import card_for
from triton_san.explore.engine.outcome import CallSites, Outcome, Verdict
from triton_san.explore.engine.variant import CONTEXTS, Value, Variant
from triton_san.explore.inputs.tables import intercept_randint
from triton_san.explore.oracles import blame, results
from triton_san.explore.runners import recall
from triton_san.explore.runners.forks import Save
from triton_san.explore.runners.habits import HabitWatcher
from triton_san.explore.runners.rewriting import Rewritten
from triton_san.explore.runners.supervisor import Stop, Supervisor
from triton_san.explore.runners.watcher import Watcher
from triton_san.hooks import calls
from triton_san.host import autotune
from triton_san.launch import events
from triton_san.report.finding import Finding, merge_findings
from triton_san.report.kinds import Fact
from triton_san.report.recorder import recorder

_HOLLOW_FROM_BYTES = 64 << 10
_LARGEST_ROW, _LARGEST_MATRIX = 1 << 16, 1 << 15  # elements in a tile that a GPU can be expected to hold

# Sets a test up with some of its parameters changed, calls it inside a context, and returns what it raised
RunTest = Callable[[Mapping[str, Value], Callable[[], AbstractContextManager[object]]], list[BaseException]]


class _Enough(Stop):
    """The variant asked for no more."""


@dataclass(frozen=True)
class ExploredTest:
    """A test, and what its run as written showed."""

    run: RunTest
    code: CodeType
    rewritten: Rewritten
    as_written: Outcome


def _seed() -> None:
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)


def observe(run: RunTest, code: CodeType, is_wide: bool, save: Save) -> None:
    """Runs the test as written, to learn what it launches. That also shows whether it can run in a fork at all."""
    watcher, habits = Watcher(code), HabitWatcher(code)
    outcome = Outcome(Verdict.RAN, "it ran", reach=watcher.reach, habits=habits.habits)

    def collect(finding: Finding) -> bool:
        outcome.findings = merge_findings([*outcome.findings, finding])
        return True

    def watching() -> AbstractContextManager[None]:
        events.interpose(events.LaunchStage.EXPLORING, watcher)
        return watcher.covering()

    recorder.observers.insert(0, collect)
    calls.subscribe(calls.CallStage.EXPLORING, habits.see_call)
    _seed()
    oracle = results.ResultOracle() if is_wide else None
    for error in run({}, watching):
        if oracle and not blame.passed_through(error, watcher.under_test):
            oracle.fail(error)
        if not (watcher.reach.launches and blame.is_failed_check(error)):
            outcome.verdict, outcome.reason = Verdict.REFUSED, blame.describe(error)
    outcome.habits.files = recall.project_files()
    outcome.call_sites = CallSites(watcher.test_lines, watcher.under_test, watcher.own_kernels)
    outcome.judged = oracle.judge_comparisons() if oracle else None
    save(outcome)
    if oracle:
        events.withdraw(watcher)
        calls.unsubscribe(habits.see_call)
        oracle.judge_without_reference(reference_follows=True)
        save(outcome)


class Rerun:
    """One run of a test with a variant. It saves its outcome as it goes."""

    def __init__(self, test: ExploredTest, variant: Variant, save: Save) -> None:
        self._test, self._variant, self._save = test, variant, save
        assert test.as_written.call_sites
        self._watcher = Watcher(test.rewritten.code.get(test.code, test.code))
        self._watcher.own_kernels |= test.as_written.call_sites.own_kernels
        self._outcome = Outcome(reach=self._watcher.reach)
        self._supervisor = Supervisor(variant, test.rewritten, test.as_written, self._watcher, self._outcome)
        self._refused_kernel: str | None = None  # the first whose grid a GPU refuses
        # These wait for the end of the test, which says whether its reference has followed the input.
        self._of_comparisons: list[Finding] | None = []

    def _observe(self, finding: Finding) -> bool:
        is_limit = finding.has(Fact.REFUSES_LAUNCH)
        if self._refused_kernel not in (None, finding.kernel) and is_limit:
            note = f"a GPU refuses the launch of `{self._refused_kernel}` first, and this one once that is mended"
            finding = replace(finding, notes=[*finding.notes, note])
        # A dry run can't tell whether the expected result is out of range too.
        is_doubtful = self._variant.dry if finding.has(Fact.OUT_OF_RANGE) else self._supervisor.values.has_left_bounds
        is_reached = is_limit or not self._refused_kernel
        if not is_reached or is_doubtful or finding.kernel in self._watcher.own_kernels:
            return True
        if finding.has(Fact.OUT_OF_RANGE):
            self._supervisor.ranges.hold(finding)
        elif finding.has(Fact.FROM_WIDE_RUN) and self._of_comparisons is not None:
            self._of_comparisons.append(finding)
        else:
            findings = self._outcome.findings
            self._outcome.findings = merge_findings([*findings, finding])
            if len(self._outcome.findings) > len(findings):
                self._save(self._outcome)
        return True

    def _pass_refused_grid(self, launch: events.Launch, refuse: events.Proceed) -> None:
        """Lets a dry run go on. A library's kernels often share a grid, and the first error would hide the others."""
        kernel = launch.executable.description.name
        is_own = self._watcher.is_tests_own(kernel)
        try:
            refuse(launch)
        except RuntimeError:
            if is_own or not self._variant.dry:
                raise Stop("its grid is past CUDA's limits") from None
            self._refused_kernel = self._refused_kernel or kernel

    def _launch(self, launch: events.Launch, proceed: events.Proceed) -> None:
        known = len(self._watcher.reach.specialisations)
        if self._watcher.note(launch, is_moot=bool(self._refused_kernel)):
            if len(self._watcher.reach.specialisations) > known:
                self._save(self._outcome)
            kernel = launch.executable.description.name
            elements, axes = self._watcher.reach.tiles[kernel]
            tested = self._test.as_written.reach.tiles.get(kernel, (0, 0))[0]
            has_large_tiles = elements > max(2 * tested, _LARGEST_MATRIX if axes > 1 else _LARGEST_ROW)
            if has_large_tiles or self._watcher.held_bytes > card_for(settings.current().arch).memory:
                self._watcher.reach.moot.update(one for one in self._watcher.reach.measures if one[1] == kernel)
                raise Stop(f"its {'tiles' if has_large_tiles else 'tensors'} are too large for the card")
        proceed(launch)
        if self._watcher.reach.kernels == self._variant.most_kernels:
            raise _Enough

    def _watching(self) -> AbstractContextManager[None]:
        events.interpose(events.LaunchStage.EXPLORING, self._launch)
        recorder.observers.append(self._observe)
        return self._watcher.covering()

    def _call_as_written(self) -> None:
        """Fills whatever the code under test keeps from one call to the next."""
        self._outcome.members[CONTEXTS], self._supervisor.changes = "the call", {}
        _seed()
        self._test.run({}, nullcontext)
        self._supervisor.changes = self._variant.values

    def _call_test(self) -> list[BaseException]:
        if self._variant.values.get(CONTEXTS) == "again":
            self._call_as_written()
        _seed()
        if results.is_wanted(self._variant):
            originals = self._test.rewritten.parameters.leaves
            self._supervisor.results = results.ResultOracle.for_variant(self._variant, originals, self._test.as_written)
        with ExitStack() as stack:
            if self._variant.dry:
                from triton_san.host.dry import dry_run, reads

                stack.enter_context(dry_run(floats_from=_HOLLOW_FROM_BYTES))
                reads.decisions_matter.set(self._supervisor.may_decide_a_launch)
            calls.subscribe(calls.CallStage.EXPLORING, self._supervisor.see_call)
            return self._test.run(self._variant.values, self._watching)

    def _judge(self, error: BaseException) -> tuple[Verdict, str]:
        if isinstance(error, Stop):
            return Verdict.STOPPED, str(error)
        if isinstance(error, (MemoryError, torch.OutOfMemoryError)) or "can't allocate memory" in str(error):
            return Verdict.STOPPED, "it ran out of memory"
        if isinstance(error, OSError) and error.errno == errno.EFBIG:
            return Verdict.STOPPED, "it wrote too large a file"
        if blame.is_ours(error):
            return Verdict.FAILED, f"triton-san raised {blame.describe(error)}"
        is_references = self._watcher.reach.launches and not self._supervisor.is_from_code_under_test(error)
        if is_references and not (self._supervisor.crash or blame.is_skip(error) or blame.is_about_sizes(error)):
            return Verdict.STOPPED, f"after its launch, the test raised {blame.describe(error)}"
        return Verdict.REFUSED, blame.describe(error)

    def _decides(self, error: BaseException) -> bool:
        """Whether an exception that ended the test says what came of the input."""
        supervisor = self._supervisor
        supervisor.note_failure(error)
        is_crash = supervisor.note_crash(error) or supervisor.follows_from_crash(error)
        return not (is_crash or isinstance(error, _Enough) or supervisor.is_own_assert(error))

    def run(self) -> None:
        self._test.rewritten.install(self._supervisor)
        intercept_randint(self._test.code.co_filename, self._supervisor.tables.change_single)
        events.grid_refusals.add(events.LaunchStage.EXPLORING, self._pass_refused_grid)
        autotune.forget_choices()  # a test before this one must not decide which configs are tried
        supervisor, outcome = self._supervisor, self._outcome
        error = next(filter(self._decides, self._call_test()), None)
        outcome.verdict, outcome.reason = self._judge(error) if error else (Verdict.RAN, "it ran")
        outcome.judged = supervisor.results.judge_comparisons() if supervisor.results else None
        if supervisor.crash and not error:
            recorder.submit(supervisor.crash)
            outcome.verdict, outcome.reason = Verdict.STOPPED, supervisor.crash.message
        compared = self._of_comparisons if supervisor.reference_follows else None
        self._of_comparisons = None  # the oracles that need no reference report at once
        outcome.findings = merge_findings([*outcome.findings, *(compared or ()), *supervisor.ranges.standing()])
        # A launch past the card's limits raises, and that is no refusal by the code.
        is_past_limits = any(one.has(Fact.REFUSES_LAUNCH) for one in outcome.findings)
        if error and outcome.verdict == Verdict.REFUSED and (blame.is_skip(error) or not is_past_limits):
            outcome.findings = []
        if not supervisor.reference_follows:
            outcome.judged = None
        self._save(outcome)
        if supervisor.results and outcome.ran:
            events.withdraw(self._launch)
            calls.unsubscribe(supervisor.see_call)
            supervisor.results.judge_without_reference(supervisor.reference_follows)
            self._save(outcome)
