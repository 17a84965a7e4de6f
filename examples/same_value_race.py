"""Every block of a row stores that row's scale.

triton-san tsan python examples/same_value_race.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def save_scale(peak_ptr, scale_ptr):
    row = tl.program_id(0)
    tl.store(scale_ptr + row, 127.0 / tl.load(peak_ptr + row))


peaks = torch.full((4,), 2.0, device=DEVICE)
save_scale[(4, 3)](peaks, torch.zeros_like(peaks))
