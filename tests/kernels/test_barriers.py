"""Inside one program: atomics on tiles, scalars that every thread reads, and pipelined loops."""

import pytest
import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.only("tsan")


def kinds(found):
    return [one.kind for one in found]


@triton.jit
def count_and_read(bins_ptr, other_ptr, BETWEEN: tl.constexpr):
    i = tl.arange(0, 64)
    tl.atomic_add(bins_ptr + (i if BETWEEN == "same lanes" else 63 - i), 1)
    if BETWEEN == "barrier":
        tl.debug_barrier()
    elif BETWEEN == "scalar atomic":
        tl.atomic_add(other_ptr, 1)
    elif BETWEEN == "tile atomic":
        tl.atomic_add(other_ptr + i, 1)
    tl.store(other_ptr + 64 + i, tl.load(bins_ptr + i))


@pytest.mark.parametrize(
    "between, count", [("nothing", 1), ("tile atomic", 1), ("barrier", 0), ("scalar atomic", 0), ("same lanes", 0)]
)
def test_atomic_on_a_tile_is_no_barrier(found, between, count):
    count_and_read[(1,)](torch.zeros(64), torch.zeros(128), between)
    assert kinds(found) == ["missing-barrier"] * count


@triton.jit
def use_scalar(scalar_ptr, out_ptr, USE: tl.constexpr):
    i = tl.arange(0, 64)
    if USE == "after its store":
        tl.store(scalar_ptr, 3)
    value = tl.load(scalar_ptr)
    if USE == "after its store" or USE == "as an offset":
        tl.store(out_ptr + value + i, 1)
    elif USE == "as a condition":
        if value == 0:
            tl.store(out_ptr + i, 1)
    elif USE == "as a bound":
        for _ in range(value + 1):
            tl.store(out_ptr + i, 1)
    elif USE == "to return":
        if value > 5:
            return
        tl.store(out_ptr + i, 1)
    elif USE == "in a scalar":
        tl.store(out_ptr, value)
    elif USE == "in its own sum":
        value = tl.sum(i * value)
    if USE != "after its store":
        tl.store(scalar_ptr, value + 1)


@pytest.mark.parametrize(
    "use, count",
    [(use, 1) for use in ("after its store", "as an offset", "as a condition", "as a bound", "to return")]
    + [(use, 0) for use in ("in its own store", "in a scalar", "in its own sum")],
)
def test_scalar_that_every_thread_reads(found, use, count):
    use_scalar[(1,)](torch.zeros(1, dtype=torch.int32), torch.zeros(128), use)
    assert kinds(found) == ["missing-barrier"] * count


@triton.jit
def recur(x_ptr, source, target, stride, STAGES: tl.constexpr, BARRIER: tl.constexpr):
    i = tl.arange(0, 128)
    for _ in range(2):
        for step in tl.range(0, 4, num_stages=STAGES):
            row = tl.load(x_ptr + (source + step * stride) * 128 + i)
            tl.store(x_ptr + (target + step * stride) * 128 + i, row + 1)
            if BARRIER:
                tl.debug_barrier()


@pytest.mark.parametrize(
    "source, target, stride, stages, barrier, count",
    [
        (2, 3, 2, 3, False, 0),  # no step reads what one wrote
        (2, 2, 2, 3, False, 0),  # in place
        (2, 2, 0, 3, False, 1),  # one accumulator
        (2, 4, 2, 3, False, 1),
        (8, 6, -2, 3, False, 1),
        (2, 6, 2, 3, False, 0),  # written just before the load is issued
        (2, 6, 2, 4, False, 1),
        (2, 4, 2, 3, True, 0),  # Triton doesn't pipeline a loop with a barrier
        (2, 4, 2, None, False, 0),
    ],
)
def test_load_that_a_pipeline_issues_early(found, source, target, stride, stages, barrier, count):
    recur[(1,)](torch.zeros(16, 128), source, target, stride, stages, barrier)
    assert kinds(found) == ["missing-barrier"] * count and all("pipelined" in one.message for one in found)
