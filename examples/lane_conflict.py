"""One store scatters two weights into the same bin.

triton-san tsan python examples/lane_conflict.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def scatter(weight_ptr, bin_ptr, out_ptr, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    tl.store(out_ptr + tl.load(bin_ptr + lane), tl.load(weight_ptr + lane))


weights, bins = torch.arange(4.0, device=DEVICE), torch.tensor([2, 0, 1, 0], device=DEVICE)
scatter[(1,)](weights, bins, torch.zeros(3, device=DEVICE), BLOCK=4)
