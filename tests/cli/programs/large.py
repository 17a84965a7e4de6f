"""Right in any test, and wrong on 32 GiB."""

import torch
import triton
import triton.language as tl


@triton.jit
def halve_rows(x_ptr, stride, D: tl.constexpr):
    pointers = x_ptr + tl.program_id(0) * stride + tl.arange(0, D)
    tl.store(pointers, tl.load(pointers) / 2)


x = torch.randn(128 * 32768, 4096, dtype=torch.bfloat16, device="cuda")
halve_rows[(len(x),)](x, x.stride(0), D=4096)
