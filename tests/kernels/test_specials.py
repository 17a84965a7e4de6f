"""NaNs and infinities: which operation is blamed, and when none must be."""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

pytestmark = pytest.mark.only("asan")

INF, NAN = math.inf, math.nan
MADE, OVERFLOW = "nan-origin", "float-overflow"


def marked(found):
    """The kind of each finding, and the text that it underlines."""
    frames = [(finding.kind, finding.sites[0].stack[0]) for finding in found]
    return sorted((kind, frame.source[frame.column - 1 : frame.end_column - 1]) for kind, frame in frames)


def ones_with(*values, dtype=torch.float32):
    """16 lanes, of which those from 5 on have the values."""
    x = torch.ones(16, dtype=dtype)
    x[5 : 5 + len(values)] = torch.tensor(values, dtype=dtype)
    return x


@triton.jit(noinline=True)
def ratio(top, bottom):
    return top / bottom


@triton.jit
def chain(fade, total, next_fade, next_total):
    return fade * next_fade, total * next_fade + next_total


@triton.jit
def compute(x_ptr, y_ptr, out_ptr, steps, HOW: tl.constexpr):
    lane = tl.arange(0, 16)
    x, y = tl.load(x_ptr + lane), tl.load(y_ptr + lane)
    if HOW == "divide":
        z = x / y + 1
    elif HOW == "multiply":
        z = tl.abs(x * y)
    elif HOW == "logarithm":
        z = tl.log(x) - y
    elif HOW == "library":
        z = libdevice.pow(x, y)
    elif HOW == "saturated":
        z = tl.minimum(x * y, 5.0) + tl.sigmoid(x) + tl.where(x > 2, 0.0, x * x)
    elif HOW == "sum":
        z = y + tl.sum(x)
    elif HOW == "maximum":
        z = y + tl.max(x * y)
    elif HOW == "scan":
        z = tl.where(lane < steps, tl.associative_scan((x, y), 0, chain)[1], 0.0)
    elif HOW == "loop":
        z = y
        for _ in range(steps):
            z = z * x
    elif HOW == "helper":
        z = y + ratio(tl.load(x_ptr + 5), tl.load(y_ptr + 5))
    elif HOW == "moved":
        z = tl.where(lane < steps, tl.gather(tl.flip(x / y, 0), lane ^ 1, 0), 0.0)
    elif HOW == "half":
        z = (x * y).to(tl.float16).to(tl.float32)
    elif HOW == "fp8":
        z = (x / y).to(tl.float8e4nv).to(tl.float32)
    elif HOW == "integer":
        z = x.to(tl.int32).to(tl.float16).to(tl.float32)
    tl.store(out_ptr + lane, z, mask=lane != 15)


@pytest.mark.parametrize(
    ("how", "x", "y", "steps", "expected"),
    [
        ("divide", [0], [0], 0, (MADE, "x / y", "in lane 5, 0 / 0 is NaN")),
        ("divide", [3], [0], 0, (OVERFLOW, "x / y", "in lane 5, 3 / 0 is inf")),
        ("divide", [NAN, INF], [0, 2], 0, None),
        ("divide", [1] * 10 + [0], [1] * 10 + [0], 0, None),  # the lane is masked
        ("multiply", [0], [-INF], 0, (MADE, "x * y", "in lane 5, 0 * -inf is NaN")),
        ("multiply", [NAN], [0], 0, (MADE, "x * y", "in lane 5, NaN * 0 is NaN")),
        ("multiply", [NAN, 0], [2, 2], 0, None),
        ("multiply", [1e30], [1e10], 0, (OVERFLOW, "x * y", "in lane 5, 1e+30 * 1e+10 is inf in float32")),
        ("logarithm", [0], [1], 0, None),
        ("logarithm", [-2], [1], 0, (MADE, "tl.log(x)", "in lane 5, log(-2) is NaN")),
        ("logarithm", [0], [-INF], 0, (MADE, "tl.log(x) - y", "in lane 5, -inf - -inf is NaN")),
        ("library", [-2], [0.5], 0, (MADE, "libdevice.pow(x, y)", "in lane 5, pow(-2, 0.5) is NaN")),
        ("saturated", [1e30, -200], [1e30], 0, None),
        ("sum", [INF, -INF], [1], 0, (MADE, "tl.sum(x)", None)),
        ("sum", [3e38, 3e38], [1], 0, (OVERFLOW, "tl.sum(x)", "3e+38 + 3e+38 is inf in float32")),
        ("sum", [INF, INF], [1], 0, None),
        ("maximum", [0, -1e30], [INF, 1e30], 0, None),
        ("maximum", [1e30], [1e30], 0, (OVERFLOW, "x * y", None)),
        ("maximum", [INF, -1e30], [1, 1e30], 0, None),
        ("scan", [1e30, 1e30], [1], 6, None),
        ("scan", [1e30, 1e30], [1], 7, (OVERFLOW, "total * next_fade", None)),
        ("loop", [1e10], [1], 3, None),
        ("loop", [1e10], [1], 6, (OVERFLOW, "z * x", "in lane 5, 1e+30 * 1e+10 is inf in float32")),
        ("helper", [0], [0], 0, (MADE, "top / bottom", "0 / 0 is NaN")),
        ("moved", [0], [0], 11, None),
        ("moved", [0], [0], 12, (MADE, "x / y", "in lane 5, 0 / 0 is NaN")),
        ("half", [300], [300], 0, (OVERFLOW, "(x * y).to(tl.float16)", "in lane 5, 90000 as float16 is inf")),
        ("fp8", [0], [0], 0, (MADE, "x / y", None)),
        ("fp8", [1e9, 1], [1, 0], 0, None),  # it saturates
        ("integer", [70000], [1], 0, (OVERFLOW, "x.to(tl.int32).to(tl.float16)", None)),
    ],
)
def test_origin(how, x, y, steps, expected, found):
    compute[(1,)](ones_with(*x), ones_with(*y), torch.zeros(16), steps, how)
    if how == "integer":  # both conversions start at one column
        assert [finding.kind for finding in found] == [OVERFLOW]
        return
    assert marked(found) == ([expected[:2]] if expected else [])
    assert not expected or expected[2] in (None, found[0].sites[0].label)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_types(dtype, found):
    large = torch.finfo(dtype).max
    x, y = ones_with(large, 0, dtype=dtype), ones_with(2, INF, dtype=dtype)
    compute[(1,)](x, y, torch.zeros(16, dtype=dtype), 0, "multiply")
    assert marked(found) == [(OVERFLOW, "x * y"), (MADE, "x * y")]


def test_nan_is_found_in_a_stored_fp8(found):
    compute[(1,)](ones_with(0), ones_with(0), torch.zeros(16, dtype=torch.float8_e4m3fn), 0, "divide")
    (finding,) = found
    assert finding.kind == MADE and finding.sites[1].lanes == [[5, 5]] and "out_ptr[5]" in finding.notes[0]


@triton.jit
def product(a_ptr, b_ptr, out_ptr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(out_ptr + at, tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at)), mask=at < 240)


@pytest.mark.parametrize(
    ("in_a", "in_b", "expected"),
    [
        ({(2, 3): 0}, {(3, 4): INF}, (MADE, "in lane [2, 4], 0 * inf is NaN")),
        ({(2, 3): -1}, {(3, 4): INF, (7, 4): INF}, (MADE, "in lane [2, 4], -inf + inf is NaN")),
        ({(2, 3): 1e30}, {(3, 4): 1e30}, (OVERFLOW, None)),
        ({(2, 3): 0}, {(3, 4): NAN}, (MADE, "in lane [2, 4], 0 * NaN is NaN")),
        ({(15, 3): 0}, {(3, 4): NAN}, None),  # that row isn't stored
        ({(2, 3): 0}, {(3, 4): NAN, (7, 4): NAN}, None),  # the lane would be NaN anyway
        ({}, {(3, 4): INF}, None),
    ],
)
def test_dot(in_a, in_b, expected, found):
    a, b = torch.ones(2, 16, 16)
    for tile, values in ((a, in_a), (b, in_b)):
        for index, value in values.items():
            tile[index] = value
    product[(1,)](a, b, torch.zeros(16, 16))
    assert [finding.kind for finding in found] == ([expected[0]] if expected else [])
    assert not expected or expected[1] in (None, found[0].sites[0].label)


@triton.jit
def invert_in_place(x_ptr, rounds):
    at = x_ptr + tl.program_id(0) * 16 + tl.arange(0, 16)
    for _ in range(rounds):
        tl.store(at, tl.sqrt(tl.load(at)) - 2)


def test_a_kernel_that_works_in_place_is_traced_on_its_old_values_and_runs_once(found):
    x = torch.full((3000, 16), 1e4)
    x[1234, 7] = 1.0
    expected = (x.sqrt() - 2).sqrt() - 2
    invert_in_place[(3000,)](x, 2)
    (finding,) = found
    assert finding.sites[0].label == "in lane 7, sqrt(-1) is NaN"
    assert (finding.sites[0].program, finding.count) == ([1234, 0, 0], 1)
    torch.testing.assert_close(x, expected, equal_nan=True)


@triton.jit
def share_out(lock_ptr, left_ptr, total_ptr, peak_ptr):
    while tl.atomic_cas(lock_ptr, 0, 1) != 0:
        pass
    left = (tl.atomic_add(left_ptr, -1) - 1).to(tl.float32)
    tl.atomic_add(total_ptr, 1.0)
    tl.atomic_max(peak_ptr, 6.0 / left)
    tl.atomic_xchg(lock_ptr, 0)


def test_a_kernel_with_atomics_is_traced_on_what_they_returned_and_runs_once(found):
    lock, left, total = torch.zeros(1, dtype=torch.int32), torch.tensor([8], dtype=torch.int32), torch.zeros(1)
    share_out[(8,)](lock, left, total, torch.zeros(1))
    assert marked(found) == [(OVERFLOW, "6.0 / left")]
    assert (lock.item(), left.item(), total.item()) == (0, 0, 8)


@triton.jit
def add_up(x_ptr, total_ptr):
    tl.atomic_add(total_ptr, tl.load(x_ptr + tl.program_id(0)))


@pytest.mark.parametrize(
    ("values", "kind"), [([4e4, 4e4], OVERFLOW), ([INF, -INF], MADE), ([4e4, -4e4], None), ([INF, 4e4], None)]
)
def test_an_atomic_addition_is_an_operation(values, kind, found):
    add_up[(2,)](torch.tensor(values, dtype=torch.float16), torch.zeros(1, dtype=torch.float16))
    assert [finding.kind for finding in found] == [kind] * bool(kind)


def test_a_zero_that_no_gpu_promises_makes_no_second_finding(found):
    compute[(1,)](torch.ones(16), torch.ones(8), torch.zeros(16), 0, "divide")
    compute[(1,)](torch.ones(16), torch.empty(16), torch.zeros(16), 0, "divide")
    assert [finding.kind for finding in found] == ["out-of-bounds", "uninitialized-value"]
