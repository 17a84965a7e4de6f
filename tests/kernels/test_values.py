"""Overflow, unwritten values, division by zero, hints and assertions: when they fire, and when they must not."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.only("asan")

BIG = 1 << 30


def marked(found):
    """The kind of each finding, and the text that it underlines."""
    frames = [(finding.kind, finding.sites[0].stack[0]) for finding in found]
    return sorted((kind, frame.source[frame.column - 1 : frame.end_column - 1]) for kind, frame in frames)


@triton.jit(noinline=True)
def row_start(row, stride):
    return row * stride


@triton.jit
def wrap(x_ptr, index_ptr, out_ptr, stride, back, HOW: tl.constexpr):
    """Four strides of 2**30 wrap round to zero, so most of these stay in bounds."""
    lane, four = tl.arange(0, 4), tl.load(index_ptr)
    pointers, mask = x_ptr + lane, lane >= 0
    if HOW == "tile":
        pointers = x_ptr + lane * 4 * stride
    elif HOW == "widened too late":
        pointers += (four * stride).to(tl.int64)
    elif HOW == "loaded tile":
        pointers = x_ptr + tl.load(index_ptr + lane) * stride
    elif HOW == "helper":
        pointers += row_start(four, stride)
    elif HOW == "scalar in a loop":
        offset = 0
        for _ in range(four):
            offset += stride
        pointers += offset
    elif HOW == "tile in a loop":
        offsets = lane
        for _ in range(four):
            offsets += stride
        pointers = x_ptr + offsets
    elif HOW == "step of a pointer":
        for _ in range(four):
            pointers += four * stride
    elif HOW == "branch":
        if tl.load(index_ptr + 1) > 0:
            tl.store(out_ptr, 0)
            pointers = x_ptr + (lane + four * stride)
    elif HOW == "where":
        pointers = x_ptr + tl.where(lane == 2, four * stride, 0)
    elif HOW == "quotient":
        pointers += four * stride // stride
    elif HOW == "comes back":
        pointers = pointers - back + four * stride
    elif HOW == "start of a loop":
        for offset in range(four * stride, 2):
            tl.store(out_ptr + offset, 0)
    elif HOW == "integer address":
        pointers = (x_ptr.to(tl.int64) + four * stride).to(tl.pointer_type(tl.float32)) + lane
    elif HOW == "long chain":
        offset = four - 4
        for _ in tl.static_range(1024):
            offset += stride >> 8
        pointers += offset
    elif HOW == "int16":
        pointers += four.to(tl.int16) * (stride >> 16).to(tl.int16)
    elif HOW == "undone":
        pointers += four * stride - (four + tl.load(index_ptr + 1) - 4) * stride
    elif HOW == "masked":
        pointers, mask = x_ptr + lane * 4 * stride, lane == 0
    elif HOW == "not chosen":
        pointers = x_ptr + tl.where(lane > 9, four * stride, lane)
    elif HOW == "unsigned":
        pointers += (four.to(tl.uint32) * stride.to(tl.uint32)).to(tl.int32)
    elif HOW == "modulo":
        pointers += four * stride % 3
    elif HOW == "random":
        pointers = x_ptr + (tl.rand(four, lane * stride) * 4).to(tl.int32)
    elif HOW == "only a value":
        tl.store(out_ptr + lane, lane * stride)
    elif HOW == "mask wraps":
        mask = lane + (stride - 1 + stride) > 0
        pointers = x_ptr + lane * 100
    tl.store(out_ptr + lane, tl.load(pointers, mask=mask, other=0))


@pytest.mark.parametrize(
    ("how", "expression"),
    [
        ("tile", "lane * 4 * stride"),
        ("widened too late", "four * stride"),
        ("loaded tile", "tl.load(index_ptr + lane) * stride"),
        ("helper", "row * stride"),
        ("scalar in a loop", "offset += stride"),
        ("tile in a loop", "offsets += stride"),
        ("step of a pointer", "four * stride"),
        ("branch", "four * stride"),
        ("where", "four * stride"),
        ("quotient", "four * stride"),
        ("comes back", "four * stride"),
        ("start of a loop", "four * stride"),
        ("integer address", "four * stride"),
        ("long chain", "offset += stride >> 8"),
        ("int16", "four.to(tl.int16) * (stride >> 16).to(tl.int16)"),
        *((how, None) for how in ("undone", "masked", "not chosen", "unsigned", "modulo", "random", "only a value")),
        ("mask wraps", None),
    ],
)
def test_overflow(how, expression, found):
    wrap[(1,)](torch.ones(8), torch.full((4,), 4, dtype=torch.int32), torch.zeros(4), BIG, 4 * BIG, how)
    assert marked(found) == ([("integer-overflow", expression)] if expression else [])


@triton.jit
def leak(x_ptr, out_ptr, n, HOW: tl.constexpr):
    lane = tl.arange(0, 16)
    live = lane < n
    x = tl.load(x_ptr + lane, mask=live)
    square = out_ptr + lane[:, None] * 16 + lane[None, :]
    if HOW == "stored":
        tl.store(out_ptr + lane, x + 1)
    elif HOW == "address":
        tl.store(out_ptr + x.to(tl.int32) + lane, 1.0)
    elif HOW == "loop":
        total = tl.zeros((16,), tl.float32)
        for _ in range(n):
            total += x
        tl.store(out_ptr, tl.max(total))
    elif HOW == "backward scan":
        tl.store(out_ptr + lane, tl.cumsum(x, reverse=True), mask=live)
    elif HOW == "dot":
        tl.store(square, tl.dot(x[None, :] + tl.zeros((16, 16), tl.float32), tl.full((16, 16), 1.0, tl.float32)))
    elif HOW == "atomic":
        tl.atomic_add(out_ptr + lane, x)
    elif HOW == "forward scan":
        tl.store(out_ptr + lane, tl.cumsum(x), mask=live)
    elif HOW == "narrower mask":
        tl.store(out_ptr + lane, x, mask=lane + 1 < n)
    elif HOW == "times the mask":
        tl.store(out_ptr, tl.sum(x * live))
    elif HOW == "and the mask":
        tl.store(out_ptr, tl.sum(tl.where((x > 0) & live, 1.0, 0.0)))
    elif HOW == "plus minus infinity":
        tl.store(out_ptr, tl.sum(tl.exp(x + tl.where(live, 0.0, float("-inf")))))
    elif HOW == "plus minus one":
        tl.store(out_ptr, tl.sum(tl.exp(x + tl.where(live, 0.0, -1.0))))
    elif HOW == "dot with zeros":
        zeros_below = tl.where(live[:, None], tl.full((16, 16), 1.0, tl.float32), 0.0)
        tl.store(square, tl.dot(x[None, :] + tl.zeros((16, 16), tl.float32), zeros_below))
    elif HOW == "dot, rows masked":
        product = tl.dot(x[:, None] + tl.zeros((16, 16), tl.float32), tl.full((16, 16), 1.0, tl.float32))
        tl.store(square, product, mask=live[:, None])


@pytest.mark.parametrize(
    ("how", "leaks"),
    [
        *((how, True) for how in ("stored", "address", "loop", "backward scan", "dot", "atomic", "plus minus one")),
        *((how, False) for how in ("forward scan", "narrower mask", "times the mask", "and the mask")),
        *((how, False) for how in ("dot with zeros", "dot, rows masked", "plus minus infinity")),
    ],
)
def test_masked_lanes_without_other(how, leaks, found):
    leak[(1,)](torch.ones(16), torch.zeros(256), 16, how)
    assert found == []
    leak[(1,)](torch.ones(16), torch.zeros(256), 11, how)
    assert marked(found) == [("uninitialized-value", "tl.load(x_ptr + lane, mask=live)")] * leaks


@triton.jit
def copy(x_ptr, out_ptr, start, n):
    lane = tl.arange(0, 64)
    tl.store(out_ptr + lane, tl.load(x_ptr + start + lane, mask=lane < n, other=0), mask=lane < n)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32, torch.int64])
@pytest.mark.parametrize("writer", ["torch", "numpy", "kernel"])
def test_any_write_counts(dtype, writer, found):
    x, ones, out = torch.empty(64, dtype=dtype), torch.ones(64, dtype=dtype), torch.zeros(64, dtype=dtype)
    if writer == "kernel":
        copy[(1,)](ones, x, 0, 37)
    else:
        (x if writer == "torch" else x.numpy())[:37] = 1
    copy[(1,)](x, out, 0, 37)
    assert found == []
    copy[(1,)](x, out, 0, 64)
    assert [(finding.kind, finding.sites[0].argument) for finding in found] == [("uninitialized-value", "x_ptr")]
    assert out[:37].eq(1).all() and out[40:].eq(0).all()


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty_like(torch.ones(64)),
        lambda: torch.ones(1).new_empty(64),
        lambda: torch.empty_strided((64,), (1,)),
        lambda: torch.empty(0).resize_(64),
        lambda: torch.ones(1).new(8, 8),
        lambda: torch.ones(1).new(torch.Size([64])),
        lambda: torch.cuda.FloatTensor(64),
        lambda: torch.Tensor(8, 8),
    ],
)
def test_relatives_of_empty(allocate, found):
    x = allocate()
    copy[(1,)](x, x.new_zeros(64), 0, 64)
    assert [finding.kind for finding in found] == ["uninitialized-value"]


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.ones(64).resize_(8).resize_(64),
        lambda: torch.ones(1).new([1.0] * 64),
        lambda: torch.cuda.FloatTensor([1] * 64),
        lambda: torch.Tensor([1] * 64),
    ],
)
def test_the_same_functions_can_give_written_values(allocate, found):
    x = allocate()
    out = x.new_zeros(64)
    copy[(1,)](x, out, 0, 64)
    assert found == [] and out.eq(1).all()


def test_huge_empty_is_cheap_and_still_watched(found):
    def resident():
        return np.loadtxt("/proc/self/statm")[1] * 4096

    copy[(1,)](torch.empty(1 << 24), torch.zeros(64), 0, 0)
    before, x = resident(), torch.empty(1 << 30)
    x[1 << 29 : (1 << 29) + 64] = 1
    copy[(1,)](x, torch.zeros(64), 1 << 29, 64)
    assert found == []
    copy[(1,)](x, torch.zeros(64), 1 << 28, 64)
    assert [finding.kind for finding in found] == ["uninitialized-value"]
    assert resident() - before < 64 << 20


@triton.jit
def count(total_ptr):
    tl.atomic_add(total_ptr, 1)


def test_atomic_on_empty_starts_from_zero(found):
    total = torch.empty(1, dtype=torch.int32)
    count[(5,)](total)
    assert marked(found) == [("uninitialized-value", "tl.atomic_add(total_ptr, 1)")]
    assert total.item() == 5


@triton.jit
def discard(x_ptr, out_ptr, n, HOW: tl.constexpr):
    lane = tl.arange(0, 16)
    x, live = tl.load(x_ptr + lane), lane < n
    square = out_ptr + lane[:, None] * 16 + lane[None, :]
    if HOW == "times zero":
        tl.store(out_ptr + lane, x * live)
    elif HOW == "plus minus infinity":
        tl.store(out_ptr, tl.sum(tl.exp(x + tl.where(live, 0.0, float("-inf")))))
    elif HOW == "dot with zeros":
        zeros_below = tl.where(live[:, None], tl.full((16, 16), 1.0, tl.float32), 0.0)
        tl.store(square, tl.dot(x[None, :] + tl.zeros((16, 16), tl.float32), zeros_below))
    elif HOW == "selected away":
        tl.store(out_ptr + lane, tl.where(live, x, 0.0))
    elif HOW == "tested for NaN":
        tl.store(out_ptr + lane, tl.where(x != x, 0.0, x))


def empty_with_nan(size, dtype=torch.float32):
    return torch.empty(size, dtype=dtype).fill_(torch.nan)


@pytest.mark.parametrize("allocate", [torch.empty, empty_with_nan])
@pytest.mark.parametrize("how", ["times zero", "plus minus infinity", "dot with zeros", "selected away"])
def test_an_unwritten_float_may_be_a_nan(how, allocate, found):
    x, out = allocate(16), torch.zeros(256)
    x[:11] = 1
    discard[(1,)](x, out, 11, how)
    is_faulty = how != "selected away"
    assert marked(found) == [("uninitialized-value", "tl.load(x_ptr + lane)")] * is_faulty
    assert out.isnan().any() == (is_faulty and allocate is empty_with_nan)


def test_an_unwritten_integer_times_zero_is_zero(found):
    x = torch.empty(16, dtype=torch.int32)
    x[:11] = 1
    discard[(1,)](x, torch.zeros(256), 11, "times zero")
    assert found == []


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_fill_with_nan_stays_one_and_may_be_tested_for(dtype, found):
    x = empty_with_nan(16, dtype)
    assert x.isnan().all()
    discard[(1,)](x, torch.zeros(256), 0, "tested for NaN")
    assert found == []


def test_the_nan_that_torch_fills_in_is_unwritten_too(found):
    torch._C._set_deterministic_algorithms(True)
    try:
        x = torch.empty(64)
    finally:
        torch._C._set_deterministic_algorithms(False)
    assert x.isnan().all()
    copy[(1,)](x, torch.zeros(64), 0, 64)
    assert [finding.kind for finding in found] == ["uninitialized-value"]


@pytest.mark.parametrize("held", [8, 9])
def test_what_resize_adds_is_unwritten(held, found):
    x, out = torch.ones(held).resize_(64), torch.zeros(64)
    copy[(1,)](x, out, 0, held)
    assert found == [] and out[:held].eq(1).all()
    copy[(1,)](x, out, 0, held + 1)
    assert [finding.sites[1].lanes for finding in found] == [[[held, held]]]


@pytest.mark.parametrize(
    ("narrow", "wide", "written"),
    [
        (torch.int32, torch.int64, slice(0, None, 2)),
        (torch.int32, torch.int64, slice(1, None, 2)),
        (torch.int16, torch.int32, slice(7)),
    ],
)
def test_a_wide_load_over_a_half_written_word(narrow, wide, written, found):
    x = torch.empty(128, dtype=narrow)
    x[written] = 1
    copy[(1,)](x.view(wide), torch.zeros(64, dtype=wide), 3, 1)
    assert [finding.kind for finding in found] == ["uninitialized-value"]


@triton.jit
def swap(x_ptr, out_ptr, n, HOW: tl.constexpr):
    lane = tl.arange(0, 4)
    if HOW == "maximum":
        old = tl.atomic_max(x_ptr + lane, 1.0 - lane, mask=lane < n)
    else:
        old = tl.atomic_xchg(x_ptr + lane, 1.0, mask=lane < n)
    if HOW != "unused":
        tl.store(out_ptr + lane, old, mask=(lane < n) | (HOW == "all lanes"))


@pytest.mark.parametrize(
    ("how", "allocate", "message"),
    [
        ("all lanes", torch.zeros, "a masked-off lane of an atomic's result"),
        ("active lanes", torch.empty, "a value that nothing wrote"),
        ("active lanes", torch.zeros, None),
        ("maximum", torch.zeros, None),
        ("unused", torch.empty, None),
    ],
)
def test_what_an_atomic_returns(how, allocate, message, found):
    swap[(1,)](allocate(4), torch.zeros(4), 3, how)
    assert [finding.message[: len(message or "")] for finding in found] == [message] * bool(message)


@triton.jit
def take(x_ptr, out_ptr, shift, HOW: tl.constexpr):
    lane = tl.arange(0, 8)
    taken = tl.gather(tl.load(x_ptr + lane), lane + shift, 0)
    if HOW == "address":
        tl.store(out_ptr + taken, 1)
    else:
        tl.store(out_ptr + lane, taken, mask=(lane < 7) | (HOW == "value"))


@pytest.mark.parametrize(
    ("how", "shift", "strays"),
    [("value", 0, False), ("value", 1, True), ("masked", 1, False), ("masked", -1, True), ("address", 8, True)],
)
def test_gather(how, shift, strays, found):
    take[(1,)](torch.arange(8), torch.zeros(8, dtype=torch.int64), shift, how)
    assert marked(found) == [("out-of-bounds", "tl.gather(tl.load(x_ptr + lane), lane + shift, 0)")] * strays


@triton.jit
def divide(x_ptr, out_ptr, d, HOW: tl.constexpr):
    lane = tl.arange(0, 4)
    x = tl.load(x_ptr + lane)
    if HOW == "scalar address":
        tl.store(out_ptr + lane, tl.load(x_ptr + tl.program_id(0) // d + lane))
    elif HOW == "tile address":
        tl.store(out_ptr + lane % d, 1)
    elif HOW == "sum":
        tl.store(out_ptr, tl.sum(12 // x))
    elif HOW == "start of a loop":
        for at in range(8 // d, 4):
            tl.store(out_ptr + at, 1)
    elif HOW == "guarded":
        tl.store(out_ptr + lane, tl.where(x != 0, 12 // x, 0))
    elif HOW == "masked":
        tl.store(out_ptr + lane, 12 % x, mask=x > 0)
    elif HOW == "times a flag":
        tl.store(out_ptr + lane, x // d * (d != 0))
    elif HOW == "lowest by minus one":
        tl.store(out_ptr + lane, (x - x + -(2**31)) // (d - 1))


@pytest.mark.parametrize(
    ("how", "expression"),
    [
        ("scalar address", "tl.program_id(0) // d"),
        ("tile address", "lane % d"),
        ("sum", "12 // x"),
        ("start of a loop", "8 // d"),
        *((how, None) for how in ("guarded", "masked", "times a flag", "lowest by minus one")),
    ],
)
def test_division(how, expression, found):
    divide[(1,)](torch.tensor([3, 0, 2, 1], dtype=torch.int32), torch.zeros(4, dtype=torch.int32), 0, how)
    assert marked(found) == ([("division-by-zero", expression)] if expression else [])


@triton.jit
def divide_and_stride(x_ptr, out_ptr, d, stride, HOW: tl.constexpr):
    lane, quotient = tl.arange(0, 8), 1 // d
    if HOW == "shifts":
        x = tl.load(x_ptr + (quotient + lane * stride))
    elif HOW == "scales":
        x = tl.load(x_ptr + quotient * lane * stride)
    else:
        x = tl.load(x_ptr + quotient + lane * stride, mask=quotient < 0, other=0)
    tl.store(out_ptr + lane, x)


@pytest.mark.parametrize(
    ("how", "stride", "strays"), [("shifts", 2, True), ("shifts", 1, False), ("scales", 2, False), ("masks", 2, False)]
)
def test_derailed_access_is_also_out_of_bounds_if_no_quotient_would_help(how, stride, strays, found):
    divide_and_stride[(1,)](torch.zeros(8), torch.zeros(8), 0, stride, how)
    assert [finding.kind for finding in found] == ["division-by-zero", *["out-of-bounds"] * strays]
    assert not strays or found[1].message == "load spans 15 elements, and the storage of `x_ptr` has only 8"


@triton.jit
def hint(x_ptr, out_ptr, HOW: tl.constexpr):
    lane = tl.arange(0, 8)
    x = tl.load(x_ptr + lane)
    if HOW == "multiple":
        x = tl.multiple_of(x + lane, 4)
    elif HOW == "contiguous":
        x = tl.max_contiguous(x, 4)
    elif HOW == "constant":
        x = tl.max_constancy(x, 4)
    else:
        x = tl.load(tl.multiple_of(x_ptr + x + lane, 16))
    tl.store(out_ptr + lane, x)


@pytest.mark.parametrize(
    ("how", "true", "false", "evidence"),
    [
        ("multiple", [4] * 8, [4] * 4 + [5] * 4, "9 is not a multiple of 4"),
        ("contiguous", [3, 4, 5, 6, 0, 1, 2, 3], [3, 4, 5, 6, 7, 0, 1, 2], "0 follows 7"),
        ("constant", [1, 1, 1, 1, 5, 5, 5, 5], [1, 1, 1, 5, 5, 5, 5, 5], "5 follows 1"),
        ("pointer", [4] * 4 + [-4] * 4, [0] * 4 + [-2] * 4, "8 bytes past a multiple of 16"),
    ],
)
def test_hints(how, true, false, evidence, found):
    hint[(1,)](torch.tensor(true, dtype=torch.int32), torch.zeros(8), how)
    assert found == []
    hint[(1,)](torch.tensor(false, dtype=torch.int32), torch.zeros(8), how)
    assert [finding.kind for finding in found] == ["false-hint"]
    assert evidence in found[0].message and "tl.m" in marked(found)[0][1]


@triton.jit
def insist(out_ptr, lock_ptr):
    pid = tl.program_id(0)
    while tl.atomic_cas(lock_ptr, 0, 1) != 0:
        pass
    tl.device_assert(tl.arange(0, 8) + pid < 8, "too far")
    tl.store(out_ptr + pid, 1)
    tl.atomic_xchg(lock_ptr, 0)


def test_assertion_stops_its_program_and_is_no_deadlock(found):
    out = torch.zeros(3)
    insist[(3,)](out, torch.zeros(1, dtype=torch.int32))
    (finding,) = found
    assert (finding.kind, finding.message) == ("assertion", "assertion failed: too far")
    assert finding.sites[0].lanes[-1][1] == 7
    assert out[1:].tolist() == [0, 0]
