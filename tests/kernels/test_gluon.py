"""Gluon gives torch's results, and each of its faults is found on both lines while its correct twin is silent."""

import linecache

import pytest
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

import triton_san

# Triton 3.9 renamed these.
copy_in = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
load_tensor = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
store_tensor = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global

BLOCKED = gl.constexpr(gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0]))
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
MMA = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
TILE_BYTES = gl.constexpr(64 * 64 * 2)


def describe(tensor):
    return TensorDescriptor.from_tensor(tensor, [64, 64], gl.NVMMASharedLayout.get_default_for([64, 64], gl.float16))


def normal(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).half().cuda()


@gluon.jit
def offsets(rows: gl.constexpr, columns: gl.constexpr):
    down, across = gl.arange(0, rows, gl.SliceLayout(1, BLOCKED)), gl.arange(0, columns, gl.SliceLayout(0, BLOCKED))
    return down[:, None] * columns + across[None, :]


@gluon.jit
def product(a, b, c, FAULT: gl.constexpr):
    """c = a @ b.T, with three stages and a product in flight."""
    left = gl.allocate_shared_memory(gl.float16, [3, 64, 64], a.layout)
    right = gl.allocate_shared_memory(gl.float16, [3, 64, 64], b.layout)
    ready = gl.allocate_shared_memory(gl.int64, [3, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(2 if FAULT == "not initialised" else 3):
        mbarrier.init(ready.index(i), count=1)
    row = gl.program_id(0) * 64
    total = hopper.warpgroup_mma_init(gl.zeros((64, 64), gl.float32, MMA))
    for step in range(gl.cdiv(a.shape[1], 64)):
        stage = step % (1 if FAULT == "one stage" else 4 if FAULT == "four stages" else 3)
        barrier, x, y = ready.index(step % 3), left.index(stage), right.index(step % 3)
        mbarrier.expect(barrier, (3 if FAULT == "too many bytes" else 2) * TILE_BYTES)
        load_tensor(a, [row, step * 64], barrier, x)  # left is loaded
        load_tensor(b, [0, step * 64], barrier, y)  # right is loaded
        mbarrier.wait(barrier, 0 if FAULT == "stale phase" else step // 3 % 2)  # waits
        total = hopper.warpgroup_mma_wait(0, deps=(total,))
        total = hopper.warpgroup_mma(x, y.permute((1, 0)), total, is_async=True)  # multiplies
    result = hopper.warpgroup_mma_wait(0, deps=(total,)).to(gl.float16)
    out = gl.allocate_shared_memory(gl.float16, [64, 64], c.layout, result)
    hopper.fence_async_shared()
    store_tensor(c, [row, 0], out)  # out is stored
    tma.store_wait(1 if FAULT == "store pending" else 0)
    out.store(result + 1)  # out is reused


def multiply(fault):
    a, b, c = normal(100, 264), normal(40, 264), torch.empty(100, 40, dtype=torch.half, device="cuda")
    with triton_san.capture(suppress=True) as found:
        product[(2,)](describe(a), describe(b), describe(c), fault)
    assert fault or torch.allclose(c.float(), a.float() @ b.float().T, atol=0.05, rtol=0.01)
    return summarize(found)


def summarize(found):
    def comment(site):
        return linecache.getline(site.stack[0].file, site.stack[0].line).partition("# ")[2].strip()

    return {(finding.kind, finding.sites[0].argument, *map(comment, finding.sites)) for finding in found}


def test_pipelined_product_is_right_and_silent():
    assert multiply("") == set()


@pytest.mark.only("tsan")
@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("one stage", ("async-race", "left", "left is loaded", "multiplies")),
        ("store pending", ("async-race", "out", "out is reused", "out is stored")),
        ("too many bytes", ("deadlock", "ready", "waits")),
        ("not initialised", ("deadlock", "ready", "waits")),
    ],
)
def test_fault_in_the_pipeline(fault, finding):
    assert multiply(fault) == {finding}


@pytest.mark.only("asan")
def test_wait_for_a_phase_that_is_long_over():
    assert multiply("stale phase") == {
        ("async-race", "left", "multiplies", "left is loaded"),
        ("async-race", "right", "multiplies", "right is loaded"),
    }


@pytest.mark.only("asan")
def test_stage_out_of_range():
    assert multiply("four stages") >= {("out-of-bounds", "left", "left is loaded")}


@gluon.jit
def sum_of_tiles(x_ptr, out_ptr, count, FAULT: gl.constexpr):
    """Two buffers swap roles, and the first copy is awaited through an mbarrier."""
    current = gl.allocate_shared_memory(gl.float32, [4, 32], PLAIN)
    following = gl.allocate_shared_memory(gl.float32, [4, 32], PLAIN)
    barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    index = offsets(4, 32)
    mbarrier.init(barrier, count=1)
    copy_in(current, x_ptr + index)
    async_copy.mbarrier_arrive(barrier)
    mbarrier.arrive(barrier)
    mbarrier.wait(barrier, 0)
    total = gl.zeros((4, 32), gl.float32, BLOCKED)
    for start in range(128, count + 128, 128):
        copy_in(following, x_ptr + start + index, start + index < count)  # copies
        if FAULT != "no commit":
            async_copy.commit_group()
        async_copy.wait_group(1)
        total += current.load(BLOCKED)  # loads
        current, following = following, current
    gl.store(out_ptr + index, total)


@pytest.mark.parametrize("fault", ["", "no commit"])
def test_copies_into_buffers_that_swap(fault, found):
    x, out = normal(500).float(), torch.empty(128, device="cuda")
    sum_of_tiles[(1,)](x, out, len(x), fault)
    torch.testing.assert_close(out, torch.cat([x, x[:12] * 0]).float().view(4, 128).sum(0))
    races = {("async-race", "current or following", later, "copies") for later in ("loads", "copies")}
    assert summarize(found) == (races if fault else set())


@gluon.jit
def rearrange(x_ptr, out_ptr, words_ptr, HALVES: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float16, [32, 64], PLAIN)
    x = gl.load(x_ptr + offsets(32, 32))
    for half in gl.static_range(HALVES):
        tile.slice(32 * half, 32, dim=1).store(x * (half + 1))
    gl.store(out_ptr + offsets(64, 32), tile.permute((1, 0)).load(BLOCKED))  # loads
    if HALVES == 2:
        gl.store(words_ptr + offsets(32, 32), tile._reinterpret(gl.int32, [32, 32], PLAIN).load(BLOCKED))


@pytest.mark.only("asan")
def test_views_and_what_nothing_wrote(found):
    x, out, words = normal(32, 32), normal(64, 32), torch.empty(32, 32, dtype=torch.int32, device="cuda")
    rearrange[(1,)](x, out, words, 2)
    both = torch.cat([x, 2 * x], 1)
    assert torch.equal(out, both.T) and torch.equal(words, both.view(torch.int32)) and found == []
    rearrange[(1,)](x, out, words, 1)
    assert summarize(found) == {("uninitialized-value", "tile", "loads", "loads")}


@pytest.mark.only("asan")
def test_checks_on_tensors_apply(found):
    x = normal(31, 32)
    rearrange[(1,)](x, normal(64, 32), torch.empty(32, 32, dtype=torch.int32, device="cuda"), 2)
    assert summarize(found) == {("out-of-bounds", "x_ptr", "")}
