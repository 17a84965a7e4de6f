"""For each family of inputs, a passing test whose fault only that family shows. The `clean` ones must stay silent."""

import pytest
import torch
import triton
import triton.language as tl
from explorable import dense_copy, masked, nothing_but


@triton.jit
def root(x_ptr, y_ptr, SHIFT: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, 64) + SHIFT)
    tl.store(y_ptr + tl.arange(0, 64), tl.sqrt(tl.abs(x)))


@triton.jit
def gather(x_ptr, index_ptr, y_ptr):
    tl.store(y_ptr + tl.program_id(0), tl.load(x_ptr + tl.load(index_ptr + tl.program_id(0)) - 1))


@triton.jit
def step(x_ptr, y_ptr):
    x = tl.load(x_ptr + tl.arange(0, 64))
    tl.store(y_ptr + tl.arange(0, 64), tl.where(x < 0.75, 0.0, (x - 0.75) / (x - 0.75)))


def roots(x, shift: bool = False, head_first=False):
    root[(1,)](x, y := torch.empty_like(x), int(shift) + 2 * head_first)
    return y


@nothing_but("@keyword")
def test_keyword():
    roots(torch.randn(64, device="cuda"))


@nothing_but("@dtype")
def test_type():
    roots(torch.randn(64, device="cuda"))


@triton.jit
def fill(out_ptr, n, WIDE: tl.constexpr):
    tl.static_assert(not WIDE)
    tl.store(out_ptr, n.to(tl.float32))


def count(x, wide=False):
    fill[(1,)](x, len(x), wide)


@nothing_but("@keyword", n={"min": 1, "max": 2})
@pytest.mark.parametrize("n", [2])
def test_one(n):
    count(torch.ones(n, device="cuda"))


def add_both(x, bias, residual):
    y = dense_copy(x)
    return y + misspelt if bias and residual else y  # noqa: F821


@nothing_but()
@pytest.mark.parametrize(("bias", "residual"), [(True, False), (False, True)])
def test_flags(bias, residual):
    add_both(torch.ones(64, device="cuda"), bias, residual)


def along(x, dim):
    return dense_copy(x).sum(dim) * (1 // (dim + 1))


@nothing_but("@axis")
def test_axis():
    along(torch.ones(2, 64, device="cuda"), 1)


def by_samples(x):
    return dense_copy(x) * (x.numel() // len(x))


@nothing_but(rows={"max": 2})
@pytest.mark.parametrize("rows", [2])
def test_empty(rows):
    by_samples(torch.ones(rows, 64, device="cuda"))


@nothing_but(rows={"max": 2})
@pytest.mark.parametrize("rows", [2])
def test_clean_as_the_reference_refuses(rows):
    x = torch.ones(rows, 64, device="cuda")
    torch.testing.assert_close(by_samples(x), 64 * x * x.amax(0))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.empty_like(x).copy_(2 * dense_copy(x.contiguous()))

    @staticmethod
    def backward(ctx, dy):
        return 2 * dense_copy(dy.contiguous())


def seeded_like(tensor):
    torch.manual_seed(0)
    return torch.randn_like(tensor)


@pytest.mark.triton_san(limits=dict.fromkeys(["@random", "@context", "@keyword", "@gradient", "literal"], "fixed"))
def test_clean_with_a_draw_that_follows_the_layout():
    x = torch.randn(4, 16, device="cuda", requires_grad=True)
    doubled = Doubled.apply(x)
    gradient = seeded_like(doubled)
    doubled.backward(gradient)
    torch.testing.assert_close(x.grad, 2 * seeded_like(x))


def look_up(x, index):
    gather[(len(index),)](x, index, x.new_empty(len(index)))


@nothing_but("@table")
def test_table():
    torch.manual_seed(0)
    look_up(torch.ones(1000, device="cuda"), torch.randint(1000, (4,), device="cuda"))


@nothing_but(rows={"max": 33})
@pytest.mark.parametrize("rows", [32])
def test_clean_with_literal_indices(rows):
    look_up(torch.ones(rows, device="cuda"), torch.tensor([1, 30], device="cuda"))


def steps(x):
    step[(1,)](x, torch.empty_like(x))


@nothing_but("@values")
def test_values():
    steps(torch.randn(64, device="cuda"))


@triton.jit
def keep_above(x_ptr, y_ptr, limit):
    x = tl.load(x_ptr + tl.arange(0, 64))
    tl.store(y_ptr + tl.arange(0, 64), tl.where(x >= limit, x, 0))


@triton.jit
def pick_unless_first(x_ptr, index_ptr, y_ptr):
    index = tl.load(index_ptr + tl.arange(0, 4))
    tl.store(y_ptr + tl.arange(0, 4), tl.load(x_ptr + index, index > 0, other=0))


def launched(kernel, *inputs, rest=()):
    kernel[(1,)](*inputs, y := torch.empty(len(inputs[-1]), device="cuda"), *rest)
    return y


@nothing_but("@values")
def test_wrong_at_a_limit():
    x = torch.randn(64, device="cuda")
    torch.testing.assert_close(launched(keep_above, x, rest=[0.3]), x * (x > 0.3))


@nothing_but("@table")
def test_wrong_at_an_index():
    torch.manual_seed(0)
    x, index = torch.randn(1000, device="cuda"), torch.randint(1000, (4,), device="cuda")
    torch.testing.assert_close(launched(pick_unless_first, x, index), x[index])


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return dense_copy(x)

    @staticmethod
    def backward(ctx, dy):
        return dy * (1 // int(dy.min() == dy.max()))


@nothing_but("@gradient")
def test_gradient():
    Copy.apply(torch.ones(64, device="cuda", requires_grad=True)).sum().backward()


workspaces = []


@triton.jit
def clear(out_ptr):
    tl.store(out_ptr + tl.program_id(0), 0.0)


def with_workspace(x):
    workspaces.append(torch.empty_like(x))
    clear[(len(x),)](workspaces[0])


@nothing_but("@context", n={"min": 16, "max": 32, "multiple": 16})
@pytest.mark.parametrize("n", [16])
def test_second_call(n):
    with_workspace(torch.ones(n, device="cuda"))


def in_pieces(x):
    y = torch.empty_like(x)
    for piece in x.split(1 << 16):
        masked[(triton.cdiv(len(piece), 64),)](piece, y, len(piece), BLOCK=64)
    return y


@nothing_but(n={"min": 4096, "max": 1 << 18, "multiple": 4096})
@pytest.mark.parametrize("n", [4096])
def test_second_launch(n):
    in_pieces(torch.ones(n, device="cuda")).sum()


@triton.jit
def slope_of_norm(x_ptr, y_ptr, n):
    lanes = tl.arange(0, 64)
    x = tl.load(x_ptr + lanes, lanes < n, other=0)
    scale = 1 / tl.sqrt(tl.sum(x * x) + 1e-6)
    tl.store(y_ptr + lanes, scale - x * tl.sum(x) * scale * scale * scale, lanes < n)


@nothing_but(n={"max": 60})
@pytest.mark.parametrize("n", [60])
def test_clean_where_only_an_epsilon_is_left(n):
    x = torch.rand(n, device="cuda") / 10 + 0.1
    expected = (1 - x * x.sum() / x.square().sum()) / x.norm()
    torch.testing.assert_close(launched(slope_of_norm, x, rest=[n]), expected, rtol=1e-4, atol=1e-5)


@triton.jit
def cube(x_ptr, y_ptr):
    x = tl.load(x_ptr + tl.arange(0, 64))
    tl.store(y_ptr + tl.arange(0, 64), x * x * x)


def cubes(x):
    cube[(1,)](x, torch.empty_like(x))


@nothing_but("@random")
def test_overflow():
    cubes(torch.randn(64, device="cuda", dtype=torch.float16))


@nothing_but("@random")
def test_clean_as_the_reference_overflows_first():
    x = torch.randn(64, device="cuda", dtype=torch.float16)
    x.pow(3)
    cubes(x)


@triton.jit
def row_sums(x_ptr, y_ptr):
    rows = tl.arange(0, 32)
    tl.store(y_ptr + rows, tl.sum(tl.load(x_ptr + rows[:, None] * 64 + tl.arange(0, 64)), 1).to(tl.float32))


@nothing_but("@dtype")
def test_narrow_sum():
    x = torch.randn(32, 64, device="cuda")
    assert torch.cosine_similarity(launched(row_sums, x), x.float().sum(1), dim=0) > 0.999
