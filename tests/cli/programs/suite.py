"""Each test's name starts with what must become of it under `triton-san asan`."""

import subprocess
import sys
import unittest

import pytest
from pretend import launch

import triton_san


@pytest.fixture
def faulty_setup():
    launch("assertion")


def test_failed_by_an_error():
    launch("out-of-bounds")


def test_failed_by_the_same_error():
    launch("out-of-bounds")


def test_passed_after_a_failure():
    launch()


def test_passed_with_a_warning():
    launch("outside-view")


def test_failed_by_its_own_assert():
    launch("misaligned-access")
    raise AssertionError("its own")


def test_failed_by_a_child():
    subprocess.run([sys.executable, "pretend.py", "use-after-free"], check=True)


def test_error_in_a_fixture(faulty_setup):
    pass


class Case(unittest.TestCase):
    def test_failed_in_unittest(self):
        launch("assertion")


@pytest.mark.triton_san(expect="division-by-zero", ignore=["integer-overflow"])
def test_passed_as_expected():
    subprocess.run([sys.executable, "pretend.py", "division-by-zero", "integer-overflow"], check=True)


@pytest.mark.triton_san(expect="division-by-zero")
def test_failed_without_the_expected_finding():
    launch()


@pytest.mark.triton_san(expect="division-by-zero")
def test_passed_expecting_a_later_subtest(subtests):
    with subtests.test("clean"):
        launch()
    with subtests.test("faulty"):
        launch("division-by-zero")


@pytest.mark.triton_san(expect="division-by-zero")
def test_failed_with_the_expected_finding_in_no_subtest(subtests):
    with subtests.test("clean"):
        launch()


@pytest.mark.triton_san(expect="data-race")
def test_passed_expecting_the_other_tools_kind():
    launch()


@pytest.mark.triton_san(ignore="no-such-kind")
def test_error_in_the_marker():
    pass


def test_passed_when_captured():
    with triton_san.capture(suppress=True) as found:
        launch("division-by-zero")
    assert [finding.kind for finding in found] == ["division-by-zero"]
