"""Each program adds its row to one gradient, so the last bits differ from run to run.

triton-san tsan --enable order-dependent-atomic python examples/order_dependent_atomic.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def bias_gradient(dy_ptr, out_ptr, WIDTH: tl.constexpr):
    lane = tl.arange(0, WIDTH)
    tl.atomic_add(out_ptr + lane, tl.load(dy_ptr + tl.program_id(0) * WIDTH + lane))


bias_gradient[(8,)](torch.full((8, 16), 0.1, device=DEVICE), torch.zeros(16, device=DEVICE), WIDTH=16)
