"""The last block is partial, and the store has no mask.

triton-san asan python examples/buffer_overflow.py
"""

import torch
import triton
import triton.language as tl


@triton.jit
def fill(out_ptr, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    offsets = pid * BLOCK + tl.arange(0, BLOCK)
    ones = tl.full((BLOCK,), 1.0, tl.float32)
    tl.store(out_ptr + offsets, ones)


out = torch.zeros(2049, device="cuda" if torch.cuda.is_available() else "cpu")
fill[(triton.cdiv(out.numel(), 2048),)](out, BLOCK=2048)
