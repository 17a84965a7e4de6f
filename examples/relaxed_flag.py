"""A flag is raised with a relaxed atomic, so it does not carry the data with it.

triton-san tsan python examples/relaxed_flag.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def hand_over(data_ptr, ready_ptr, out_ptr):
    if tl.program_id(0) == 0:
        tl.store(data_ptr, 42)
        tl.atomic_xchg(ready_ptr, 1, sem="relaxed")
    else:
        while tl.atomic_add(ready_ptr, 0, sem="acquire") == 0:
            pass
        tl.store(out_ptr, tl.load(data_ptr))


data, ready, out = (torch.zeros(1, dtype=torch.int32, device=DEVICE) for _ in range(3))
hand_over[(2,)](data, ready, out)
