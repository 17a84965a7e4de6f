"""Runs a pytest item outside pytest's own loop. This changes the process for good, so it is for a fork."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import pytest

_REPORTING_HOOKS = ("pytest_runtest_logreport", "pytest_runtest_makereport", "pytest_exception_interact")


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


def run_item(
    item: Any, parameters: Mapping[str, Any], around_call: Callable[[], AbstractContextManager[object]]
) -> list[BaseException]:
    """Sets the test up and calls it, and returns what it raised. The sandbox makes a tear-down needless."""
    errors = _Errors(item)
    if parameters:
        item.callspec.params.update(parameters)
    try:
        item.ihook.pytest_runtest_setup(item=item)
        with around_call():
            item.ihook.pytest_runtest_call(item=item)
    except BaseException as error:
        errors.raised.append(error)
    return errors.raised + [info.value for info in getattr(item, "_excinfo", None) or ()]  # where unittest's are kept
