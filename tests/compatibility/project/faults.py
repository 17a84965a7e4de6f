"""Faults whose baseline entries have another form today: under a `repr`, wrapped, or once for each argument."""

import torch
import triton
import triton.language as tl


@triton.jit(repr=lambda specialization: f"fill_{specialization.constants['BLOCK']}")
def fill(out_ptr, BLOCK: tl.constexpr):
    tl.store(
        out_ptr + tl.arange(0, BLOCK),  # the call takes several lines
        1.0,
    )


@triton.jit
def copy(x_ptr, out_ptr, stride):
    at = tl.program_id(0) * stride * 4
    tl.store(out_ptr + at, tl.load(x_ptr + at))


for block in (16, 32):
    fill[(1,)](torch.zeros(10, device="cuda"), block)
copy[(2,)](torch.ones(4, device="cuda"), torch.ones(4, device="cuda"), 2**30)
torch.ones(1, device="cuda")
fill[(1,)](
    torch.zeros(8),
    8,
)
