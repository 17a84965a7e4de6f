"""`--arch` for AMD's cards. It is fixed for a process, so the tests themselves are in programs/on_amd.py."""

import sys

import pytest


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_kernels_run_as_on_the_card(san, arch):
    outcome = san("asan", "--strict", "--arch", arch, sys.executable, "-m", "pytest", "-q", "on_amd.py")
    assert outcome.status == 0, outcome.out + outcome.err
    assert outcome.kinds == []


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--arch=gfx90a", "gfx942 or gfx950"),
        ("--arch=sm_942", "AMD's card is gfx942"),
        ("--fit=gfx942", "give it as --arch"),
    ],
)
def test_wrong_card_is_refused(san, option, complaint):
    outcome = san("asan", option, "true", report=False)
    assert outcome.status == 2 and complaint in outcome.err
