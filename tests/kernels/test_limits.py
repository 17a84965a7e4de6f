"""A card's limits: warps, programs at once, `--fit`, and what a compiled kernel takes for granted."""

from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources

from triton_san import settings


@triton.jit
def fill(out_ptr, n, step, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out_ptr + i * step, 1.0, mask=i < n)


@triton.jit
def meet(count_ptr):
    tl.atomic_add(count_ptr, 1)
    while tl.atomic_add(count_ptr, 0) < tl.num_programs(0):
        pass


@triton.jit
def matmul(a_ptr, b_ptr, c_ptr, K, M: tl.constexpr, STEP: tl.constexpr):
    rows, steps = tl.arange(0, M), tl.arange(0, STEP)
    total = tl.zeros([M, M], tl.float32)
    for k in range(0, K, STEP):
        a = tl.load(a_ptr + rows[:, None] * K + k + steps[None, :])
        total = tl.dot(a, tl.load(b_ptr + (k + steps[:, None]) * M + rows[None, :]), total)
    tl.store(c_ptr + rows[:, None] * M + rows[None, :], total)


def zeros(count, dtype=torch.float32):
    return torch.zeros(count, dtype=dtype, device="cuda")


def multiply(kernel=matmul, start=0, **options):
    """Each stage takes 32 KiB."""
    operand = zeros(64 * 128 + 1, torch.float16)[start:]
    return kernel[(1,)](operand, operand, zeros(64 * 64), 128, M=64, STEP=128, **options)


def kinds(found):
    return [finding.kind for finding in found]


def tuned(function, option, values):
    return triton.autotune([triton.Config({}, **{option: value}) for value in values], key=[])(triton.jit(function.fn))


@pytest.fixture
def fit(monkeypatch):
    def choose(*archs):
        chosen = replace(settings.current(), fit=list(archs))
        monkeypatch.setattr(settings, "current", lambda: chosen)

    return choose


def test_too_many_warps(found):
    tuned(fill, "num_warps", [64, 32])[(1,)](zeros(8), 8, 1, 8)
    assert found == []
    with pytest.raises(OutOfResources):
        triton.jit(fill.fn)[(1,)](zeros(8), 8, 1, 8, num_warps=64)
    with pytest.raises(OutOfResources):
        tuned(fill, "num_warps", [64, 128])[(1,)](zeros(8), 8, 1, 8)
    assert kinds(found) == ["launch-limit"] * 2 and "needs 2048 threads" in found[0].message


def test_a_cooperative_grid_must_fit_the_card(found):
    meet[(264,)](zeros(1, torch.int32), num_warps=32, launch_cooperative_grid=True)
    assert found == []
    with pytest.raises(RuntimeError, match="too many blocks"):
        meet[(265,)](zeros(1, torch.int32), num_warps=32, launch_cooperative_grid=True)
    assert kinds(found) == ["launch-limit"]


@pytest.mark.parametrize(("programs", "warps", "hangs"), [(264, 32, False), (265, 32, True), (265, 4, False)])
def test_a_wait_across_more_programs_than_the_card_holds(programs, warps, hangs, found):
    meet[(programs,)](zeros(1, torch.int32), num_warps=warps)
    assert kinds(found) == ["deadlock"] * hangs
    assert all("the card holds at most 264" in " ".join(finding.notes) for finding in found)


BREACHES = {
    "none": (lambda: (zeros(64)[4:], 48, 1, 16), None),
    "placeholder": (lambda: (zeros(64), 16, 1, None), None),
    "multiple": (lambda: (zeros(64), 5, 1, 16), "n"),
    "wide": (lambda: (zeros(64), 1 << 32, 1, 16), "n"),
    "one": (lambda: (zeros(64), 16, 2, 16), "step"),
    "constant": (lambda: (zeros(64), 16, 1, 32), "BLOCK"),
    "alignment": (lambda: (zeros(64)[1:], 16, 1, 16), "out_ptr"),
    "type": (lambda: (zeros(64, torch.float16), 16, 1, 16), "out_ptr"),
}


@pytest.mark.only("asan")
@pytest.mark.parametrize("name", BREACHES)
def test_a_compiled_kernel_keeps_its_specialisation(name, found):
    arguments, blamed = BREACHES[name]
    fill[(1,)](zeros(64), 16, 1, 16)[1, 1, 1](*arguments())
    assert [(one.kind, one.sites[0].argument) for one in found] == [("false-hint", blamed)] * bool(blamed)


def test_a_compiled_kernel_that_is_launched_without_its_constexprs_says_so(found):
    @triton.jit
    def put(x_ptr, INDEX: tl.constexpr, value, TIMES: tl.constexpr):
        tl.store(x_ptr + INDEX, value * TIMES)

    x = zeros(4)
    compiled = put[(1,)](x, 2, 3, 2)
    with pytest.raises(TypeError, match="`put` takes 3 arguments, its constexprs among them, and was given 2"):
        compiled[1, 1, 1](x, 5)
    compiled[1, 1, 1](x, 2, 5)
    assert x.tolist() == [0, 0, 10, 0] and found == []


@pytest.mark.only("asan")
def test_a_kernel_that_assumed_nothing_takes_anything(found):
    fill[(1,)](zeros(64)[1:], 5, 2, 16)[1, 1, 1](zeros(64), 16, 1, 16)
    assert found == []


@pytest.mark.only("asan")
def test_fit_names_the_bytes_the_limit_and_the_stages(fit, found):
    fit(86, 90)
    multiply(triton.jit(matmul.fn), num_stages=4)
    multiply(triton.jit(matmul.fn), num_stages=6, start=1)  # loads that aren't aligned are not pipelined
    assert found == []
    multiply(triton.jit(matmul.fn), num_stages=6)
    (finding,) = found
    assert "needs 163840 bytes of shared memory" in finding.message and "allows 101376" in finding.message
    assert finding.notes == ["num_stages=4 is the largest that fits on sm_86"]


@pytest.mark.only("asan")
def test_fit_raises_only_for_the_card_that_is_stood_in_for(fit, found):
    fit(90)
    with pytest.raises(OutOfResources):
        multiply(triton.jit(matmul.fn), num_stages=8)
    assert kinds(found) == ["launch-limit"]


@pytest.mark.only("asan")
def test_a_tuned_kernel_fits_if_one_config_does(fit, found):
    fit(86)
    multiply(tuned(matmul, "num_stages", [6, 4]))
    assert found == []
    multiply(tuned(matmul, "num_stages", [8, 6]))
    assert kinds(found) == ["launch-limit"] and "nearest of 2 needs 163840" in found[0].message


@pytest.mark.only("asan")
def test_fit_reports_what_a_card_cannot_compile(fit, found):
    fit(86, 89)
    triton.jit(fill.fn)[(1,)](zeros(8, torch.float8_e4m3fn), 8, 1, 8)
    assert kinds(found) == ["launch-limit"] and "does not compile for sm_86" in found[0].message
    assert "fp8e4nv" in found[0].message and found[0].notes == []


def test_a_kernel_tells_its_true_shared_memory():
    assert multiply(num_stages=4).metadata.shared == 4 << 15
    assert fill[(1,)](zeros(64), 16, 1, 16).metadata.shared == 0
