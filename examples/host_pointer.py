"""The indices were made without a device.

triton-san asan python examples/host_pointer.py
"""

import torch
import triton
import triton.language as tl


@triton.jit
def pick(x_ptr, index_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.load(x_ptr + tl.load(index_ptr + offsets)))


x, out = torch.ones(128, device="cuda"), torch.empty(4, device="cuda")
index = torch.tensor([3, 1, 4, 1])
pick[(1,)](x, index, out, BLOCK=4)
