"""An autotuned kernel adds into a buffer that nothing clears between its trial runs.

triton-san asan python examples/autotune_residue.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})], key=["size"])
@triton.jit
def add_up(x_ptr, total_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total_ptr, tl.sum(tl.load(x_ptr + at, mask=at < size, other=0.0)))


x, total = torch.ones(50, device=DEVICE), torch.zeros(1, device=DEVICE)
add_up[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, total, len(x))
