"""A Gluon kernel reads the second of two copies, but has waited for the first alone.

triton-san tsan python examples/async_race.py
"""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy

copy = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared  # renamed in Triton 3.9


@gluon.jit
def add_halves(x_ptr, out_ptr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    offsets = gl.arange(0, 128, layout)
    halves = gl.allocate_shared_memory(gl.float32, [2, 128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    for half in gl.static_range(2):
        copy(halves.index(half), x_ptr + 128 * half + offsets)
        async_copy.commit_group()
    async_copy.wait_group(1)
    gl.store(out_ptr + offsets, halves.index(0).load(layout) + halves.index(1).load(layout))


add_halves[(1,)](torch.ones(256, device="cuda"), torch.empty(128, device="cuda"))
