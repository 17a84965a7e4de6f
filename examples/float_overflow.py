"""A sum of squares is taken in float32, and then stored as a float16, which ends at 65,504.

triton-san asan python examples/float_overflow.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def energy(x_ptr, out_ptr, WIDTH: tl.constexpr):
    x = tl.load(x_ptr + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)).to(tl.float32)
    total = tl.sum(x * x)
    tl.store(out_ptr + tl.program_id(0), total.to(tl.float16))


x = torch.full((2, 1024), 9.0, dtype=torch.float16, device=DEVICE)
energy[(2,)](x, x.new_zeros(2), WIDTH=1024)
