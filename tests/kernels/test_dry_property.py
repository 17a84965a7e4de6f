"""On random kernels, a dry run finds the faults of addresses that a real run on zeros does, in the same programs."""

import os
import random

import pytest
import torch
from random_kernels import random_kernel

import triton_san
from triton_san.hooks.hollow import holds_nothing
from triton_san.host.dry import dry_run

pytestmark = pytest.mark.only("asan")

KERNELS = int(os.environ.get("DRY_PROPERTY_KERNELS", "12"))
LAUNCHES = 10
KINDS = ("out-of-bounds", "outside-view", "misaligned-access", "integer-overflow")


def faults(kernel, grid, layouts, table, numbers, is_hollow):
    x, y = (torch.zeros(size, device="cuda").as_strided(*view) for size, *view in layouts)
    entries = torch.tensor(table, dtype=torch.int32, device="cuda").clone()
    assert holds_nothing(x.untyped_storage()) == is_hollow
    with triton_san.capture(suppress=True) as found:
        kernel[grid](x, y, entries, torch.zeros(1, device="cuda"), *numbers)
    return {
        (one.kind, one.sites[0].stack[0].line, one.sites[0].stack[0].column, one.sites[0].argument): one.sites[
            0
        ].program
        for one in found
        if one.kind in KINDS
    }


def random_layout(rng, stride):
    rows = rng.choice([1, 5, 20, 60, 200])
    columns = rng.choice([stride, stride, rng.randint(1, stride)])
    offset = rng.choice([0, 0, 3])
    return rows * stride + offset, (rows, columns), (stride, 1), offset


@pytest.mark.parametrize("seed", range(KERNELS))
def test_a_dry_run_agrees_with_a_real_one(seed, tmp_path):
    """With even seeds everything is hollow. With odd ones the table is real, and has entries of all sorts."""
    rng, has_table = random.Random(seed), seed % 2
    kernel = random_kernel(rng, tmp_path / f"random_{seed}.py")
    for _ in range(LAUNCHES):
        grid, stride = (rng.choice([1, 3, 8, 20]), rng.choice([1, 2, 5])), rng.choice([1, 4, 7])
        numbers = rng.randint(1, 9), rng.randint(1, 5), stride, rng.choice([1, 2, 1 << 28, 3 << 29])
        layouts = random_layout(rng, stride), random_layout(rng, stride)
        entries = [*range(4)] * 8 + [-1, 40, 1 << 30] if has_table else [0]
        table = [rng.choice(entries) for _ in range(rng.choice([9, 400]))]
        real = faults(kernel, grid, layouts, table, numbers, False)
        with dry_run(floats_from=1, integers_from=None if has_table else 1):
            dry = faults(kernel, grid, layouts, table, numbers, True)
        assert dry == real, (grid, layouts, numbers)
