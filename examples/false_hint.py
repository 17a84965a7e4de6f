"""The kernel promises that segments start at multiples of 16, and one starts at 21.

triton-san asan python examples/false_hint.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def heads(x_ptr, start_ptr, out_ptr, HEAD: tl.constexpr):
    segment, lane = tl.program_id(0), tl.arange(0, HEAD)
    start = tl.multiple_of(tl.load(start_ptr + segment), 16)
    tl.store(out_ptr + segment * HEAD + lane, tl.load(x_ptr + start + lane))


starts = torch.tensor([0, 21, 48], device=DEVICE)
heads[(3,)](torch.ones(64, device=DEVICE), starts, torch.zeros(3, 16, device=DEVICE), HEAD=16)
