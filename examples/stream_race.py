"""A kernel runs on a side stream, and its result is used with no wait.

triton-san tsan python examples/stream_race.py
"""

import torch
import triton
import triton.language as tl


@triton.jit
def double(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, 2 * tl.load(x_ptr + offsets))


x, out = torch.ones(128, device="cuda"), torch.empty(128, device="cuda")
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    double[(1,)](x, out, BLOCK=128)
total = out.sum()
torch.cuda.synchronize()
