"""Each line that no launch reaches says so. With an argument, the other branches are taken."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def spare(x_ptr):
    tl.store(x_ptr, 0)  # missed


@triton.autotune(
    [triton.Config({"BLOCK": size}) for size in (8, 16, 32)],
    key=[],
    prune_configs_by={"early_config_prune": lambda configs, named, **_: configs[:2]},
)
@triton.jit
def peak(x_ptr, out_ptr, n, flag, NEGATE: tl.constexpr, BLOCK: tl.constexpr):
    """A docstring is no line."""
    if tl.program_id(0) > 0:
        return  # missed
    lanes = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + lanes, mask=lanes < n, other=0)
    if NEGATE:
        x = -x  # missed
    scale = 1
    if flag > 5:
        scale = 2  # missed
    for _ in range(flag):
        spare(out_ptr)  # missed
    tl.store(out_ptr, tl.reduce(x, 0, larger) * scale, mask=n > 0)


@triton.jit
def forgotten(x_ptr):
    spare(x_ptr)  # missed


other = bool(sys.argv[1:])
peak[(1 + other,)](torch.ones(16), torch.zeros(1), 3 if other else 16, 7 * other, NEGATE=other)
