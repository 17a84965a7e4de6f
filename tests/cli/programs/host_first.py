"""Launches on the host, as a program for a CPU does. Only then it uses the device, and leaves one tensor behind."""

import torch
import triton
import triton.language as tl


@triton.jit
def copy(x_ptr, out_ptr):
    tl.store(out_ptr, tl.load(x_ptr))


assert triton.runtime.driver.active.get_current_target().backend == "cuda"
x = torch.ones(1)
for _ in range(3):
    copy[(1,)](x, torch.zeros(1))
out = torch.zeros(1, device=0)
copy[(1,)](x, out)
