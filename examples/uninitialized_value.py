"""The kernel adds to a total that came from torch.empty.

triton-san asan python examples/uninitialized_value.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def accumulate(x_ptr, total_ptr, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    so_far = tl.load(total_ptr + lane)
    tl.store(total_ptr + lane, so_far + tl.load(x_ptr + lane))


total = torch.empty(32, device=DEVICE)
accumulate[(1,)](torch.ones(32, device=DEVICE), total, BLOCK=32)
