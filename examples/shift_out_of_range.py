"""A set of 64 members is kept as bits, but the 1 that is shifted has only 32.

triton-san asan python examples/shift_out_of_range.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def to_bits(member_ptr, bits_ptr, COUNT: tl.constexpr):
    members = tl.load(member_ptr + tl.arange(0, COUNT))
    tl.store(bits_ptr + tl.arange(0, COUNT), (1 << members).to(tl.int64))


members = torch.tensor([3, 17, 40, 9], dtype=torch.int32, device=DEVICE)
to_bits[(1,)](members, torch.zeros(4, dtype=torch.int64, device=DEVICE), COUNT=4)
