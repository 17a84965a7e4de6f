"""A wrap is followed to the address through shifts, reductions, scans, gathers and loops."""

import pytest
import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.only("asan")


@triton.jit
def times(a, b):
    return a * b


@triton.jit
def look_up(x_ptr, table_ptr, out_ptr, WAY: tl.constexpr):
    i = tl.arange(0, 4)
    x = tl.load(x_ptr + i)
    square = x[:, None] + tl.zeros([4, 4], tl.int32)
    if WAY == "x << 12":
        y = x << 12
    elif WAY == "1 << x % 32":
        y = 1 << x % 32
    elif WAY == "tl.sum(x * 1500)":
        y = tl.sum(x * 1500)
    elif WAY == "tl.sum(square * 1500, 1)":
        y = tl.sum(square * 1500, 1)
    elif WAY == "tl.cumsum(x * 1500, reverse=True)":
        y = tl.cumsum(x * 1500, reverse=True)
    elif WAY == "tl.reduce(x // 2048, 0, times)":
        y = tl.reduce(x // 2048, 0, times)
    elif WAY == "x * 4096":
        y = tl.max(x * 4096)
    elif WAY == "x * 4097":
        y = tl.abs(x * 4097)
    elif WAY == "x * 4098":
        y = tl.gather(x * 4098, 3 - i, 0)
    else:
        y = tl.cumsum((x * 4099).to(tl.int64))
    tl.store(out_ptr + i, tl.load(table_ptr + y // 2**28 + i * 0))


WAYS = [
    *("x << 12", "1 << x % 32", "tl.sum(x * 1500)", "tl.sum(square * 1500, 1)", "tl.cumsum(x * 1500, reverse=True)"),
    *("tl.reduce(x // 2048, 0, times)", "x * 4096", "x * 4097", "x * 4098", "x * 4099"),
]


@pytest.mark.parametrize("way", WAYS)
def test_wrap_is_blamed_where_it_happens(found, way):
    table, out = torch.zeros(64), torch.zeros(4)
    look_up[(1,)](torch.tensor([1, 2, 3, 4], dtype=torch.int32), table, out, way)
    assert found == []
    look_up[(1,)](torch.tensor([500_000, 500_000, 500_000, 2**19 + 31], dtype=torch.int32), table, out, way)
    assert [(one.kind, one.message.split("`")[1]) for one in found] == [("integer-overflow", way)]


@triton.jit
def stride_through(out_ptr, rows, width, end):
    for offset in range(0, end, rows * width):
        tl.store(out_ptr + offset // 2**28, 1)


@pytest.mark.parametrize("rows, kinds", [(2**13, []), (2**16 + 2**13, ["integer-overflow"])])
def test_wrap_in_the_step_of_a_loop(found, rows, kinds):
    stride_through[(1,)](torch.zeros(4), rows, 2**16, 2**30)
    assert [one.kind for one in found] == kinds and all("`rows * width`" in one.message for one in found)


@triton.jit
def hashed(x_ptr, table_ptr):
    x = tl.load(x_ptr + tl.arange(0, 4))
    mixed = (x << 13) ^ x
    tl.atomic_add(table_ptr + tl.abs(mixed * 31) % 8, 1)
    tl.atomic_add(table_ptr + ((x << 29) >> 29) + 4, 1)
    tl.atomic_add(table_ptr + (x.to(tl.uint32) << 29) // 2**29, 1)
    tl.atomic_add(table_ptr + (tl.sum(x) & 7) + tl.sum(x.to(tl.uint32)) // 2**30, 1)
    tl.atomic_add(table_ptr + tl.sum(tl.where(tl.arange(0, 4) < 2, x, -x)), 1)  # a partial sum wraps, and wraps back


def test_wraps_that_are_meant_are_silent(found):
    table = torch.zeros(12)
    hashed[(1,)](torch.full((4,), 2**31 - 3, dtype=torch.int32), table)
    assert found == [] and table.sum() == 14
