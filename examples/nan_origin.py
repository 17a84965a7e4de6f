"""A tanh is spelled as a ratio of exponentials, and for a large score both sides are infinite.

triton-san asan python examples/nan_origin.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def squash(score_ptr, out_ptr, COUNT: tl.constexpr):
    grown = tl.exp(2 * tl.load(score_ptr + tl.arange(0, COUNT)))
    squashed = (grown - 1) / (grown + 1)
    tl.store(out_ptr + tl.arange(0, COUNT), squashed)


squash[(1,)](torch.tensor([0.5, -3.0, 60.0, 2.0], device=DEVICE), torch.zeros(4, device=DEVICE), COUNT=4)
