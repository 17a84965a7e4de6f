"""An assertion fails, although the kernel was not built with debug=True.

triton-san asan python examples/assertion.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def take(x_ptr, index_ptr, out_ptr, size, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    index = tl.load(index_ptr + lane)
    tl.device_assert(index < size, "index out of range")
    tl.store(out_ptr + lane, tl.load(x_ptr + index))


x, index = torch.ones(4, device=DEVICE), torch.tensor([3, 1, 4, 2], device=DEVICE)
take[(1,)](x, index, torch.zeros_like(x), 4, BLOCK=4)
