"""Runs a pytest item outside pytest's own loop. This changes the process for good, so it is for a fork."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import pytest

from triton_san.explore.engine.parameters import substitute
from triton_san.explore.engine.variant import Value
from triton_san.explore.runners.pytest.functions import keep_to_one_example

_HAS_RUN = pytest.StashKey[bool]()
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
    item: Any, changes: Mapping[str, Value], around_call: Callable[[], AbstractContextManager[object]]
) -> list[BaseException]:
    """Sets the test up and calls it, and returns what it raised. The sandbox makes a tear-down needless."""
    errors = _Errors(item)
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    parameters.update({name: substitute(name, value, changes) for name, value in parameters.items()})
    try:
        if item.stash.get(_HAS_RUN, False):  # a second call gets new fixtures, and shares only the modules
            item.session._setupstate.teardown_exact(None)
            item._initrequest()
        item.stash[_HAS_RUN] = True
        finish = keep_to_one_example(item, errors.raised)
        item.ihook.pytest_runtest_setup(item=item)
        with around_call():
            item.ihook.pytest_runtest_call(item=item)
            finish()
    except BaseException as error:
        errors.raised.append(error)
    return errors.raised + [info.value for info in getattr(item, "_excinfo", None) or ()]  # where unittest's are kept
