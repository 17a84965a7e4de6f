"""The first program to take the lock never gives it back.

triton-san tsan python examples/deadlock.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def count(lock_ptr, total_ptr):
    while tl.atomic_cas(lock_ptr, 0, 1) != 0:
        pass
    tl.store(total_ptr, tl.load(total_ptr) + 1)


lock, total = (torch.zeros(1, dtype=torch.int32, device=DEVICE) for _ in range(2))
count[(8,)](lock, total)
