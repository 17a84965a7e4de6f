"""A bad index carries a load out of one tensor and into another, where no redzone can see it.

triton-san asan python examples/stray_into_other_tensor.py
"""

import torch
import triton
import triton.language as tl


@triton.jit
def fetch(table_ptr, rows, WIDTH: tl.constexpr):
    return tl.load(table_ptr + rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :])


@triton.jit
def embed(table_ptr, ids_ptr, out_ptr, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    row = tl.arange(0, ROWS)
    vectors = fetch(table_ptr, tl.load(ids_ptr + row), WIDTH)
    tl.store(out_ptr + row[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], vectors)


# Both tensors are cut from one buffer, only so that the index is the same on every run.
memory = bytearray(4 * 16 * 24)
table = torch.frombuffer(memory, dtype=torch.float32, count=10 * 16).view(10, 16)
out = torch.frombuffer(memory, dtype=torch.float32, offset=4 * 16 * 20).view(4, 16)
embed[(1,)](table, torch.tensor([3, 22, 0, 9]), out, ROWS=4, WIDTH=16)
