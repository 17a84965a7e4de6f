"""The hooks that explore each test, or that run it with the one input of `--input`.

A test is explored just before pytest sets it up, so every input starts from the state that the test itself will start
from. What was found is reported once the test has run as written.
"""

from __future__ import annotations

import inspect
import math
from collections import defaultdict
from collections.abc import Generator, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

import pytest

from triton_san import settings
from triton_san.cards import card_for
from triton_san.explore import limits, replay, rewriting, variant
from triton_san.explore.budget import Budget
from triton_san.explore.enquiry import Ground
from triton_san.explore.isolation import Allowance, run_apart
from triton_san.explore.outcome import Outcome, Verdict
from triton_san.explore.parameters import Parameters, numbers_in
from triton_san.explore.search import Search
from triton_san.explore.variant import Variant, group_of
from triton_san.process.progress import Progress
from triton_san.report.finding import Invented
from triton_san.report.recorder import autotune_config, recorder

if TYPE_CHECKING:
    from triton_san.explore.rerun import Subject

_SECTION = "explored"
_HANGS_IN_A_BUDGET = 6
_LEAST_PATIENCE = 3
_SHORTEST_SHARE = 0.05
_AS_WRITTEN = Allowance(in_all=1800, between_saves=math.inf, most_bytes=math.inf, idle=10)


@dataclass(frozen=True)
class _Exploration:
    """What exploring one test gave, until its real run has ended."""

    as_written: Outcome
    subject: Subject | None = None
    search: Search | None = None


class _WrongMarkerError(ValueError):
    pass


@dataclass
class _Seen:
    """By the parameter sets of one function."""

    lines: set[Hashable] = field(default_factory=set)
    specialisations: set[Hashable] = field(default_factory=set)
    findings: set[Hashable] = field(default_factory=set)


def _function_id(item: pytest.Item) -> str:
    return f"{item.parent.nodeid if item.parent else ''}::{getattr(item, 'originalname', item.name)}"


def _function_of(item: pytest.Item) -> FunctionType | None:
    function = inspect.unwrap(item.function) if isinstance(item, pytest.Function) else None
    return function if type(function) is FunctionType else None


def _parameters_of(item: pytest.Item) -> dict[str, Any]:
    return dict(item.callspec.params) if hasattr(item, "callspec") else {}


class Explorer:
    def __init__(self) -> None:
        self._chosen = settings.current()
        self._table = limits.read_table(self._chosen.explore_table)
        self._finished: dict[pytest.Item, _Exploration] = {}
        self._seen: dict[str, _Seen] = defaultdict(_Seen)
        self._collected: list[pytest.Item] = []
        self._launches_before, self._is_calling = 0, False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        """Parameter sets that aren't selected still tell what the parameters are like."""
        self._collected += [node for node in (yield).get_result().result if isinstance(node, pytest.Item)]

    @cached_property
    def _siblings(self) -> dict[str, list[pytest.Item]]:
        siblings = defaultdict(list)
        for item in self._collected:
            siblings[_function_id(item)].append(item)
        return siblings

    def _budget(self, item: pytest.Item, seconds: float | None = None) -> Budget:
        sets = len(set(self._siblings[_function_id(item)]).intersection(item.session.items))
        return Budget(_function_id(item), seconds or 0, sets)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        try:
            self._limits_of(item)
        except _WrongMarkerError as error:
            raise pytest.fail.Exception(f"the triton_san marker is wrong: {error}", pytrace=False) from None

    def _limits_of(self, item: pytest.Item) -> limits.Limits:
        try:
            marked = [limits.read_marker(marker.kwargs) for marker in item.iter_markers("triton_san")]
        except ValueError as error:
            raise _WrongMarkerError(error) from None
        for marker in (marker for marker in item.own_markers if marker.name == "triton_san"):
            names = {subject.partition("[")[0] for subject in marker.kwargs.get("limits", ())}
            if unknown := names - {*_parameters_of(item), variant.RANDOM}:
                raise _WrongMarkerError(f"the test has no parameter {min(unknown)!r}")
        return self._table.for_test(_function_id(item), reversed(marked), self._chosen.explore_budget)

    # This is outside the wrappers of other plugins, so pytest-timeout's limit is for the test as written.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        with suppress(_WrongMarkerError):  # the set-up fails the test for it
            stated = self._limits_of(item)
            if (function := _function_of(item)) and (stated.explore is not False or self._chosen.input):
                assert isinstance(item, pytest.Function)
                with Progress(item.name) as progress:
                    self._finished[item] = self._run_ahead(item, function, stated, progress)
        yield

    def _run_ahead(
        self, item: pytest.Function, function: FunctionType, stated: limits.Limits, progress: Progress
    ) -> _Exploration:
        from triton_san.explore.rerun import observe

        work, tick = partial(observe, item, function), partial(progress.show, "watching it as written")
        first = run_apart(work, self._chosen.autotune, _AS_WRITTEN, tick)
        if not (first.ran and first.reach.launches):
            return _Exploration(first)
        from triton_san.compile.keys import toolchain_key

        toolchain_key()  # each fork would work it out again
        subject = self._describe(item, first, stated)
        return _Exploration(first, subject, self._explore(subject, first, progress))

    # This is outside the judge's wrapper, which then fails the test on what was found.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        if call.when == "setup":
            self._launches_before = recorder.launches
        if not self._is_calling and (call.when == "call" or (call.when == "setup" and call.excinfo)):
            self._conclude(item, call)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        self._is_calling = True  # a report that is made meanwhile is a subtest's
        yield
        self._is_calling = False

    def _leave(self, item: pytest.Item, reason: str) -> None:
        self._budget(item).pass_over()
        recorder.add_fact(_SECTION, [{"test": item.nodeid, "function": _function_id(item), "left_alone": reason}])

    def _conclude(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        done, has_launched = self._finished.pop(item, None), recorder.launches > self._launches_before
        if done and done.subject and done.search:
            self._report(done.subject, done.search)
        elif call.when == "setup" or (call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception)):
            self._leave(item, "it did not run")
        elif not has_launched:
            self._leave(item, "it launched no kernel")
        elif not done and _function_of(item):
            self._leave(item, "it has explore=False")
        elif done and done.as_written.call_sites and done.as_written.call_sites.own_kernels and done.as_written.ran:
            self._leave(item, "it launches its kernels itself")
        elif call.excinfo:
            self._leave(item, "it fails as written")
        else:
            cause = (
                "it is no plain function"
                if not done
                else "it launched nothing"
                if done.as_written.ran
                else done.as_written.reason
            )
            recorder.note_unchecked(
                f"other inputs for {_function_id(item)}, which can't run in a sandboxed fork: {cause}"
            )
            self._leave(item, "it can't run in a sandboxed fork")

    def _describe(self, item: pytest.Function, first: Outcome, stated: limits.Limits) -> Subject:
        from triton_san.explore.rerun import Subject

        function = _function_of(item)
        assert function and first.call_sites
        rewritten = rewriting.rewrite(function, item.cls, first.call_sites.test_lines)
        definitions = item._fixtureinfo.name2fixturedefs.values()
        for_fixtures = {name for chain in definitions for definition in chain for name in definition.argnames}
        indirect = {
            one.argname for chain in definitions for one in chain if not one.func.__module__.startswith("_pytest")
        }
        parameters = Parameters(
            _parameters_of(item),
            list(map(_parameters_of, self._siblings[_function_id(item)])),
            stated,
            rewritten.idle - for_fixtures - indirect,
            [name for name, annotation in function.__annotations__.items() if annotation in (float, "float")],
        )
        return Subject(item, function, parameters, rewritten, first.call_sites, first.reach)

    def _explore(self, subject: Subject, first: Outcome, progress: Progress) -> Search:
        from triton_san.explore.rerun import Rerun

        item, reach, chosen = subject.item, subject.reach, self._chosen
        budget, seen = self._budget(item, subject.parameters.limits.budget), self._seen[_function_id(item)]
        rivals = 2 if reach.lines - seen.lines else 4 if reach.specialisations - seen.specialisations else None
        share = budget.take(rivals)
        seen.lines |= reach.lines
        seen.specialisations |= reach.specialisations

        def run(tried: Variant) -> Outcome:
            # Where one input hangs, many may.
            hangs = sum(outcome.is_late for outcome in search.outcomes.values())
            usual = budget.seconds / _HANGS_IN_A_BUDGET
            patience = max(usual / 2**hangs, 2 * min(first.seconds, usual), _LEAST_PATIENCE)
            is_test_itself = not tried.changes  # as a dry run, which has slices to compile, and no reason to hang
            allowance = Allowance(share - search.spent + budget.left(), math.inf if is_test_itself else patience)
            state = f"input {len(search.outcomes) + 1}, {len(search.witnesses)} found, trying {tried}"
            return run_apart(
                lambda save: Rerun(subject, tried, save).run(),
                chosen.autotune if tried.all_configs else "first",
                Allowance(math.inf, math.inf) if chosen.input else allowance,
                lambda: progress.show(state),
            )

        memory = card_for(chosen.arch).memory if chosen.tool == "asan" else 0
        known = {finding.identity for finding in first.findings}
        search = Search(Ground(subject.parameters, reach), run, lambda one: one.identity not in known, memory)
        if not chosen.input:
            search.explore(share if share > _SHORTEST_SHARE else 0, seen.findings)
        elif given := self._given_input(item):
            search.attempt(given)
        budget.settle(share, search.spent)
        seen.findings |= search.witnesses.keys()
        return search

    def _given_input(self, item: pytest.Function) -> Variant | None:
        given = replace(variant.parse(self._chosen.input or ""), all_configs=self._chosen.autotune == "all")
        numbers = numbers_in(_parameters_of(item))
        if unknown := [subject for subject in given.values if not group_of(subject) and subject not in numbers]:
            has = ", ".join(numbers) or "none"
            recorder.note_unchecked(f"--input: {unknown[0]} is no number among the parameters of {item.name} ({has})")
            return None
        return given

    def _report(self, subject: Subject, search: Search) -> None:
        item, parameters = subject.item, subject.parameters
        by_verdict: dict[Verdict, list[dict[str, str]]] = {verdict: [] for verdict in Verdict}
        for tried, outcome in search.outcomes.items():
            if not outcome.ran or outcome.members or not any(map(group_of, tried.values)):  # or it changed nothing
                by_verdict[outcome.verdict].append({"input": str(tried), "reason": outcome.reason})
        has_sizes = bool(parameters.sizes) or any(map(parameters.limits.is_fixed, parameters.originals))
        fact = {
            "test": item.nodeid,
            "function": _function_id(item),
            "seconds": round(search.spent, 1),
            "tried": [entry["input"] for entry in by_verdict[Verdict.RAN]],
            "refused": by_verdict[Verdict.REFUSED],
            "stopped": by_verdict[Verdict.STOPPED] + by_verdict[Verdict.FAILED],
            "not_reached": [*(entry["input"] for entry in by_verdict[Verdict.CUT]), *map(str, search.not_reached())],
            "not_varied": [one for one in parameters.originals if one not in parameters.sizes | parameters.floats],
            "unchecked": list(dict.fromkeys(search.gaps())),
            "has_sizes": has_sizes,
        }
        if fact["unchecked"]:
            recorder.note_unchecked(f"some invented inputs of {_function_id(item)}, as its block below says")
        if not (has_sizes or self._chosen.input):
            recorder.note_unchecked("other sizes for the tests that have no size which --explore can vary")
        recorder.add_fact(_SECTION, [fact])
        for witness in search.witnesses.values():
            finding, found_with = witness.finding, witness.variant
            command = replay.command_for(item, found_with, search.outcomes[found_with].reach.is_tuned)
            words = found_with.describe(parameters.originals, witness.members)
            notes = [*finding.notes, f"with an invented input: {words}", f"to see it again: {command}"]
            finding = replace(finding, notes=notes, invented=Invented(str(found_with), words, command))
            token = autotune_config.set(finding.config)
            halts = recorder.submit(finding, partial(getattr, finding, "runtime_report"))
            autotune_config.reset(token)
            if halts:
                recorder.halt()


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Explorer(), "triton-san-explorer")
