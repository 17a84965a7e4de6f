"""Lanes past the sequence fall back to page 0, which nothing wrote. Their weights are zero, but zero times
a NaN left in that page is NaN."""

import sys

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FIXED = sys.argv[1:] == ["fixed"]


@triton.jit
def paged_mix(
    score_ptr, value_ptr, table_ptr, out_ptr, length, PAGE: tl.constexpr, N: tl.constexpr, FIXED: tl.constexpr
):
    query, token, dims = tl.arange(0, 16)[:, None], tl.arange(0, N), tl.arange(0, 16)[None, :]
    live = token < length
    page = tl.load(table_ptr + token // PAGE, mask=live, other=0)
    cells = value_ptr + (page * PAGE + token % PAGE)[:, None] * 16 + dims
    if FIXED:
        values = tl.load(cells, mask=live[:, None], other=0.0)
    else:
        values = tl.load(cells)  # finding: uninitialized-value value_ptr
    scores = tl.where(live[None, :], tl.load(score_ptr + query * N + token[None, :]), float("-inf"))
    weights = tl.exp(scores - tl.max(scores, axis=1)[:, None])
    mixed = tl.dot(weights, values, input_precision="ieee")
    tl.store(out_ptr + query * 16 + dims, mixed / tl.sum(weights, axis=1)[:, None])


torch.manual_seed(0)
scores, values = torch.randn(16, 32, device=DEVICE), torch.randn(20, 16, device=DEVICE)
table = torch.tensor([4, 2, 7, 1, 5], dtype=torch.int32, device=DEVICE)
pool = torch.empty(8, 4, 16, device=DEVICE)
pool[table.long()] = values.view(5, 4, 16)
out = torch.empty(16, 16, device=DEVICE)
paged_mix[(1,)](scores, pool, table, out, 20, PAGE=4, N=32, FIXED=FIXED)
if FIXED:
    torch.testing.assert_close(out, scores[:, :20].softmax(1) @ values)
