"""What a stretch of launches reached, as seen from inside the process."""

import torch
import triton
import triton.language as tl

from triton_san.launch import coverage


@triton.jit
def clamp_if(x_ptr, n):
    x = tl.load(x_ptr, mask=n > 2, other=1)
    if x < 0:
        tl.store(x_ptr, 0)


def reach(x, n):
    with coverage.watching() as reached:
        clamp_if[(1,)](torch.tensor([x]), n)
    return len(reached.lines), len(reached.masks), len(reached.false_masks)


def test_each_watch_starts_afresh():
    assert [reach(-1, 3), reach(1, 3), reach(1, 3), reach(-1, 2)] == [(3, 1, 0), (2, 1, 0), (2, 1, 0), (2, 1, 1)]
