"""Tensor memory, tcgen05, and TMA's gather and scatter. A comment names each line that a finding may have."""

import pytest
import torch
from hopper_kernels import BY_ROWS, load_tensor, make_barriers, offsets
from test_hopper import summarize
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from triton_san.process.selection import selection

ROW_EACH = gl.constexpr(gl.BlockedLayout([1, 64], [32, 1], [4, 1], [0, 1]))  # as tensor memory is read
INDICES = gl.constexpr(gl.SliceLayout(0, gl.BlockedLayout([1, 4], [32, 1], [1, 4], [1, 0])))


@pytest.fixture(autouse=True)
def on_blackwell(monkeypatch):
    monkeypatch.setattr(selection, "arch", 100)


def describe(tensor, block, tile=None):
    dtype = {torch.half: gl.float16, torch.uint8: gl.uint8, torch.float8_e4m3fn: gl.float8e4nv}[tensor.dtype]
    return TensorDescriptor.from_tensor(tensor, block, gl.NVMMASharedLayout.get_default_for(tile or block, dtype))


def small_numbers(*shape):
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(sum(shape))).cuda()


@gluon.jit
def store_total(out_ptr, total):
    rows, columns = gl.arange(0, 128, gl.SliceLayout(1, ROW_EACH)), gl.arange(0, 64, gl.SliceLayout(0, ROW_EACH))
    gl.store(out_ptr + rows[:, None] * 64 + columns[None, :], total)


@gluon.jit
def feed(a, b, left, right, signals, FAULT: gl.constexpr):
    for step in range(3):
        mbarrier.wait(signals.index(1), (step & 1) ^ 1)
        mbarrier.expect(signals.index(0), a.block_type.nbytes + b.block_type.nbytes)
        load_tensor(a, [0, step * 64], signals.index(0), left)  # refills
        load_tensor(b, [step * 64, 0], signals.index(0), right)  # refills


@gluon.jit
def multiply(left, right, total, signals, FAULT: gl.constexpr):
    for step in range(3):
        mbarrier.wait(signals.index(0), step & 1)
        blackwell.tcgen05_mma(left, right, total, use_acc=step > 0 or FAULT == "never cleared")  # multiplies
        if FAULT == "released by the thread":
            mbarrier.arrive(signals.index(1))
        else:
            blackwell.tcgen05_commit(signals.index(1))
    if FAULT == "announced by the thread":
        mbarrier.arrive(signals.index(2))
    elif FAULT != "no commit":
        blackwell.tcgen05_commit(signals.index(2))


@gluon.jit
def finish(out_ptr, total, signals):
    mbarrier.wait(signals.index(2), 0)  # waits
    store_total(out_ptr, total.load(ROW_EACH))  # reads


@gluon.jit
def product(a, b, out_ptr, FAULT: gl.constexpr):
    left = gl.allocate_shared_memory(gl.float16, [128, 64], a.layout)
    right = gl.allocate_shared_memory(gl.float16, [64, 64], b.layout)
    total = blackwell.allocate_tensor_memory(gl.float32, [128, 64], blackwell.TensorMemoryLayout([128, 64], 1))
    signals = make_barriers(3)
    gl.warp_specialize(
        [
            (finish, (out_ptr, total, signals)),
            (multiply, (left, right, total, signals, FAULT)),
            (feed, (a, b, left, right, signals, FAULT)),
        ],
        [1, 1],
        [24, 24],
    )


def run_product(fault):
    a, b, out = small_numbers(128, 192).half(), small_numbers(192, 64).half(), torch.empty(128, 64, device="cuda")
    product[(1,)](describe(a, [128, 64]), describe(b, [64, 64]), out, fault)
    return torch.equal(out, a.float() @ b.float())


def test_specialised_product_is_right_and_silent(found):
    assert run_product("") and found == []


@pytest.mark.only("tsan")
@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("released by the thread", ("async-race", "multiplies", "refills")),
        ("announced by the thread", ("async-race", "multiplies", "reads")),
        ("no commit", ("deadlock", "waits")),
    ],
)
def test_fault_in_the_product(fault, finding, found):
    run_product(fault)
    assert summarize(found) == {finding}


@pytest.mark.only("asan")
def test_what_nothing_wrote_is_followed_between_partitions(found):
    run_product("never cleared")
    assert summarize(found) == {("uninitialized-value", "", "multiplies")}


@gluon.jit
def scaled_product(a, b, a_scales_ptr, b_scales_ptr, out_ptr):
    """`a` has eight bits and `b` four. The scales of `a` are stored as tcgen05_copy needs them, in blocks."""
    left = gl.allocate_shared_memory(a.dtype, [128, 128], a.layout)
    right = gl.allocate_shared_memory(b.dtype, [128, 64], b.layout)
    signals, flat = make_barriers(2), gl.arange(0, 512, gl.BlockedLayout([4], [32], [4], [0]))
    mbarrier.expect(signals.index(0), a.block_type.nbytes + b.block_type.nbytes)
    load_tensor(a, [0, 0], signals.index(0), left)
    load_tensor(b, [0, 0], signals.index(0), right)
    unswizzled: gl.constexpr = gl.NVMMASharedLayout(0, 8, rank=2)
    blocks = gl.allocate_shared_memory(gl.uint8, [2, 256], unswizzled, gl.load(a_scales_ptr + flat).reshape(2, 256))
    scales_layout: gl.constexpr = blackwell.TensorMemoryScalesLayout()
    a_scales = blackwell.allocate_tensor_memory(gl.uint8, [128, 4], scales_layout)
    b_scales = blackwell.allocate_tensor_memory(gl.uint8, [128, 4], scales_layout)
    others = gl.allocate_shared_memory(gl.uint8, [2, 256], unswizzled, gl.load(b_scales_ptr + flat).reshape(2, 256))
    blackwell.fence_async_shared()
    blackwell.tcgen05_copy(blocks.reshape((32, 4, 4)).permute((1, 0, 2)).reshape((128, 4)), a_scales)
    blackwell.tcgen05_copy(others.reshape((32, 4, 4)).permute((1, 0, 2)).reshape((128, 4)), b_scales)
    total = blackwell.allocate_tensor_memory(gl.float32, [128, 128], blackwell.TensorMemoryLayout([128, 128], 1))
    mbarrier.wait(signals.index(0), 0)
    blackwell.tcgen05_mma_scaled(left, right.permute((1, 0)), total, a_scales, b_scales, "e4m3", "e2m1", use_acc=False)
    blackwell.tcgen05_commit(signals.index(1))
    mbarrier.wait(signals.index(1), 0)
    store_total(out_ptr, total.slice(64, 64).load(ROW_EACH))


@pytest.mark.only("asan")
def test_scaled_product_with_copied_scales(found):
    a, codes = small_numbers(128, 128).float(), (small_numbers(128, 128, 1)[..., 0] % 16).to(torch.uint8)
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device="cuda")
    b = torch.cat([sizes, -sizes])[codes.long()]
    exponents = small_numbers(2, 128, 4) // 2
    blocked = (exponents + 127).to(torch.uint8).view(2, 4, 32, 4).transpose(1, 2).contiguous()
    packed, out = codes[:, ::2] | codes[:, 1::2] << 4, torch.empty(128, 64, device="cuda")
    padded = gl.NVMMASharedLayout.get_default_for([128, 64], gl.uint8, fp4_padded=True)
    descriptors = (
        describe(a.to(torch.float8_e4m3fn), [128, 128]),
        TensorDescriptor.from_tensor(packed, [128, 64], padded),
    )
    scaled_product[(1,)](*descriptors, *blocked, out)
    left, right = (values * 2.0 ** own.repeat_interleave(32, 1) for values, own in zip((a, b), exponents, strict=True))
    assert torch.equal(out, (left @ right.T)[:, 64:]) and found == []


@gluon.jit
def move_rows(source, target, from_ptr, to_ptr, copy_ptr, FAULT: gl.constexpr):
    tile, signals, row = (
        gl.allocate_shared_memory(gl.float16, [64, 64], source.layout),
        make_barriers(1),
        gl.arange(0, 64, INDICES),
    )
    mbarrier.expect(signals.index(0), 64 * source.block_type.nbytes)
    tma.async_gather(source, gl.load(from_ptr + row), 0, signals.index(0), tile)  # gathers
    if FAULT == "read early":
        gl.store(copy_ptr + offsets(0, BY_ROWS), tile.load(BY_ROWS))  # reads
    mbarrier.wait(signals.index(0), 0)
    tma.async_scatter(target, gl.load(to_ptr + row) - (FAULT == "negative row"), 0, tile)  # scatters
    tma.store_wait(0)


@pytest.mark.only("asan")
@pytest.mark.parametrize(
    ("fault", "findings"),
    [
        ("", set()),
        ("read early", {("async-race", "gathers", "reads")}),
        ("negative row", {("out-of-bounds", "scatters")}),
    ],
)
def test_gather_and_scatter(fault, findings, found):
    source, target = small_numbers(50, 64).half(), torch.ones(64, 64, dtype=torch.half, device="cuda")
    taken = torch.arange(64, dtype=torch.int32, device="cuda") * 7 % 64 - 3  # some rows are outside, and give zeros
    places = torch.arange(64, dtype=torch.int32, device="cuda").flip(0)
    descriptors = (describe(tensor, [1, 64], [64, 64]) for tensor in (source, target))
    move_rows[(1,)](*descriptors, taken, places, torch.empty_like(target), fault)
    expected = source[taken.clamp(0, 49).long()] * ((taken >= 0) & (taken < 50))[:, None]
    assert summarize(found) == findings and (fault or torch.equal(target, expected.flip(0)))
