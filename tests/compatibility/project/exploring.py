"""A suite with the names that 2b1540a added: the marker's limits and `dry_run`."""

import pytest
import torch
import triton
import triton.language as tl

from triton_san.host.dry import dry_run


@triton.jit
def clear(out_ptr):
    tl.store(out_ptr + tl.program_id(0) * 64 + tl.arange(0, 64), 0.0)


def zeros(width):
    clear[(triton.cdiv(width, 64),)](torch.empty(width, device="cuda"))


@pytest.mark.triton_san(
    limits={"width": {"min": 64, "max": 65, "multiple": 1}, "heads": "fixed"}, contiguous=True, budget=60
)
@pytest.mark.parametrize(("heads", "width"), [(4, 64)])
def test_zeros(heads, width):
    zeros(width)


@pytest.mark.triton_san(explore=False)
def test_dry_block():
    with dry_run(memory_limit=24 << 30, floats_from=1 << 20, integers_from=1 << 20) as usage:
        kept = torch.ones(1 << 28, device="cuda")
        assert usage.live == usage.peak == kept.nbytes
