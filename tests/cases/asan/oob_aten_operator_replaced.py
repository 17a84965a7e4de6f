"""A library replaces one of torch's own operators on the GPU, and its kernel has no mask on the load."""

import sys

import torch
import triton
import triton.language as tl

FIXED = sys.argv[1:] == ["fixed"]


@triton.jit
def rectify(x_ptr, y_ptr, n, BLOCK: tl.constexpr, FIXED: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if FIXED:
        x = tl.load(x_ptr + i, mask=i < n, other=0.0)
    else:
        x = tl.load(x_ptr + i)  # finding: out-of-bounds x_ptr
    tl.store(y_ptr + i, tl.maximum(x, 0.0), mask=i < n)


def relu(x):
    calls.append(x.device.type)
    y = torch.empty_like(x)
    rectify[(triton.cdiv(x.numel(), 128),)](x, y, x.numel(), BLOCK=128, FIXED=FIXED)
    return y


calls = []
x = torch.linspace(-1, 1, 100)
with torch.library._scoped_library("aten", "IMPL") as library:
    library.impl("relu", relu, "CUDA")
    on_host, on_device = x.relu(), torch.nn.functional.relu(x.cuda())
if FIXED:
    assert calls == ["cuda"] and torch.equal(on_host, on_device.cpu())
