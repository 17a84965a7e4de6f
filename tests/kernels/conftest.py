"""These tests launch kernels in pytest's own process: `triton-san asan pytest tests/kernels`, or `tsan`."""

import pytest

import triton_san
from triton_san.process import state


def pytest_configure(config):
    config.addinivalue_line("markers", "only(tool): the test is for this tool alone")


def pytest_collection_modifyitems(config, items):
    tool = triton_san.active_tool()
    if not tool:
        raise pytest.UsageError("run tests/kernels under `triton-san asan` or `triton-san tsan`")
    items[:] = [item for item in items if all(mark.args == (tool,) for mark in item.iter_markers("only"))]


@pytest.fixture(autouse=True)
def fresh_state():
    """No test depends on what another has left behind."""
    state.reset()


@pytest.fixture
def found():
    """The findings of the test's launches, which are then the test's to judge."""
    with triton_san.capture(suppress=True) as findings:
        yield findings
