"""The kernel takes a column slice for a contiguous matrix.

triton-san asan python examples/outside_view.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def total(x_ptr, out_ptr, rows, BLOCK: tl.constexpr, WIDTH: tl.constexpr):
    row, column = tl.arange(0, BLOCK)[:, None], tl.arange(0, WIDTH)[None, :]
    x = tl.load(x_ptr + row * WIDTH + column, mask=row < rows, other=0.0)
    tl.store(out_ptr, tl.sum(x))


left_part = torch.ones(6, 20, device=DEVICE)[:, :16]
total[(1,)](left_part, torch.zeros(1, device=DEVICE), 6, BLOCK=8, WIDTH=16)
