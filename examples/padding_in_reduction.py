"""Lanes past the row load as zero, and zero is larger than every score.

triton-san asan --enable padding-in-reduction python examples/padding_in_reduction.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def best(score_ptr, out_ptr, count, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    peak = tl.max(tl.load(score_ptr + lane, mask=lane < count, other=0.0))
    tl.store(out_ptr, peak)


best[(1,)](torch.tensor([-3.0, -1.0, -2.0], device=DEVICE), torch.zeros(1, device=DEVICE), 3, BLOCK=4)
