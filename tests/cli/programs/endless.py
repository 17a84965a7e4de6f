"""Has a fault, and then runs until it is interrupted."""

import torch
import triton
import triton.language as tl


@triton.jit
def endless(out_ptr, count):
    tl.store(out_ptr + 4, 1)
    value = 1
    for _ in range(count):
        value = value * 3 + 1
    tl.store(out_ptr, value)


endless[(1,)](torch.zeros(4, dtype=torch.int32), 1 << 60)
