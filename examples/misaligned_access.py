"""Floats are read from just after a six-byte header.

triton-san asan python examples/misaligned_access.py
"""

import torch
import triton
import triton.language as tl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.jit
def unpack(packet_ptr, out_ptr, header, COUNT: tl.constexpr):
    floats_ptr = (packet_ptr + header).to(tl.pointer_type(tl.float32))
    lane = tl.arange(0, COUNT)
    tl.store(out_ptr + lane, tl.load(floats_ptr + lane))


packet = torch.zeros(70, dtype=torch.uint8, device=DEVICE)
unpack[(1,)](packet, torch.zeros(16, device=DEVICE), 6, COUNT=16)
