"""A row's offset passes 2**31, and is computed in 32 bits.

triton-san asan python examples/integer_overflow.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def clear_heads(x_ptr, stride, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    tl.store(x_ptr + row * stride + tl.arange(0, WIDTH), 0)


x = torch.empty(3, 2**30, dtype=torch.int8, device=DEVICE)
clear_heads[(3,)](x, x.stride(0), WIDTH=32)
