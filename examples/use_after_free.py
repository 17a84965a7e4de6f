"""A table of addresses outlives one of its tensors.

triton-san asan python examples/use_after_free.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def clear(table_ptr, SIZE: tl.constexpr):
    weight_ptr = tl.load(table_ptr + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(weight_ptr + tl.arange(0, SIZE), 0.0)


weights = [torch.empty(64, device=DEVICE), torch.empty(64, device=DEVICE)]
table = torch.tensor([weights[0].data_ptr(), weights[1].data_ptr()], device=DEVICE)
del weights[1]
clear[(2,)](table, SIZE=64)
