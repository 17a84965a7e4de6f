"""A program reads back, transposed, a tile that its other lanes have just stored.

triton-san tsan python examples/missing_barrier.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def transpose(x_ptr, scratch_ptr, out_ptr, N: tl.constexpr):
    row, column = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    tl.store(scratch_ptr + row * N + column, tl.load(x_ptr + row * N + column))
    flipped = tl.load(scratch_ptr + column * N + row)
    tl.store(out_ptr + row * N + column, flipped)


x = torch.arange(256.0, device=DEVICE).view(16, 16)
transpose[(1,)](x, torch.zeros_like(x), torch.zeros_like(x), N=16)
