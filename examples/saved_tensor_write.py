"""A kernel scales a softmax's result in place, and the softmax needs that result for its gradient.

triton-san asan python examples/saved_tensor_write.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def halve(x_ptr, COUNT: tl.constexpr):
    at = x_ptr + tl.arange(0, COUNT)
    tl.store(at, tl.load(at) / 2)


weights = torch.ones(8, device=DEVICE, requires_grad=True).softmax(0)
halve[(1,)](weights, COUNT=8)
weights[0].backward()
