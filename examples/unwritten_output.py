"""The grid rounds down, so the last rows of the output are never written, and torch sums them.

triton-san asan python examples/unwritten_output.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def double(x_ptr, out_ptr, rows, BLOCK: tl.constexpr, WIDTH: tl.constexpr):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    at = row * WIDTH + tl.arange(0, WIDTH)[None, :]
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, mask=row < rows), mask=row < rows)


x = torch.ones(10, 16, device=DEVICE)
out = torch.empty_like(x)
double[(len(x) // 4,)](x, out, len(x), BLOCK=4, WIDTH=16)
total = out.sum(0)
