"""Runs a test once more, with a variant and fresh fixtures. This changes the process for good, so it is a fork."""

from __future__ import annotations

import random
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from types import CodeType, FunctionType
from typing import Any

import numpy
import pytest
import torch

from triton_san import settings
from triton_san.cards import card_for
from triton_san.explore.isolation import Save
from triton_san.explore.outcome import Outcome, Verdict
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
_LONGEST_REASON = 100
_LIMIT = "launch-limit"
_OF_VALUES = ("nan-origin", "float-overflow")
_REPORTING_HOOKS = ("pytest_runtest_logreport", "pytest_runtest_makereport", "pytest_exception_interact")

_forgotten: list[Any] = []  # collecting a fixture's generator would run its tear-down, which is the parent's to do


class _Enough(Stop):
    """The variant asked for no more."""


@dataclass(frozen=True)
class Subject:
    """A test, and what its run as written showed."""

    item: pytest.Function
    function: FunctionType
    parameters: Parameters
    rewritten: Rewritten
    under_test: set[CodeType]
    own_kernels: set[str]
    reach: Reach


def _forget_fixtures(item: Any, changed: set[str]) -> None:
    """Those of the test alone, and wider ones that depend on a changed parameter."""
    stale = set(changed)
    for name, newest in item._request._fixture_defs.items():  # each follows those that it depends on
        for definition in {newest, *item._fixtureinfo.name2fixturedefs.get(name, ())}:
            if definition.scope == "function" or stale & {name, *definition.argnames}:
                stale.add(name)
                _forgotten.append((definition.cached_result, definition._finalizers))
                definition.cached_result, definition._finalizers = None, []
    _forgotten.append((item.session._setupstate.stack.pop(item), item.funcargs, item._request))
    item._initrequest()


def _explain(error: BaseException) -> str:
    while error.__cause__ and type(error).__name__ == "CompilationError":
        error = error.__cause__
    lines = str(getattr(error, "error_message", None) or error).strip().splitlines()
    text = ": ".join([type(error).__name__, *lines[:1]])
    return text if len(text) <= _LONGEST_REASON else text[: _LONGEST_REASON - 3] + "..."


class Rerun:
    def __init__(self, subject: Subject, variant: Variant, save: Save) -> None:
        self._subject, self._variant, self._save = subject, variant, save
        self._watcher = Watcher(subject.rewritten.code.get(subject.function, subject.function.__code__))
        self._watcher.own_kernels |= subject.own_kernels
        self._outcome = Outcome(reach=self._watcher.reach)
        self._supervisor = Supervisor(
            variant, subject.rewritten, subject.under_test, self._watcher, self._outcome.members.__setitem__
        )
        self._errors: list[BaseException] = []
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

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> pytest.TestReport:
        """A subtest's error comes this way."""
        self._errors += [call.excinfo.value] if call.excinfo else []
        return pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "call")

    def _take_over_reporting(self) -> None:
        """Other plugins write to the terminal, to files, or to xdist's controller."""
        plugins = self._subject.item.config.pluginmanager
        for name in _REPORTING_HOOKS:
            hook = getattr(plugins.hook, name)
            for implementation in hook.get_hookimpls():
                hook._remove_plugin(implementation.plugin)
        plugins.register(self)

    def _call_test(self) -> None:
        item: Any = self._subject.item
        written, changed = self._subject.parameters.written, self._subject.parameters.changed(self._variant)
        _forget_fixtures(item, {name for name in changed if changed[name] is not written[name]})
        if written:
            item.callspec.params.update(changed)
        for seed in (random.seed, numpy.random.seed, torch.manual_seed):
            seed(0)
        with ExitStack() as stack:
            if self._variant.dry:
                from triton_san.host.dry import dry_run

                stack.enter_context(dry_run(floats_from=_HOLLOW_FROM_BYTES))
            stack.enter_context(self._supervisor)
            item.session._setupstate.setup(item)
            events.interpose(self._launch, -sys.maxsize)
            recorder.observers.insert(0, self._observe)
            stack.enter_context(self._watcher.covering())
            item._excinfo = []
            item.runtest()
            self._errors += [info.value for info in item._excinfo]  # where unittest's are kept

    def _judge(self) -> None:
        outcome = self._outcome
        errors = (error for error in self._errors if not isinstance(error, _Enough))
        error = next((error for error in errors if not self._supervisor.is_own_assert(error)), None)
        outcome.verdict, outcome.reason = Verdict.RAN, "it ran"
        if isinstance(error, Stop):
            outcome.verdict, outcome.reason = Verdict.STOPPED, str(error)
        elif isinstance(error, (MemoryError, torch.OutOfMemoryError)) or "can't allocate memory" in str(error):
            outcome.verdict, outcome.reason = Verdict.STOPPED, "it ran out of memory"
        elif error:
            outcome.verdict, outcome.reason = Verdict.REFUSED, _explain(error)
            # A launch past the card's limits raises, and that is no refusal by the code.
            if isinstance(error, pytest.skip.Exception) or all(one.kind != _LIMIT for one in outcome.findings):
                outcome.findings = []
        if self._supervisor.scaling.overflows_anyway:
            outcome.findings = [finding for finding in outcome.findings if finding.kind not in _OF_VALUES]
        self._save(outcome)

    def run(self) -> None:
        self._take_over_reporting()
        self._subject.rewritten.install(self._supervisor)
        self._pass_refused_grids()
        autotune.forget_choices()  # a test before this one must not decide which configs are tried
        try:
            self._call_test()
        except BaseException as error:
            self._errors.append(error)
        self._judge()
        item: Any = self._subject.item
        for finalizer in reversed(item.session._setupstate.stack.get(item, [[]])[0]):
            try:
                finalizer()
            except BaseException:  # a fixture's own checks don't count for an invented input either
                continue
