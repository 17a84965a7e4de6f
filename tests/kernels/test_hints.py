"""Hints on loaded values, and on indices that are sent back inside an edge."""

import pytest
import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.only("asan")


@triton.jit
def claim(x_ptr, WAY: tl.constexpr):
    i = tl.arange(0, 8)
    x = tl.load(x_ptr + i)
    if WAY == "loaded":
        tl.multiple_of(x, 4)
    elif WAY == "rows":
        tl.multiple_of(x[:, None] + tl.arange(0, 4)[None, :], [4, 4])
    elif WAY == "said to run":
        tl.max_contiguous(tl.multiple_of(x, 4), 4)
    else:
        tl.multiple_of(tl.load(x_ptr + i // 4) * 4 + i % 4, 4)


@pytest.mark.parametrize("way, count", [("loaded", 1), ("rows", 1), ("said to run", 0), ("paged", 0)])
def test_hint_on_loaded_values_covers_each(found, way, count):
    claim[(1,)](torch.arange(8), way)
    assert [one.kind for one in found] == ["false-hint"] * count


@triton.jit
def row_sums(x_ptr, out_ptr, n, first, WAY: tl.constexpr):
    i, columns = tl.program_id(0) * 16 + tl.arange(0, 16), tl.arange(0, 4)
    rows = tl.where(i < n, i, 0) if WAY == "where" else (first + i) % n if WAY == "ring" else i % n
    rows = tl.max_contiguous(tl.multiple_of(rows, 16), 16)
    total = tl.zeros([16, 4], tl.float32)
    for _ in range(first):
        total += tl.load(x_ptr + rows[:, None] * 4 + columns[None, :])
    if WAY == "mixed":
        total -= tl.max(total, 0)[None, :]
    if WAY == "anew":
        i = (tl.program_id(0) + first - 16) * 16 + tl.arange(0, 16)
    tl.store(out_ptr + i, tl.sum(total, 1), mask=(rows if WAY == "unmasked" else i) < n)


@pytest.mark.parametrize(
    "way, is_false", [("plain", 0), ("where", 0), ("anew", 0), ("ring", 1), ("mixed", 1), ("unmasked", 1)]
)
def test_lanes_past_the_edge_matter_only_if_they_are_stored(found, way, is_false):
    row_sums[(2,)](torch.ones(21, 4), torch.zeros(32), 21, 16, way)
    assert {one.kind for one in found} == ({"false-hint"} if is_false else set())


@pytest.mark.parametrize("way", ["plain", "where"])
def test_the_edge_may_be_one_which_triton_makes_a_constant(found, way):
    row_sums[(1,)](torch.ones(1, 4), out := torch.zeros(16), 1, 16, way)
    assert found == [] and out[:2].tolist() == [64, 0]
