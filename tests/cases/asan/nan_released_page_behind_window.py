"""Tokens behind the sliding window get weight zero, but their values are still loaded. Their page has been
released and reused, and now holds NaN."""

import sys

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FIXED = sys.argv[1:] == ["fixed"]


@triton.jit
def window_mix(
    score_ptr, value_ptr, table_ptr, out_ptr, window, PAGE: tl.constexpr, N: tl.constexpr, FIXED: tl.constexpr
):
    query, token, dims = tl.arange(0, 16)[:, None], tl.arange(0, N), tl.arange(0, 16)[None, :]
    seen = token >= N - window
    page = tl.load(table_ptr + token // PAGE)
    values = tl.load(value_ptr + (page * PAGE + token % PAGE)[:, None] * 16 + dims)
    if FIXED:
        values = tl.where(seen[:, None], values, 0.0)
    scores = tl.where(seen[None, :], tl.load(score_ptr + query * N + token[None, :]), float("-inf"))
    weights = tl.exp(scores - tl.max(scores, axis=1)[:, None])
    mixed = tl.dot(weights, values, input_precision="ieee")  # finding: nan-origin
    tl.store(out_ptr + query * 16 + dims, mixed / tl.sum(weights, axis=1)[:, None])


torch.manual_seed(0)
scores, values = torch.randn(16, 32, device=DEVICE), torch.randn(32, 16, device=DEVICE)
table = torch.tensor([3, 1, 5, 2], dtype=torch.int32, device=DEVICE)
pool = torch.zeros(6, 8, 16, device=DEVICE)
pool[table.long()] = values.view(4, 8, 16)
pool[3, 2] = float("nan")  # left by the page's next owner
out = torch.empty(16, 16, device=DEVICE)
window_mix[(1,)](scores, pool, table, out, 20, PAGE=8, N=32, FIXED=FIXED)
if FIXED:
    torch.testing.assert_close(out, scores[:, 12:].softmax(1) @ values[12:])
