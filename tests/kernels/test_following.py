"""Following a NaN or an infinity back to the loads that it was computed from."""

import pytest
import torch
import triton
import triton.language as tl
from test_wide import Judged

from triton_san.launch.tape import following

pytestmark = pytest.mark.only("asan")


def trail_of(finding):
    return [(step.frame.source.split()[0].partition("(")[0], step.text) for step in finding.trail]


@triton.jit
def attention(q_ptr, k_ptr, out_ptr, n, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, 16)
    q = tl.load(q_ptr + rows[:, None] * 16 + dims)
    peak = tl.full((BLOCK,), float("-inf"), tl.float32)
    acc = tl.zeros((BLOCK, 16), tl.float32)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        k = tl.load(k_ptr + columns[:, None] * 16 + dims)
        window = rows[:, None] - columns[None, :] < 20
        scores = tl.where(window, tl.dot(q, tl.trans(k)), float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p = tl.exp(scores - new_peak[:, None])
        acc = acc * 0.5 + tl.dot(p, k)
        peak = new_peak
    tl.store(out_ptr + rows[:, None] * 16 + dims, acc)


def test_a_row_that_its_mask_leaves_empty_leads_to_the_mask(found):
    q, k, out = torch.ones(3, 48, 16, device="cuda")
    attention[(3,)](q, k, out, 48, BLOCK=16)
    assert trail_of(found[0]) == [
        ("tl.store", "out_ptr[35, 0] = NaN, from acc[3, 0] = NaN"),
        ("acc", "acc[3, 0] = NaN, over 16 products, from p[3, 0] = NaN (pass 1)"),
        ("p", "p[3, 0] = NaN, from scores[3, 0] = -inf, new_peak[3] = -inf (pass 1)"),
        ("new_peak", "new_peak[3] = -inf, over 16 values, all -inf, from peak = -inf, scores[3, 0] = -inf (pass 1)"),
        ("scores", "scores[3, 0] = -inf, from window[3, 0] = False (pass 1)"),
        ("window", "window[3, 0] = False, from rows[3] = 35, columns[0] = 0 (pass 1)"),
    ]


@triton.jit
def grow(x, limit):
    if limit < 0:
        return x
    grown = x * x
    return grown


@triton.jit
def power_in_place(x_ptr, times):
    lanes = tl.arange(0, 4)
    x = tl.load(x_ptr + lanes, mask=lanes < 3, other=1.0)
    done = 0
    while done < times:
        x = grow(x, times)
        done += 1
    sums = tl.cumsum(x, 0)
    tl.store(x_ptr + lanes, sums, mask=lanes < 3)


def test_a_kernel_that_works_in_place_is_followed_through_a_loop_and_a_helper(found):
    x = torch.tensor([1.0, 1e20, 2.0], device="cuda")
    power_in_place[(1,)](x, 1)
    assert x.tolist() == [1, float("inf"), float("inf")]
    assert trail_of(found[0]) == [
        ("tl.store", "x_ptr[1] = inf, from sums[1] = inf"),
        ("sums", "sums[1] = inf, over 2 values, from grown[1] = inf"),
        ("grown", "grown[1] = inf, from x[1] = 1e+20 (pass 1)"),
        ("x", "x[1] = 1e+20, loads x_ptr[1]"),
    ]


def test_a_program_that_is_too_long_to_follow_keeps_its_finding(found, monkeypatch):
    monkeypatch.setattr(following, "_MOST_BYTES", 10)
    power_in_place[(1,)](torch.full((3,), 1e20, device="cuda"), 1)
    assert not found[0].trail and "the element was not followed back, as its program computes" in found[0].notes[-1]


@triton.jit
def average(x_ptr, out_ptr, width):
    lanes = tl.arange(0, 8)
    x = tl.load(x_ptr + tl.program_id(0) * width + lanes, mask=lanes < width - 1, other=0.0)
    mean = tl.sum(x) / width
    tl.store(out_ptr + tl.program_id(0) * width + lanes, x - mean, mask=lanes < width)


@pytest.mark.parametrize("moved", [lambda rows: rows, lambda rows: rows.t().contiguous()[:, 1:]])
def test_a_wrong_result_is_followed_in_wide_arithmetic(moved):
    def body():
        x = torch.tensor([[1, 2, 3, 0], [4, 5, 6, 8]], dtype=torch.float16, device="cuda")
        average[(2,)](x, out := torch.empty_like(x), 4)
        torch.testing.assert_close(moved(out), moved(x - x.mean(1, keepdim=True)))

    (finding,) = Judged(body).findings
    assert trail_of(finding) == [
        ("tl.store", "out_ptr[1, 0] = 0.25, from x[0] = 4, mean = 3.75"),
        ("mean", "mean = 3.75, over 8 values, 5 of them from masked-off lanes, from x[2] = 6, width = 4"),
        ("x", "x[0] = 4, loads x_ptr[1, 0]"),
    ]
