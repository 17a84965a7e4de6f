"""Runs a test once more, with a variant. This changes the process for good, so it is a fork."""

from __future__ import annotations

import errno
import random
import sys
import unittest
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import numpy.random
import pytest
import torch

from triton_san import settings
from triton_san.cards import card_for
from triton_san.explore import blame
from triton_san.explore.isolation import Save
from triton_san.explore.outcome import CallSites, Outcome, Verdict
from triton_san.explore.parameters import Parameters
from triton_san.explore.reach import Reach, Watcher
from triton_san.explore.rewriting import Rewritten
from triton_san.explore.supervisor import Stop, Supervisor
from triton_san.explore.variant import Variant
from triton_san.host import autotune
from triton_san.launch import events
from triton_san.launch.execution import Executable
from triton_san.report.finding import Finding, merge_findings
from triton_san.report.recorder import recorder

_HOLLOW_FROM_BYTES = 64 << 10
_LARGEST_ROW, _LARGEST_MATRIX = 1 << 16, 1 << 15  # elements in a tile that a GPU can be expected to hold
_LIMIT = "launch-limit"
_OF_VALUES = ("nan-origin", "float-overflow")
_REPORTING_HOOKS = ("pytest_runtest_logreport", "pytest_runtest_makereport", "pytest_exception_interact")


class _Enough(Stop):
    """The variant asked for no more."""


@dataclass(frozen=True)
class Subject:
    """A test, and what its run as written showed."""

    item: pytest.Function
    function: FunctionType
    parameters: Parameters
    rewritten: Rewritten
    call_sites: CallSites
    reach: Reach


class _Errors:
    """Takes the place of the plugins that report, which write to the terminal, to files, or to xdist's controller."""

    def __init__(self, item: pytest.Item) -> None:
        self.raised: list[BaseException] = []
        plugins = item.config.pluginmanager
        for name in _REPORTING_HOOKS:
            hook = getattr(plugins.hook, name)
            for implementation in hook.get_hookimpls():
                hook._remove_plugin(implementation.plugin)
        plugins.register(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> pytest.TestReport:
        """A subtest's error comes this way."""
        self.raised += [call.excinfo.value] if call.excinfo else []
        return pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "call")


def _run_item(item: Any, around_call: Callable[[], AbstractContextManager[object]]) -> list[BaseException]:
    """Sets the test up and calls it, and returns what it raised. The sandbox makes a tear-down needless."""
    errors = _Errors(item)
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)
    try:
        item.ihook.pytest_runtest_setup(item=item)
        with around_call():
            item.ihook.pytest_runtest_call(item=item)
    except BaseException as error:
        errors.raised.append(error)
    return errors.raised + [info.value for info in getattr(item, "_excinfo", None) or ()]  # where unittest's are kept


def _is_skip(error: BaseException) -> bool:
    return isinstance(error, (pytest.skip.Exception, pytest.xfail.Exception, unittest.SkipTest))


def observe(item: pytest.Function, function: FunctionType, save: Save) -> None:
    """Runs the test as written, to learn what it launches. That also shows whether it can run in a fork at all."""
    watcher = Watcher(function.__code__)
    outcome = Outcome(Verdict.RAN, "it ran", reach=watcher.reach)

    def collect(finding: Finding) -> bool:
        outcome.findings = merge_findings([*outcome.findings, finding])
        return True

    def watching() -> AbstractContextManager[None]:
        events.interpose(watcher, -sys.maxsize)
        return watcher.covering()

    recorder.observers.insert(0, collect)
    for error in _run_item(item, watching):
        if not (watcher.reach.launches and isinstance(error, (AssertionError, pytest.fail.Exception))):
            outcome.verdict, outcome.reason = Verdict.REFUSED, blame.describe(error)
    save(replace(outcome, call_sites=CallSites(watcher.test_lines, watcher.under_test, watcher.own_kernels)))


class Rerun:
    def __init__(self, subject: Subject, variant: Variant, save: Save) -> None:
        self._subject, self._variant, self._save = subject, variant, save
        self._watcher = Watcher(subject.rewritten.code.get(subject.function, subject.function.__code__))
        self._watcher.own_kernels |= subject.call_sites.own_kernels
        self._outcome = Outcome(reach=self._watcher.reach)
        self._supervisor = Supervisor(
            variant, subject.rewritten, subject.call_sites.under_test, self._watcher, self._outcome.members.__setitem__
        )
        self._refused_kernel: str | None = None  # the first whose grid a GPU refuses

    def _observe(self, finding: Finding) -> bool:
        is_limit = finding.kind == _LIMIT
        if self._refused_kernel not in (None, finding.kernel) and is_limit:
            note = f"a GPU refuses the launch of `{self._refused_kernel}` first, and this one once that is mended"
            finding = replace(finding, notes=[*finding.notes, note])
        is_doubtful = self._supervisor.scaling.has_left_bounds and finding.kind not in _OF_VALUES
        is_reached = is_limit or not self._refused_kernel
        if is_reached and not is_doubtful and finding.kernel not in self._watcher.own_kernels:
            findings = self._outcome.findings
            self._outcome.findings = merge_findings([*findings, finding])
            if len(self._outcome.findings) > len(findings):
                self._save(self._outcome)
        return True

    def _pass_refused_grids(self) -> None:
        """A library's kernels often share a grid, and the first one's error would hide the others'."""
        check = Executable.check_grid

        def check_and_go_on(executable: Executable, grid: events.Grid) -> None:
            is_own = self._watcher.is_tests_own(executable.description.name)
            try:
                check(executable, grid)
            except RuntimeError:
                if is_own or not self._variant.dry:
                    raise Stop("its grid is past CUDA's limits") from None
                self._refused_kernel = self._refused_kernel or executable.description.name

        Executable.check_grid = check_and_go_on  # type: ignore[assignment,method-assign]

    def _launch(self, launch: events.Launch, proceed: events.Proceed) -> None:
        known = len(self._watcher.reach.specialisations)
        if self._watcher.note(launch, is_moot=bool(self._refused_kernel)):
            if len(self._watcher.reach.specialisations) > known:
                self._save(self._outcome)
            kernel = launch.executable.description.name
            elements, axes = self._watcher.reach.tiles[kernel]
            tested = self._subject.reach.tiles.get(kernel, (0, 0))[0]
            has_large_tiles = elements > max(2 * tested, _LARGEST_MATRIX if axes > 1 else _LARGEST_ROW)
            if has_large_tiles or self._watcher.held_bytes > card_for(settings.current().arch).memory:
                self._watcher.reach.moot.update(one for one in self._watcher.reach.measures if one[1] == kernel)
                raise Stop(f"its {'tiles' if has_large_tiles else 'tensors'} are too large for the card")
        proceed(launch)
        if self._watcher.reach.kernels == self._variant.most_kernels:
            raise _Enough

    def _watching(self) -> AbstractContextManager[None]:
        events.interpose(self._launch, -sys.maxsize)
        recorder.observers.append(self._observe)
        return self._watcher.covering()

    def _call_test(self) -> list[BaseException]:
        item: Any = self._subject.item
        if self._subject.parameters.written:
            item.callspec.params.update(self._subject.parameters.changed(self._variant))
        with ExitStack() as stack:
            if self._variant.dry:
                from triton_san.host.dry import dry_run, reads

                stack.enter_context(dry_run(floats_from=_HOLLOW_FROM_BYTES))
                reads.decisions_matter.set(self._supervisor.may_decide_a_launch)
            stack.enter_context(self._supervisor)
            return _run_item(item, self._watching)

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
        if is_references and not (_is_skip(error) or blame.is_about_sizes(error)):
            return Verdict.STOPPED, f"after its launch, the test raised {blame.describe(error)}"
        return Verdict.REFUSED, blame.describe(error)

    def run(self) -> None:
        self._subject.rewritten.install(self._supervisor)
        self._pass_refused_grids()
        autotune.forget_choices()  # a test before this one must not decide which configs are tried
        errors = (error for error in self._call_test() if not isinstance(error, _Enough))
        error, outcome = (
            next((error for error in errors if not self._supervisor.is_own_assert(error)), None),
            self._outcome,
        )
        outcome.verdict, outcome.reason = self._judge(error) if error else (Verdict.RAN, "it ran")
        # A launch past the card's limits raises, and that is no refusal by the code.
        is_past_limits = any(one.kind == _LIMIT for one in outcome.findings)
        if error and outcome.verdict == Verdict.REFUSED and (_is_skip(error) or not is_past_limits):
            outcome.findings = []
        if self._supervisor.scaling.overflows_anyway:
            outcome.findings = [finding for finding in outcome.findings if finding.kind not in _OF_VALUES]
        self._save(outcome)
