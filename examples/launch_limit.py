"""One program for each sequence and head, on the grid's second axis.

triton-san asan python examples/launch_limit.py
"""

import contextlib

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def clear(state_ptr, DIM: tl.constexpr):
    tl.store(state_ptr + tl.program_id(1) * DIM + tl.arange(0, DIM), 0.0)


sequences, heads = 2100, 32
with contextlib.suppress(RuntimeError):
    clear[(1, sequences * heads)](torch.ones(sequences, heads, 4, device=DEVICE), DIM=4)
