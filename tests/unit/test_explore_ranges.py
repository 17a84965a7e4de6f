"""Which overflows with an invented input the test's expected result excuses."""

from math import inf, nan

import pytest
import torch

from triton_san.explore.oracles.ranges import RangeOracle
from triton_san.report.finding import Finding


@pytest.mark.parametrize(
    ("result", "expected", "is_excused"),
    [
        ([1.0, inf], [1.0, 2.0], False),
        ([1.0, nan], [1.0, inf], True),
        ([1.0, -inf], [1.0, -inf], False),
        ([-inf], [-inf], True),
    ],
    ids=["the kernel alone", "both", "a mask", "a product"],
)
def test_overflow_stands_unless_the_reference_has_one(result, expected, is_excused):
    oracle = RangeOracle(under_test=())
    oracle.hold(Finding("float-overflow", "kernel", "a number overflowed", []))
    oracle.see(torch.allclose, (torch.tensor(result), torch.tensor(expected)), None)
    assert len(oracle.standing()) == (0 if is_excused else 1)
