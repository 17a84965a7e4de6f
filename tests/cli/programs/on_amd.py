"""Tests for a process that stands in for an AMD card: `triton-san asan --arch gfx950 pytest on_amd.py`."""

import linecache

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import cdna3, cdna4
from triton.experimental.gluon.language.amd.cdna4 import async_copy
from triton.language.extra import libdevice

import triton_san
from triton_san.host.dry import dry_run
from triton_san.report.recorder import recorder

ARCH = triton.runtime.driver.active.get_current_target().arch
ROW = gl.constexpr(gl.BlockedLayout([1], [64], [4], [0]))
TILE = gl.constexpr(gl.BlockedLayout([1, 4], [8, 8], [4, 1], [1, 0]))

on_gfx950 = pytest.mark.skipif(ARCH != "gfx950", reason="only CDNA 4 has it")


@pytest.fixture(autouse=True)
def found():
    with triton_san.capture(suppress=True) as findings:
        yield findings
    assert findings == []


def taken(found):
    """The kind and the source lines of each finding, which the test then answers for."""
    frames = [[site.stack[0] for site in finding.sites] for finding in found]
    lines = [[linecache.getline(one.file, one.line).rpartition("# ")[2].strip() for one in own] for own in frames]
    result = [(finding.kind, *own) for finding, own in zip(found, lines, strict=True)]
    found.clear()
    return result


def normal(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).cuda()


def test_torch_and_triton_answer_as_on_rocm():
    card, target = torch.cuda.get_device_properties(0), triton.runtime.driver.active.get_current_target()
    assert torch.version.hip and torch.version.cuda is None
    assert (target.backend, target.warp_size, card.warp_size) == ("hip", 64, 64)
    assert card.gcnArchName.split(":")[0] == ARCH
    assert torch.cuda.get_device_capability() == {"gfx942": (9, 4), "gfx950": (9, 5)}[ARCH]


@triton.jit
def squashed_product(a, b, c, N: tl.constexpr):
    offsets = tl.arange(0, N)[:, None] * N + tl.arange(0, N)
    tl.store(c + offsets, libdevice.fast_tanhf(tl.dot(tl.load(a + offsets), tl.load(b + offsets)) / 16))


@pytest.mark.filterwarnings("ignore:.*gfx942 specific")
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float32])
def test_product_takes_amds_formats_options_and_libdevice(dtype):
    a, c = normal(32, 32).to(dtype), torch.empty(32, 32, device="cuda")
    squashed_product[(1,)](a, a, c, 32, waves_per_eu=2, matrix_instr_nonkdim=16)
    torch.testing.assert_close(c, (a.float() @ a.float() / 16).tanh())  # so float32 is not cut to TF32


def test_nvidias_option_is_refused():
    a = normal(32, 32)
    with pytest.raises(KeyError, match="maxnreg"):
        squashed_product[(1,)](a, a, torch.empty_like(a), 32, maxnreg=64)


def test_program_has_at_most_16_waves(found):
    a = normal(32, 32)
    squashed_product[(1,)](a, a, torch.empty_like(a), 32, num_warps=16)
    with pytest.raises(triton.OutOfResources):
        squashed_product[(1,)](a, a, torch.empty_like(a), 32, num_warps=32)
    assert [kind for kind, *_ in taken(found)] == ["launch-limit"]


@triton.jit
def idle():
    pass


def test_grid_has_hips_limits(found):
    idle[(1, 65536)]()
    with pytest.raises(RuntimeError, match="HIP's limits"):
        idle[(1, 65537)]()
    with pytest.raises(RuntimeError, match="HIP's limits"):
        idle[(2**22,)](num_warps=16)
    assert [finding.message.rpartition("and ")[2] for finding in found] == [
        "HIP allows 1 to 65536",
        "HIP allows 1 to 4194303",
    ]
    found.clear()


@triton.jit
def elementwise(x, y, WAY: tl.constexpr):
    values = tl.load(x + tl.arange(0, 4))
    if WAY == "remainder":
        values = values % 3.0
    elif WAY == "square less one":
        values = values * values - 1.0
    elif WAY == "divide":
        values = values / tl.load(x + tl.arange(0, 4) // 2)
    elif WAY == "NVIDIA's function":
        values = tl.extra.cuda.libdevice.tanh(values)
    elif WAY == "clock":
        values = tl.extra.hip.memrealtime() > 0
    elif WAY != "":
        values = tl.inline_asm_elementwise(WAY, "=v,v", [values], tl.float32, True, 1)
    tl.store(y + tl.arange(0, 4), values.to(y.dtype.element_ty))


def computed(way, values, source=torch.float32, result=torch.float32):
    y = torch.empty(4, dtype=result, device="cuda")
    elementwise[(1,)](torch.tensor(values, dtype=source, device="cuda"), y, way)
    return y.tolist()


@pytest.mark.parametrize(
    ("source", "result", "expected"),
    [
        (torch.float32, torch.uint8, [253, 3, 44, 0x40]),
        (torch.float16, torch.uint8, [253, 3, 44, 0xFF]),
        (torch.float32, torch.int16, [-3, 3, 300, 40000 - 2**16]),
    ],
)
def test_conversion_to_a_narrow_integer_drops_bits(source, result, expected):
    assert computed("", [-3.5, 3.5, 300, 40000], source, result) == expected


def test_remainder_and_quotient_are_exact():
    assert computed("remainder", [2.0**40, -7, 1, 2.0**41]) == [1, -1, 1, 2]
    x = torch.tensor([41.0, 47, 55, 61])
    assert computed("divide", x.tolist()) == (x / x[[0, 0, 1, 1]]).tolist()


@pytest.mark.parametrize(("dtype", "step", "fuses"), [(torch.float16, 2**-8, True), (torch.bfloat16, 2**-5, False)])
def test_product_fuses_with_a_sum_unless_it_is_of_bfloat16(dtype, step, fuses):
    assert computed("square less one", [1 + step] * 4, dtype) == [2 * step + step**2 * fuses] * 4


def test_inline_assembly():
    assert computed("v_rndne_f32 $0, $1 ; to even\n s_nop 0\n v_rcp_f32_e32 $0, $0", [1, 2.5, 3.5, -8]) == [
        1,
        0.5,
        0.25,
        -0.125,
    ]
    assert computed("clock", [0] * 4) == [1] * 4


@pytest.mark.parametrize(
    ("way", "named"),
    [
        ("v_mov_b32 $0, $1 row_shr:1", "row_shr"),
        ("ds_swizzle_b32 $0, $1", "ds_swizzle_b32"),
        ("ex2.approx.f32 $0, $1;", "ex2.approx.f32"),
        ("NVIDIA's function", "__nv_tanhf"),
    ],
)
def test_what_is_left_out_is_refused_by_name_and_line(way, named, monkeypatch):
    monkeypatch.setattr(recorder, "note_unchecked", (notes := []).append)
    with pytest.raises(NotImplementedError, match=named):
        computed(way, [0] * 4)
    assert len(notes) == 1 and named in notes[0] and "on_amd.py:" in notes[0]


def test_inductor_writes_kernels_for_the_card():
    x = normal(8, 32)
    torch.testing.assert_close(torch.compile(lambda x: x.tanh().softmax(-1), fullgraph=True)(x), x.tanh().softmax(-1))


@gluon.jit
def gather(x, table, y, n, OTHER: gl.constexpr):
    lanes = gl.arange(0, 256, ROW)
    offsets = cdna3.buffer_load(table, lanes)
    cdna3.buffer_store(cdna3.buffer_load(x, offsets, lanes < n, OTHER), y, lanes)  # gathers


@pytest.mark.parametrize("other", [None, 7.0])
def test_masked_lane_has_other_and_one_that_its_offset_turns_off_has_zero(other):
    x, y, table = normal(256), torch.empty(256, device="cuda"), torch.arange(256, dtype=torch.int32, device="cuda")
    table[1], table[2] = -1, 2**31 - 1
    gather[(1,)](x[1:], table, y, 200, other)
    expected = torch.cat([x[1:201], torch.full((56,), other or 0.0, device="cuda")])
    expected[1:3] = 0
    assert torch.equal(y, expected)


@pytest.mark.parametrize(
    ("offset", "kind"), [(256, "out-of-bounds"), (2**29, "integer-overflow"), (2**30, "integer-overflow")]
)
def test_offset_outside_the_tensor(found, offset, kind):
    """2**30 floats are 2**32 bytes, which the card takes for none."""
    table = torch.full((256,), offset, dtype=torch.int32, device="cuda")
    gather[(1,)](normal(256), table, torch.empty(256, device="cuda"), 256, None)
    assert taken(found) == [(kind, "gathers")]


@gluon.jit
def fill_rows(x, stride, FAULT: gl.constexpr):
    lanes, ones = gl.arange(0, 256, ROW), gl.full([256], 1, x.dtype.element_ty, ROW)
    if FAULT:
        offsets = gl.program_id(0) * stride + lanes  # multiplies
        cdna3.buffer_store(ones, x, offsets)  # fills
    else:
        cdna3.buffer_store(ones, x + gl.program_id(0).to(gl.int64) * stride, lanes)


@pytest.mark.parametrize(
    ("dtype", "lines"), [(torch.float16, ["fills"]), (torch.float32, ["fills"]), (torch.int8, ["multiplies", "fills"])]
)
@pytest.mark.parametrize("fault", [True, False])
def test_buffer_ends_at_two_gibibytes(found, dtype, lines, fault):
    with dry_run():
        x = torch.empty(2**31 // dtype.itemsize // 2**20 + 1, 2**20, dtype=dtype, device="cuda")
        fill_rows[(len(x) - 1,)](x, x.stride(0), fault)
        assert found == []
        fill_rows[(len(x),)](x, x.stride(0), fault)
    assert all("base pointer" in finding.help for finding in found)
    assert taken(found) == [("integer-overflow", *lines)] * fault


@gluon.jit
def tally(x, totals, olds, n):
    lanes = gl.arange(0, 256, ROW)
    old = cdna3.buffer_atomic_add(totals, lanes, cdna3.buffer_load(x, lanes), lanes < n, sem="relaxed")
    cdna3.buffer_store(old, olds, lanes, lanes < n)


def test_buffer_atomic_adds_and_gives_the_old_value():
    x, totals, olds = normal(256), torch.ones(200, device="cuda"), torch.empty(200, device="cuda")
    tally[(1,)](x, totals, olds, 200)
    assert torch.equal(totals, x[:200] + 1) and olds.eq(1).all()


@gluon.jit
def square(layout: gl.constexpr, ROWS: gl.constexpr, COLUMNS: gl.constexpr):
    down, across = gl.arange(0, ROWS, gl.SliceLayout(1, layout)), gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))
    return down[:, None] * COLUMNS + across[None, :]


@gluon.jit
def multiply(a, b, c, VERSION: gl.constexpr, SCALE: gl.constexpr):
    MFMA: gl.constexpr = gl.amd.AMDMFMALayout(VERSION, [32, 32, 64 if SCALE else 8], True, [2, 2])
    WIDTH: gl.constexpr = 16 if SCALE else 4
    left = gl.convert_layout(cdna3.buffer_load(a, square(TILE, 64, 64)), gl.DotOperandLayout(0, MFMA, WIDTH))
    right = gl.convert_layout(cdna3.buffer_load(b, square(TILE, 64, 64)), gl.DotOperandLayout(1, MFMA, WIDTH))
    total = gl.full([64, 64], 1, gl.float32, MFMA)
    if SCALE:
        total = cdna4.mfma_scaled(left, SCALE, "e4m3", right, None, "e4m3", total)
    else:
        total = cdna3.mfma(left, right, total)
    cdna3.buffer_store(total, c, square(MFMA, 64, 64))


@pytest.mark.parametrize("scale", [0, pytest.param(129, marks=on_gfx950)])
def test_mfma(scale):
    a, c = normal(64, 64).to(torch.float8_e4m3fn if scale else torch.float16), torch.empty(64, 64, device="cuda")
    multiply[(1,)](a, a, c, 3 if ARCH == "gfx942" else 4, scale)
    torch.testing.assert_close(c, a.float() @ a.float() * (4 if scale else 1) + 1, atol=1e-4, rtol=1e-5)


@gluon.jit
def sum_rows(x, y, n, FAULT: gl.constexpr, BUFFERED: gl.constexpr):
    lanes = gl.arange(0, 256, ROW)
    slots = gl.allocate_shared_memory(gl.float32, [2, 256], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    total = gl.zeros([256], gl.float32, ROW)
    for row in range(n + 1):
        offsets = row * 256 + lanes
        if BUFFERED:
            async_copy.buffer_load_to_shared(slots.index(row % 2), x, offsets, offsets < n * 256)  # copies
        else:
            async_copy.global_load_to_shared(slots.index(row % 2), x + offsets, offsets < n * 256, 0.0)  # copies
        if FAULT != "no commit":
            async_copy.commit_group()
        async_copy.wait_group(2 if FAULT == "short wait" else 1)
        if row > 0:
            total += async_copy.load_shared_relaxed(slots.index((row - 1) % 2), ROW)  # reads
    async_copy.wait_group(0)
    cdna4.buffer_store(total, y, lanes)


@on_gfx950
@pytest.mark.parametrize("buffered", [True, False])
@pytest.mark.parametrize("fault", [None, "no commit", "short wait"])
def test_copy_is_pending_until_its_group_is_awaited(found, fault, buffered):
    x, y = normal(3, 256), torch.empty(256, device="cuda")
    sum_rows[(1,)](x, y, 3, fault, buffered)
    torch.testing.assert_close(y, x.sum(0))
    assert (("async-race", "reads", "copies") in taken(found)) == bool(fault) if fault else found == []


@gluon.jit
def staged(x, n):
    lanes = gl.arange(0, 256, ROW)
    for row in range(n):
        with gl.amd.warp_pipeline_stage("load"):
            values = cdna3.buffer_load(x, row * 256 + lanes)
        with gl.amd.warp_pipeline_stage("store"):
            cdna3.buffer_store(values * 2, x, row * 256 + lanes)


def test_stages_of_a_warp_pipeline_run_in_order():
    x = normal(3, 256)
    staged[(1,)](doubled := x.clone(), 3)
    assert torch.equal(doubled, x * 2)
