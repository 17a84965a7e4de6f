"""The hooks that explore each test, or that run it with the one input of `--input`.

A test is explored just before pytest sets it up, so every input starts from the state that the test itself will start
from. What was found is reported once the test has run as written.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from functools import cached_property, partial
from types import FunctionType
from typing import Any

import pytest

from triton_san import settings
from triton_san.explore.engine import limits, variant
from triton_san.explore.engine.budget import Budget
from triton_san.explore.engine.ties import root_of
from triton_san.explore.runners import rewriting
from triton_san.explore.runners.exploration import SECTION, Exploration, FunctionHistory
from triton_san.explore.runners.pytest import explaining, replay
from triton_san.explore.runners.pytest.functions import function_of
from triton_san.explore.runners.pytest.items import run_item
from triton_san.explore.runners.rewriting import Arguments
from triton_san.process.progress import Progress
from triton_san.report.recorder import recorder


class _WrongMarkerError(ValueError):
    pass


def _function_id(item: pytest.Item) -> str:
    """unittest's helpers make a method of each parameter set, and add to the name of the function that they share."""
    name, function = getattr(item, "originalname", item.name), function_of(item)
    shared = function.__code__.co_name if function else name
    return f"{item.parent.nodeid if item.parent else ''}::{shared if name.startswith(f'{shared}_') else name}"


def _is_written(item: pytest.Item, name: str) -> bool:
    """Whether a limit may be for a family of inputs, or for a size that is written in the test's file."""
    if name in (*variant.WORDS, variant.RANDOM, variant.KEYWORDS, variant.LITERAL):
        return True
    tree = ast.parse(item.path.read_bytes())
    return any(name in (getattr(node, field, None) for field in ("id", "attr", "arg")) for node in ast.walk(tree))


def _parameters_of(item: pytest.Item) -> dict[str, Any]:
    return dict(item.callspec.params) if hasattr(item, "callspec") else {}


class Explorer:
    def __init__(self) -> None:
        self._chosen = settings.current()
        self._table = limits.read_table(self._chosen.explore_table)
        self._finished: dict[pytest.Item, Exploration] = {}
        self._histories: dict[str, FunctionHistory] = defaultdict(FunctionHistory)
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
            names = {root_of(subject) for subject in marker.kwargs.get("limits", ())} - {*_parameters_of(item)}
            if unknown := {name for name in names if not _is_written(item, name)}:
                raise _WrongMarkerError(f"the test has no parameter {min(unknown)!r}")
        return self._table.for_test(_function_id(item), reversed(marked), self._chosen.explore_budget)

    # This is outside the wrappers of other plugins, so pytest-timeout's limit is for the test as written.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        with suppress(_WrongMarkerError):  # the set-up fails the test for it
            stated = self._limits_of(item)
            if (function := function_of(item)) and (stated.explore is not False or self._chosen.input):
                assert isinstance(item, pytest.Function)
                with Progress(item.name) as progress:
                    self._finished[item] = self._run_ahead(item, function, stated, progress)
        yield

    def _run_ahead(
        self, item: pytest.Function, function: FunctionType, stated: limits.Limits, progress: Progress
    ) -> Exploration:
        exploration = Exploration(item.nodeid, _function_id(item), self._histories[_function_id(item)], progress)
        if exploration.observe(partial(run_item, item), function.__code__):
            fixtures = (one.func for chain in item._fixtureinfo.name2fixturedefs.values() for one in chain)
            functions = rewriting.functions_near(function, item.cls, fixtures)
            given = self._arguments(item, function)
            rewritten = rewriting.rewrite(function.__code__, functions, exploration.as_written, given, stated)
            exploration.search(rewritten, self._budget(item, stated.budget), [str(item.path), item.nodeid])
        return exploration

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
        recorder.add_fact(SECTION, [{"test": item.nodeid, "function": _function_id(item), "left_alone": reason}])

    def _conclude(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        done, has_launched = self._finished.pop(item, None), recorder.launches > self._launches_before
        if done and has_launched and not explaining.is_expected_to_fail(item):
            item.stash[explaining.IS_JUDGED] = done.report_as_written()
        if done and done.has_searched:
            assert isinstance(item, pytest.Function)
            done.report(partial(replay.command_for, item))
        elif call.when == "setup" or (call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception)):
            self._leave(item, "it did not run")
        elif not has_launched:
            self._leave(item, "it launched no kernel")
        elif not done and function_of(item):
            self._leave(item, "it has explore=False")
        elif call.excinfo and not (done and done.launches_itself):
            self._leave(item, "it fails as written")
        elif done:
            self._budget(item).pass_over()
            done.leave_unobserved()
        else:
            recorder.note_unchecked(f"other inputs for {_function_id(item)}, which is no plain function")
            self._leave(item, "it is no plain function")

    def _arguments(self, item: pytest.Function, function: FunctionType) -> Arguments:
        definitions = [one for chain in item._fixtureinfo.name2fixturedefs.values() for one in chain]
        indirect = {one.argname for one in definitions if not one.func.__module__.startswith("_pytest")}
        return Arguments(
            _parameters_of(item),
            list(map(_parameters_of, self._siblings[_function_id(item)])),
            [*item.fixturenames, "self", "cls"],
            {name for definition in definitions for name in definition.argnames} | indirect,
            [name for name, annotation in function.__annotations__.items() if annotation in (float, "float")],
        )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Explorer(), "triton-san-explorer")
