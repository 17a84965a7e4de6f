"""One fault, in launches with fresh tensors, and then in one whose storage has gone."""

import torch
import triton
import triton.language as tl

import triton_san


@triton.jit
def fill(out_ptr):
    tl.store(out_ptr + tl.arange(0, 16), 1.0)


for size in range(10, 15):
    fill[(2,)](torch.zeros(size))
with triton_san.capture() as found:
    fill[(2,)](torch.zeros(15))
assert "1 element past" in found[0].message
gone = torch.zeros(12)
gone.untyped_storage().resize_(0)
fill[(2,)](gone)
