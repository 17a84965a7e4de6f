"""Halving towards zero never ends for a negative number, as a shift rounds down.

triton-san asan --timeout 0.2 python examples/timeout.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def bit_length(x_ptr):
    x, bits = tl.load(x_ptr), 0
    while x != 0:
        x >>= 1
        bits += 1
    tl.store(x_ptr, bits)


bit_length[(1,)](torch.tensor([-5], dtype=torch.int32, device=DEVICE))
