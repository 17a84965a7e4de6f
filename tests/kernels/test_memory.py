"""Where pointers come from, and memory that malloc did not give."""

import ctypes
import mmap
import os
import random

import numpy as np
import pytest
import torch
import triton
import triton.language as tl


def blamed(found):
    return [(finding.kind, finding.sites[0].argument) for finding in found]


@triton.jit
def fill(x_ptr, n):
    lane = tl.arange(0, 2048)
    tl.store(x_ptr + lane, 1, mask=lane < n)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.from_numpy(np.zeros(1024, np.int32)),
        lambda: torch.frombuffer(mmap.mmap(-1, 4096), dtype=torch.int32),
        lambda: torch.zeros(1024, dtype=torch.int32, device="cpu").share_memory_(),
        lambda: triton.reinterpret(torch.zeros(1024, dtype=torch.int32), tl.uint32),
    ],
    ids=["numpy", "mmap", "shared", "reinterpreted"],
)
def test_any_memory_has_exact_bounds(make, found):
    x = make()
    fill[(1,)](x, 1024)
    assert found == []
    fill[(1,)](x, 1025)
    assert blamed(found) == [("out-of-bounds", "x_ptr")]
    assert found[0].sites[0].lanes == [[1024, 1024]]


def test_storage_resized_to_nothing(found):
    x = torch.zeros(8)
    x.untyped_storage().resize_(0)
    fill[(1,)](x, 8)
    assert blamed(found) == [("use-after-free", "x_ptr")]


@triton.jit
def through_table(table_ptr, out_ptr, n):
    lane = tl.arange(0, 32)
    pointer = tl.load(table_ptr).to(tl.pointer_type(tl.float32))
    tl.store(out_ptr + lane, tl.load(pointer + lane, mask=lane < n, other=0))
    tl.store(pointer + lane, 2.0, mask=lane < n)


@pytest.mark.parametrize("address", [0, 64, 1 << 40, 1 << 46, -8])
def test_wild_pointer_is_a_finding_and_no_crash(address, found):
    out = torch.ones(32)
    through_table[(1,)](torch.tensor([address]), out, 4)
    assert blamed(found) == [("out-of-bounds", None)] * 2
    assert not out.any()


def test_tensors_keep_their_values_while_the_pages_of_others_are_reused():
    rng, live = random.Random(0), {}
    for step in range(1, 300):
        live[step] = torch.full((rng.choice([1 << 16, 100_001, 150_000, 1 << 18, 1_500_001]),), step, dtype=torch.int32)
        if len(live) > 8:
            value = rng.choice(list(live))
            assert live.pop(value).aminmax() == (value, value)


def test_a_large_tensor_takes_the_pages_of_several_small_ones_and_passes_them_on():
    def starts_resident(size):
        tensor = torch.tensor([], dtype=torch.uint8).set_(torch.UntypedStorage(size))  # which nothing has touched
        first, pages = tensor.data_ptr() + -tensor.data_ptr() % mmap.PAGESIZE, tensor.nbytes // mmap.PAGESIZE - 1
        flags = (ctypes.c_char * pages)()
        assert not ctypes.CDLL(None).mincore(ctypes.c_void_p(first), ctypes.c_size_t(pages * mmap.PAGESIZE), flags)
        return sum(flag & 1 for flag in flags.raw) > 0.95 * pages

    if not (child := os.fork()):  # a fork empties the pool
        os._exit(0)
    os.waitpid(child, 0)
    small = [torch.ones(1 << 20, dtype=torch.uint8) for _ in range(4)]
    small.clear()
    assert starts_resident(3 << 20) and starts_resident(3 << 20)


@pytest.mark.only("asan")
def test_a_freed_tensor_stays_freed_once_another_has_its_pages(found):
    table = torch.tensor([torch.zeros(1 << 18)[5000:].data_ptr()])
    heir = torch.zeros(1 << 18)
    through_table[(1,)](table, torch.zeros(32), 4)
    assert [finding.kind for finding in found] == ["use-after-free"] * 2 and not heir.any()


def test_pointer_from_a_table(found):
    mapped, owned = torch.frombuffer(mmap.mmap(-1, 4096), dtype=torch.float32), torch.zeros(19)
    for tensor in (mapped, owned):
        through_table[(1,)](torch.tensor([tensor.data_ptr()]), torch.zeros(32), 19)
        assert found == [] and tensor[18] == 2
    through_table[(1,)](torch.tensor([owned.data_ptr()]), torch.zeros(32), 20)
    assert [(finding.kind, finding.sites[0].lanes) for finding in found] == [("out-of-bounds", [[19, 19]])] * 2


@triton.jit(noinline=True)
def pick(first, second, which):
    if which == 0:
        return first
    return second


@triton.jit
def wander(long_ptr, short_ptr, which, HOW: tl.constexpr):
    lane = tl.arange(0, 8)
    if HOW == "helper":
        pointers = pick(long_ptr, short_ptr, which) + lane
    elif HOW == "swapped in a loop":
        pointers, others = long_ptr + lane, short_ptr + lane
        for _ in range(which):
            pointers, others = others, pointers
    elif HOW == "moved in nested loops":
        pointers = tl.where(which == 0, long_ptr, short_ptr) + lane - 6
        for _ in range(2):
            steps = 0
            while steps < 3:
                pointers += 1
                steps += 1
    else:
        pointers = tl.join(long_ptr + lane, tl.where(which == 0, long_ptr, short_ptr) + lane)
    tl.store(pointers, 1.0)


@pytest.mark.only("asan")
@pytest.mark.parametrize("how", ["helper", "swapped in a loop", "moved in nested loops", "joined"])
def test_origin_follows_the_pointer(how, found):
    long, short = torch.zeros(8), torch.zeros(7)
    wander[(1,)](long, short, 0, how)
    assert found == [] and long.all()
    wander[(1,)](long, short, 3, how)
    assert blamed(found) == [("out-of-bounds", "short_ptr")]
    assert short.all()


@triton.jit
def through_block_pointer(x_ptr, out_ptr, rows):
    block = tl.make_block_ptr(x_ptr, (rows, 8), (8, 1), (0, 0), (4, 8), (1, 0))
    total = tl.zeros((4, 8), tl.float32)
    for _ in range(2):
        total += tl.load(block, boundary_check=(0,))
        block = tl.advance(block, (4, 0))
    tl.store(out_ptr, tl.sum(total))


@pytest.mark.skipif(triton.__version__ >= "3.9", reason="it has no block pointers")
def test_block_pointer(found):
    out = torch.zeros(1)
    through_block_pointer[(1,)](torch.ones(6, 8), out, 6)
    assert found == [] and out.item() == 48
    through_block_pointer[(1,)](torch.ones(6, 8), out, 7)
    assert blamed(found) == [("out-of-bounds", "x_ptr")]


@triton.jit
def again_and_again(x_ptr, times):
    for _ in range(times):
        tl.store(x_ptr - 1, 1.0)


def test_repeats_are_counted_not_kept(found):
    again_and_again[(4,)](torch.zeros(1), 100_000)
    assert [(finding.count, finding.sites[0].program) for finding in found] == [(400_000, [0, 0, 0])]
