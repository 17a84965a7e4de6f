"""Tests that all pass as written. Those named `faulty` hide a fault, and the others must stay silent under --explore.

Most state narrow limits, only so that their whole search is short.
"""

import ctypes
import os
import threading

import pytest
import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.triton_san(limits={"@context": "fixed", "literal": "fixed", "@keyword": "fixed"})

FIXED = {"@random": "fixed"}


def nothing_but(*families, **limits):
    others = {"@random", "@values", "@table", "@dtype", "@keyword", "@axis", "@context", "@gradient", "literal"}
    stated = {family: {} if family in families else "fixed" for family in others}
    return pytest.mark.triton_san(limits=stated | limits, contiguous=True)


def only(**limits):
    return pytest.mark.triton_san(limits=FIXED | limits, contiguous=True)


@triton.jit
def unmasked(x_ptr, y_ptr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + i, tl.load(x_ptr + i))


@triton.jit
def masked(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + i, tl.load(x_ptr + i, mask=i < n, other=0.0), mask=i < n)


@triton.jit
def by_rows(x_ptr, y_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK
    tl.store(y_ptr + at + tl.arange(0, BLOCK), tl.load(x_ptr + at + tl.arange(0, BLOCK)))


@triton.jit
def exponential(x_ptr, y_ptr, scale, NORMALISE: tl.constexpr):
    weights = tl.exp(tl.load(x_ptr + tl.arange(0, 64)).to(tl.float32) * scale)
    tl.store(y_ptr + tl.arange(0, 64), weights / tl.sum(weights) if NORMALISE else weights)


@triton.jit
def with_total(x_ptr, total_ptr, n):
    tl.store(total_ptr, n + 0 * tl.load(x_ptr + tl.program_id(0)))


@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 64})], key=[])
@triton.jit
def tuned(x_ptr, y_ptr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + i, tl.load(x_ptr + i))


def careless_copy(x):
    y = x.new_empty(x.shape)
    unmasked[(triton.cdiv(x.numel(), 64),)](x, y, BLOCK=64)
    return y


def dense_copy(x):
    y = x.new_empty(x.shape)
    masked[(triton.cdiv(x.numel(), 64),)](x, y, x.numel(), BLOCK=64)
    return y


def row_copy(x):
    y = torch.empty_like(x)
    by_rows[(len(x),)](x, y, BLOCK=x.shape[1])
    return y


def exp(x, scale=1.0, normalise=False):
    y = torch.empty_like(x)
    exponential[(1,)](x, y, scale, normalise)
    return y


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return dense_copy(x.contiguous())

    @staticmethod
    def backward(ctx, dy):
        return dense_copy(dy)


@pytest.fixture
def matrix(shape):
    return torch.randn(shape, device="cuda")


@only(**{"shape[0]": "fixed", "shape[1]": {"min": 62, "max": 70}})
@pytest.mark.parametrize(("shape", "seed", "tolerance"), [((1, 64), 7, 1e-3)])
def test_faulty_size_from_a_fixture(matrix, seed, tolerance):
    torch.manual_seed(seed)
    torch.testing.assert_close(careless_copy(matrix), matrix, atol=tolerance, rtol=0)


@pytest.mark.triton_san(limits=FIXED)
def test_faulty_input():
    def add(first, second):
        return dense_copy(first.contiguous()) + dense_copy(second)

    first, second = torch.randn(2, 64, device="cuda"), torch.randn(2, 64, device="cuda")
    assert torch.equal(add(first, second), first + second)


@only()
def test_without_a_size():
    x = torch.tensor([0.5, 2.5], device="cuda")
    assert torch.equal(dense_copy(x), x)


@pytest.mark.triton_san(limits=FIXED)
def test_faulty_gradient_past_an_assert():
    x = torch.randn(64, device="cuda", requires_grad=True)
    y = Copy.apply(x)
    assert x.is_contiguous() and not y._backward_hooks  # an invented layout of the gradient takes a hook
    (y * 2).sum().backward()


@pytest.mark.triton_san(limits=FIXED, contiguous=True)
@pytest.mark.parametrize("scale", [1.0])
def test_faulty_scale(scale):
    x = torch.linspace(0, 1, 64, device="cuda")
    torch.testing.assert_close(exp(x, scale, normalise=True), (x * scale).softmax(0))


@only(n={"min": 64, "max": 80, "multiple": 16})
@pytest.mark.parametrize("n", [64])
def test_faulty_config(n):
    launch_tuned(torch.randn(n, device="cuda"))


def launch_tuned(x):
    tuned[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, torch.empty_like(x))


@only(rows={"min": 8, "multiple": 8})
@pytest.mark.parametrize("rows", [8])
def test_faulty_wrap_behind_a_slow_reference(rows):
    x = torch.randn(rows, 1024, device="cuda")
    expected = torch.stack([x[row] for row in range(rows)])
    expected = expected + 0 * (x @ x.T)[:, :1]
    torch.testing.assert_close(expected + sum(0 * row for row in x), row_copy(x))


def wide_grid(x):
    masked[(1, len(x))](x, torch.empty_like(x), 1, BLOCK=64)
    masked[(1, 1, len(x))](x, torch.empty_like(x), 1, BLOCK=64)


@only(n={"min": 4096, "multiple": 4096})
@pytest.mark.parametrize("n", [4096])
def test_faulty_grids(n):
    wide_grid(torch.ones(n, device="cuda"))


def copy_beside_a_workspace(x):
    workspace = torch.zeros(10, *x.shape, device="cuda")
    return row_copy(x) + workspace[0]


@only(rows={"min": 8, "multiple": 8, "max": 2**23})
@pytest.mark.parametrize("rows", [8])
def test_card_is_too_small_for_the_wrap(rows):
    copy_beside_a_workspace(torch.randn(rows, 1024, device="cuda"))


def store_total(x):
    with_total[(len(x),)](x, x.new_empty(1), len(x))


@only(n={"max": 2})
@pytest.mark.parametrize("n", [1])
def test_racy_with_two_programs(n):
    store_total(torch.ones(n, device="cuda"))


@pytest.mark.triton_san(contiguous=True)
def test_expected_result_overflows_too():
    x = torch.randn(64, device="cuda", dtype=torch.float16)
    torch.testing.assert_close(exp(x).float(), x.float().exp(), atol=0.1, rtol=0.1)


@only(n={"min": 63, "max": 66})
@pytest.mark.parametrize("n", [64])
def test_refusals(n):
    y = careless_copy(torch.randn(n, device="cuda"))
    if n == 63:
        pytest.skip("too short")
    y.view(-1, 64)


@pytest.mark.parametrize("n", [64])
def test_own_launch(n):
    x = torch.randn(n, device="cuda")
    unmasked[(triton.cdiv(n, 64),)](x, torch.empty_like(x), BLOCK=64)


@pytest.mark.triton_san(limits=FIXED | {"n": {"min": 63, "max": 66}}, contiguous=True)
@pytest.mark.parametrize("n", [64])
def test_crashes(n):
    os.environ["LEFT_BEHIND"] = str(n)
    if n == 63:
        ctypes.string_at(0)
    if n == 65:
        os._exit(3)
    dense_copy(torch.randn(n, device="cuda"))


@pytest.mark.triton_san(limits=FIXED | {"n": {"min": 64, "max": 65}}, contiguous=True, budget=24)
@pytest.mark.parametrize("n", [64])
def test_hangs(n):
    if n == 65:
        threading.Event().wait()
    dense_copy(torch.randn(n, device="cuda"))


def test_nothing_is_left_behind():
    assert os.environ.get("LEFT_BEHIND", "64") == "64"


@pytest.mark.parametrize("n", [64])
def test_limited_by_the_project(n):
    careless_copy(torch.randn(n, device="cuda"))


def fussy_reference(x):
    if len(x) % 2:
        raise NotImplementedError("the reference takes pairs")
    return x


def other_careless_copy(x):
    unmasked_too[(triton.cdiv(x.numel(), 64),)](x, BLOCK=64)


@triton.jit
def unmasked_too(x_ptr, BLOCK: tl.constexpr):
    tl.store(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 0.0)


@only(n={"min": 64, "max": 65})
@pytest.mark.parametrize("n", [64])
def test_faulty_before_its_reference_fails(n):
    other_careless_copy(x := torch.randn(n, device="cuda"))
    fussy_reference(x)


@only(n={"min": 64, "max": 65})
@pytest.mark.parametrize("n", [64])
def test_we_fail(n):
    dense_copy(torch.randn(n, device="cuda"))
    if n == 65:
        torch.cuda.cudart()
