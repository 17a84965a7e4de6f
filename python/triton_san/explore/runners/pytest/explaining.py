"""Judges the comparison at which a test fails, by running the test again in a sandboxed fork, as a wide run.

A test that passes pays only for a copy of the state of its random numbers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from contextlib import closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from triton_san import settings
from triton_san.host.wide import explaining, failures
from triton_san.host.wide.randomness import RandomState
from triton_san.report.recorder import recorder

if TYPE_CHECKING:
    from triton_san.explore.runners.forks import Save

IS_JUDGED = pytest.StashKey[bool]()  # exploring has run it wide already, and seen it fail

_RERUNS_FOR_A_FUNCTION = 3
_IDLE_SECONDS = 10


def _rerun(item: Any, random_state: RandomState, save: Save) -> None:
    """The test gets new fixtures of its own, since it may have changed them. Those of wider scopes stay."""
    from triton_san.explore.engine.outcome import CallSites, Outcome, Verdict
    from triton_san.explore.runners.pytest.items import run_item
    from triton_san.host.wide.session import WideRun
    from triton_san.report.finding import Finding

    outcome = Outcome(Verdict.RAN, "the test passed", call_sites=CallSites({}, set(), set()))

    def collect(finding: Finding) -> bool:
        outcome.findings.append(finding)
        return True

    recorder.observers.append(collect)
    item.session._setupstate.teardown_exact(item.parent)
    item._initrequest()
    random_state.restore()
    run = WideRun()
    for error in run_item(item, {}, nullcontext):
        outcome.reason = f"the test raised {type(error).__name__}, and not at a comparison"
        run.fail(error)
    outcome.judged = run.judge.judged
    save(outcome)


class FailureExplainer:
    def __init__(self) -> None:
        self._reruns: Counter[object] = Counter()
        self._random_state = RandomState()
        self._before = 0, 0  # the counts of launches and errors
        self._is_calling = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._random_state, self._before = RandomState(), (recorder.launches, recorder.errors)

    def _explain(self, item: pytest.Item, error: BaseException, seconds: float) -> None:
        from triton_san.explore.engine.variant import Variant
        from triton_san.explore.runners.forks import Allowance, Fork
        from triton_san.explore.runners.pool import ForkPool
        from triton_san.process.progress import Progress

        self._reruns[function := (item.parent, getattr(item, "originalname", item.name))] += 1
        if self._reruns[function] > _RERUNS_FOR_A_FUNCTION:
            reason = f"only the first {_RERUNS_FOR_A_FUNCTION} failures of a test function are run again"
            return explaining.leave_unjudged(error, reason)
        limit = explaining.time_allowed(seconds)
        work, allowance = partial(_rerun, item, self._random_state), Allowance(float("inf"), idle=_IDLE_SECONDS)
        with closing(ForkPool(lambda _: Fork(work, "first", allowance), 1)) as pool, Progress(item.name) as progress:
            outcome = pool.run(Variant(), (), limit, partial(progress.show, "running it again in float64"))
        ending = f"the test took over {limit:.0f} s" if outcome.seconds >= limit else outcome.reason.splitlines()[-1]
        explaining.pass_on(error, outcome.findings, outcome.judged.entries if outcome.judged else [], ending)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        self._is_calling = True  # a report that is made meanwhile is a subtest's, and the test can't start again yet
        yield
        self._is_calling = False

    def _see_failure(self, item: pytest.Item, error: BaseException, seconds: float) -> None:
        if settings.current().wide:
            from triton_san.host.wide import whole

            return whole.fail(error)
        launches, errors = self._before
        is_unexplained = recorder.launches > launches and recorder.errors == errors
        if not (is_unexplained and explaining.is_wanted() and failures.may_be_a_failed_comparison(error)):
            return
        if self._is_calling or not isinstance(item, pytest.Function):
            explaining.leave_unjudged(error, "it is in a subtest or a doctest, which can't be run again by itself")
        elif not item.stash.get(IS_JUDGED, False):
            self._explain(item, error, seconds)

    # This is outside the judge's wrapper, which then shows what was found with the test's failure.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        failed = call.excinfo or next(iter(getattr(item, "_excinfo", None) or ()), None)  # where unittest's are kept
        if failed and call.when == "call" and not is_expected_to_fail(item):
            self._see_failure(item, failed.value, call.duration)
        yield


def is_expected_to_fail(item: pytest.Item) -> bool:
    from _pytest.skipping import xfailed_key

    return bool(item.stash.get(xfailed_key, None))


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(FailureExplainer(), "triton-san-explainer")
