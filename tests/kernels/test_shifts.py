"""`shift-out-of-range`."""

import pytest
import torch
from oracle import make_kernel

pytestmark = pytest.mark.only("asan")


def launch(expression, amounts, dtype=torch.int32):
    body = f"i = tl.arange(0, 4)\nn = tl.load(n_ptr + i)\nx = tl.load(x_ptr + i)\ntl.store(x_ptr + i, {expression})"
    tensors = torch.ones(4, dtype=dtype), torch.tensor(amounts, dtype=dtype)
    return make_kernel(["x_ptr", "n_ptr"], body)[(1,)](*tensors)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
@pytest.mark.parametrize("expression", ["x << n", "x >> n"])
def test_amounts_run_from_zero_to_the_width_less_one(found, expression, dtype):
    width = 8 * dtype.itemsize
    launch(expression, [0, 1, width - 1, width - 1], dtype)
    assert found == []
    launch(expression, [0, width, 1, -1 if dtype.is_signed else 255], dtype)
    assert [(one.kind, one.sites[1].lanes) for one in found] == [("shift-out-of-range", [[1, 1], [3, 3]])]


@pytest.mark.parametrize(
    "expression, is_reported",
    [
        ("tl.where(n < 32, x << n, 0)", False),
        ("x << (n & 31)", False),
        ("x << (n & 63)", True),
        ("x << (i * 11)", True),
        ("x << (2 - i)", True),
        ("tl.load(n_ptr + (x >> n))", True),
    ],
)
def test_only_a_lane_that_is_used_counts(found, expression, is_reported):
    launch(expression, [0, 1, 40, 2])
    assert [one.kind for one in found] == ["shift-out-of-range"] * is_reported


@pytest.mark.parametrize("expression", ["x >> 3", "x >> (i % 8 * 4)", "x << (n & 31)", "x >> (24 - 8 * i)"])
def test_amount_that_is_surely_in_range_costs_nothing(expression):
    assert launch(expression, [0] * 4).metadata.description["sources"] == []
