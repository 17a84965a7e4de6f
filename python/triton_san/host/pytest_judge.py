"""The hooks that the pytest plugin adds under the triton-san command."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import pytest

from triton_san import settings
from triton_san.process import state
from triton_san.report import mailbox, text
from triton_san.report.causes import by_cause
from triton_san.report.finding import Finding
from triton_san.report.kinds import ERROR, KINDS, parse_kind
from triton_san.report.recorder import recorder

_FOR_EXPLORING = ("limits", "contiguous", "explore", "budget")  # explore/runners/pytest/plugin.py reads these
_FEW_TESTS = 3


def _read_markers(item: pytest.Item) -> tuple[set[str], set[str]]:
    """The kinds that the test expects, and those that it ignores."""
    kinds: dict[str, set[str]] = {"expect": set(), "ignore": set()}
    for marker in item.iter_markers("triton_san"):
        if marker.args or not marker.kwargs or marker.kwargs.keys() - {*kinds, *_FOR_EXPLORING}:
            names = ", ".join(f"{name}=" for name in (*kinds, *_FOR_EXPLORING))
            raise ValueError(f'it takes {names}, as in triton_san(expect="out-of-bounds")')
        for role in kinds:
            given = marker.kwargs.get(role, ())
            kinds[role].update(
                parse_kind(str(kind)) for kind in (given.split(",") if isinstance(given, str) else given)
            )
    return kinds["expect"], kinds["ignore"]


def _describe(findings: list[Finding], is_brief: bool) -> str:
    """The command's own report follows, so a line for each cause will do, unless they alone fail one of a few tests."""
    causes, style = by_cause(replace(one, reproducer="") for one in findings), text.Style()
    if is_brief:
        return "\n".join(text.one_line(cause.lead, style, cause.followers) for cause in causes)
    return "\n".join(text.render_cause(cause, style) for cause in causes)


def _fail(call: pytest.CallInfo[None], message: str) -> None:
    """As if the test had raised, so that xfail, -x and the like see an ordinary failure."""
    try:
        pytest.fail(message, pytrace=False)
    except pytest.fail.Exception:
        call.excinfo = pytest.ExceptionInfo.from_current()


class FindingsJudge:
    def __init__(self) -> None:
        self._chosen = settings.current()
        self._mailbox = mailbox.Mailbox(os.path.join(self._chosen.run_directory, f"{time.time_ns()}-{os.getpid()}"))
        self._outer = recorder.mailbox  # a test may itself run pytest
        self._awaited: set[str] = set()
        self._excused: set[str] = set()
        self._is_calling = False  # a report that is made meanwhile is a subtest's
        self._serials = itertools.count()
        self._use(self._mailbox)

    @staticmethod
    def _use(chosen: mailbox.Mailbox | None) -> None:
        recorder.mailbox = chosen
        os.environ.pop(mailbox.VARIABLE, None)
        if chosen:
            os.environ[mailbox.VARIABLE] = chosen.stem

    def close(self) -> None:
        self._use(self._outer)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._awaited, self._excused = set(), set()
        state.test_began.emit()
        try:
            expected, ignored = _read_markers(item)
        except (TypeError, ValueError) as error:
            raise pytest.fail.Exception(f"the triton_san marker is wrong: {error}", pytrace=False) from None
        self._awaited = {kind for kind in expected if set(self._chosen.tools) & set(KINDS[kind].sought_by)}
        self._excused = expected | ignored
        self._mailbox.announce(mailbox.RunningTest(item.nodeid, next(self._serials), sorted(self._excused)))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        self._is_calling = True
        yield
        self._is_calling = False

    def _fails_a_test(self, finding: Finding) -> bool:
        return finding.severity == ERROR or self._chosen.strict

    # The old style of wrapper, because pytest loads this plugin whatever its own version is.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        if call.when == "teardown":
            self._mailbox.announce(None)
        delivered = self._mailbox.collect()
        self._awaited -= {finding.kind for finding in delivered}
        findings = [finding for finding in delivered if finding.kind not in self._excused]
        is_one_of_many = self._chosen.explore or item.session.testscollected > _FEW_TESTS
        shown = _describe(findings, is_brief=is_one_of_many or bool(call.excinfo))

        if call.excinfo is None and any(map(self._fails_a_test, findings)):
            _fail(call, shown)
        elif call.excinfo is None and call.when == "call" and self._awaited and not self._is_calling:
            _fail(
                call,
                f"triton-san {self._chosen.subcommand} did not find the expected {', '.join(sorted(self._awaited))}",
            )
        report = (yield).get_result()
        if shown and shown.strip() not in report.longreprtext:
            report.sections.append((f"triton-san {call.when}", shown))
