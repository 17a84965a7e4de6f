"""Every program adds to one total with a load and a store, where it needs an atomic.

triton-san tsan python examples/data_race.py
"""

import torch
import triton
import triton.language as tl


@triton.jit
def total(x_ptr, total_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x_ptr + offsets))
    tl.store(total_ptr, tl.load(total_ptr) + part)


device = "cuda" if torch.cuda.is_available() else "cpu"
x, result = torch.arange(1024.0, device=device), torch.zeros(1, device=device)
total[(4,)](x, result, BLOCK=256)
