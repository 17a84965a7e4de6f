"""One group is empty, and its mean is stored all the same.

triton-san asan python examples/division_by_zero.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def means(total_ptr, count_ptr, out_ptr, GROUPS: tl.constexpr):
    group = tl.arange(0, GROUPS)
    mean = tl.load(total_ptr + group) // tl.load(count_ptr + group)
    tl.store(out_ptr + group, mean)


totals, counts = torch.tensor([[40, 9, 0, 77], [4, 2, 0, 7]], device=DEVICE)
means[(1,)](totals.clone(), counts.clone(), torch.zeros_like(totals), GROUPS=4)
