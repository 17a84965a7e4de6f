"""The wide run: what it follows, and what it makes of a comparison that passes or fails."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import triton_san
from triton_san.host.wide.judge import Invention
from triton_san.host.wide.session import WideRun
from triton_san.report.text import render_finding

pytestmark = pytest.mark.only("asan")


class Judged:
    """Runs a test's body wide."""

    def __init__(self, body, **options):
        torch.manual_seed(0)
        with triton_san.capture(suppress=True) as self.findings:
            run = WideRun(**options)
            try:
                body()
            except (AssertionError, ArithmeticError) as error:
                run.fail(error)
            finally:
                judged = run.finish()
        self.entries, self.baselines = judged.entries, judged.baselines
        self.verdicts = [entry["verdict"] for entry in self.entries]
        self.kinds = [finding.kind for finding in self.findings]


def randn(*shape, dtype=torch.float32, **options):
    return torch.randn(*shape, dtype=dtype, device="cuda", **options)


@triton.jit
def scale_rows(x_ptr, y_ptr, width, factor, limit):
    cols = tl.arange(0, 64)
    for start in range(0, width, 64):
        at = tl.program_id(0) * width + start + cols
        x = tl.load(x_ptr + at, mask=start + cols < width, other=0.0)
        tl.store(y_ptr + at, tl.where(start + cols < limit, x * 0.3 * factor, 0.0), mask=start + cols < width)


def scaled(x, factor=1.0, limit=1 << 20):
    y = torch.empty_like(x)
    scale_rows[(len(x),)](x, y, x.shape[1], factor, limit)
    return y


def by_norm(actual, expected):
    ratio = (actual - expected).norm().item() / expected.norm().item()
    if not ratio < 0.02:
        raise ArithmeticError(ratio)


def by_cosine(actual, expected):
    assert torch.cosine_similarity(actual.float(), expected.float(), dim=1).mean() > 0.999


def by_allclose(actual, expected):
    assert torch.allclose(actual, expected, atol=2e-2, rtol=2e-2)


def by_numpy(actual, expected):
    np.testing.assert_allclose(actual.float().cpu().numpy(), expected.float().cpu().numpy(), atol=2e-2, rtol=2e-2)


def by_assert_close(actual, expected):
    torch.testing.assert_close(expected, actual, atol=2e-2, rtol=2e-2)


@pytest.mark.parametrize("compare", [by_norm, by_cosine, by_allclose, by_numpy, by_assert_close])
def test_each_form_of_comparison_is_judged(compare):
    def body(limit):
        x = randn(6, 100, dtype=torch.bfloat16)
        compare(scaled(x, limit=limit), x * 0.3)

    assert Judged(lambda: body(100)).verdicts == ["agrees"]
    (finding,) = Judged(lambda: body(64)).findings
    wrong = finding.wrong_elements
    assert (finding.kind, finding.sites[0].argument, finding.sites[1].stack[0].file) == (
        "wrong-result",
        "y_ptr",
        __file__,
    )
    assert (wrong.first, wrong.count, wrong.program, wrong.program_count) == ([0, 64], 216, [0, 0, 0], 6)
    assert wrong.pattern == "columns from 64 on (the last block of 64); all 0"
    assert "tl.store" in render_finding(finding) and finding.picture.marks[0] == "o" * 32 + "X" * 18


def test_the_program_is_found_through_views_and_copies():
    def body():
        x = randn(6, 100)
        y, expected = torch.cat([scaled(x), scaled(x[2:], 2.0)]), torch.cat([x, x[2:]]) * 0.3
        torch.testing.assert_close(y.t()[:, 3:].double().cpu(), expected.t()[:, 3:].double().cpu(), atol=1e-4, rtol=0)

    wrong = Judged(body).findings[0].wrong_elements
    assert (wrong.first, wrong.program, wrong.pattern) == ([0, 3], [0, 0, 0], "columns from 3 on; all by the factor 2")


def test_a_comparison_that_is_meant_to_fail_is_no_finding():
    def body():
        x = randn(6, 100)
        assert not torch.allclose(scaled(x, 2.0), x * 0.3)
        with pytest.raises(AssertionError):
            torch.testing.assert_close(scaled(x, 2.0), x * 0.3)
        assert x.shape == (1,)

    assert not Judged(body).findings


def test_a_failure_is_tied_to_its_own_comparison():
    def body():
        x = randn(6, 100)
        right, wrong = scaled(x), scaled(x, 1.01)
        first = (right - x * 0.3).abs().max()
        second = (wrong - x * 0.3).abs().max()
        assert second < 1
        assert first < 0

    assert "wrong-result" not in Judged(body).kinds


@triton.jit
def mixed(x_ptr, y_ptr, total_ptr, peak_ptr, scale):
    lanes = tl.arange(0, 32)
    x = tl.load(x_ptr + lanes[:, None] * 32 + lanes)
    y = libdevice.tanh(tl.dot(x, tl.trans(x)) * scale) + tl.exp(x.to(tl.float32))
    tl.store(y_ptr + lanes[:, None] * 32 + lanes, tl.cumsum(y, 1))
    tl.atomic_add(total_ptr + lanes, tl.sum(y, 0).to(total_ptr.dtype.element_ty))
    tl.atomic_max(peak_ptr + lanes, tl.min(y, 0) - 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_twins_agree_through_products_functions_atomics_and_item(dtype):
    def body():
        x = randn(32, 32).to(dtype)
        y, total = torch.empty_like(x), x.new_zeros(32)
        peak = torch.full((32,), -torch.inf, device="cuda")
        mixed[(1,)](x, y, total, peak, (1 / x.abs().sum(0).max()).item())
        with torch.autocast("cuda", torch.bfloat16):
            expected = torch.tanh(x @ x.t() / x.abs().sum(0).max()) + x.exp()
        for actual, wanted in ((y, expected.cumsum(1)), (total, expected.sum(0)), (peak, expected.amin(0) - 1)):
            torch.testing.assert_close(actual.float(), wanted.float(), atol=0.5, rtol=0.1)

    judged = Judged(body, explores=True)
    assert judged.verdicts == ["agrees"] * 3 and max(one.error for one in judged.baselines.values()) < 1e-13


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.slope = slope
        return scaled(x)

    @staticmethod
    def backward(ctx, dy):
        return scaled(dy.contiguous(), ctx.slope), None


@pytest.mark.parametrize(("slope", "kinds"), [(1.0, []), (1.5, ["wrong-result"])])
def test_backward_passes_have_twins(slope, kinds):
    def body():
        x = randn(6, 100, dtype=torch.bfloat16, requires_grad=True)
        torch.nn.functional.dropout(Scale.apply(x.sin(), slope), 0.0).square().sum().backward()
        by_assert_close(x.grad, torch.autograd.grad((x.sin() * 0.3).square().sum(), x)[0])

    judged = Judged(body)
    assert (judged.kinds, judged.verdicts) == (kinds, ["wrong" if kinds else "agrees"])


@triton.jit
def flip_sign(x_ptr, y_ptr):
    bits = tl.load(x_ptr + tl.arange(0, 64)).to(tl.int32, bitcast=True)
    tl.store(y_ptr + tl.arange(0, 64), (bits ^ -(2**31)).to(tl.float32, bitcast=True))


def through_bitcast(x):
    flip_sign[(1,)](x, y := torch.empty_like(x))
    return scaled(y), x


def through_view(x):
    return (scaled(x).view(torch.int32) + 1).view(torch.float32), x


@pytest.mark.parametrize(("sides", "reason"), [(through_bitcast, "reinterprets"), (through_view, "viewed as")])
def test_what_follows_a_bitcast_is_not_judged(sides, reason):
    judged = Judged(lambda: torch.testing.assert_close(*sides(randn(1, 64))))
    assert (judged.kinds, judged.verdicts) == ([], ["not judged"]) and reason in judged.entries[0]["detail"]


def test_a_reference_that_was_rounded_outside_torch_is_no_fault_of_the_kernel():
    def body():
        x, expected = randn(6, 100), torch.zeros(6, 100, dtype=torch.float16)
        expected.numpy()[:] = x.cpu().numpy() * 0.3
        torch.testing.assert_close(scaled(x).cpu(), expected.float())

    judged = Judged(body)
    assert (judged.kinds, judged.verdicts) == ([], ["not judged"])


def test_another_finding_explains_a_wrong_result():
    def body():
        x = randn(6, 100)
        scale_rows[(6,)](x[:, :50].contiguous(), y := torch.empty_like(x), 100, 1.0, 100)
        torch.testing.assert_close(y, x * 0.3)

    judged = Judged(body)
    assert (judged.kinds, judged.verdicts) == (["out-of-bounds"], ["explained"])


@triton.jit
def sum_columns(x_ptr, out_ptr, rows, TOTAL: tl.constexpr):
    cols = tl.arange(0, 32)
    total = tl.zeros((32,), TOTAL)
    for row in range(rows):
        total += tl.load(x_ptr + row * 32 + cols) * 0.7
    tl.store(out_ptr + cols, total)


def column_sums(total_type, tolerance):
    x, out = torch.rand(3000, 32, dtype=torch.float16, device="cuda"), torch.empty(32, device="cuda")
    sum_columns[(1,)](x, out, len(x), total_type)
    torch.testing.assert_close(out, x.float().sum(0) * 0.7, atol=0, rtol=tolerance)


@pytest.mark.parametrize(("tolerance", "explores"), [(1e-3, False), (0.5, True)])
def test_a_narrow_accumulator_loses_most(tolerance, explores):
    (finding,) = Judged(lambda: column_sums(tl.float16, tolerance), explores=explores).findings
    assert finding.kind == "lost-precision" and "total +=" in finding.sites[0].stack[0].source
    assert (
        finding.message.startswith("an addition in float16 loses") and "of the 24 bits of `out_ptr`" in finding.message
    )
    assert not Judged(lambda: column_sums(tl.float32, tolerance), explores=explores).findings


def test_a_constant_is_rounded_by_the_operation_that_takes_it():
    (finding,) = Judged(lambda: column_sums(tl.float32, 1e-4)).findings
    assert finding.message == "a multiplication in float16 loses 13 of the 24 bits of `out_ptr`"  # 0.7 is 0.7002


@triton.jit
def square(x_ptr, y_ptr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tl.store(y_ptr + at, tl.dot(tl.load(x_ptr + at), tl.load(x_ptr + at)))


@pytest.mark.parametrize(("tolerance", "messages"), [(1e-5, ["a matrix product in TF32"]), (0.1, [])])
def test_tf32_is_named_only_where_it_fails_the_test(tolerance, messages):
    def body():
        square[(1,)](x := randn(32, 32), y := torch.empty_like(x))
        torch.testing.assert_close(y, x @ x, atol=tolerance, rtol=tolerance)

    assert [one.message.partition(" loses")[0] for one in Judged(body, explores=True).findings] == messages


def test_a_reference_that_loses_more_is_not_held_against_the_kernel():
    def body():
        x = randn(6, 100)
        torch.testing.assert_close(scaled(x), (x.bfloat16() * 0.3).float())

    judged = Judged(body)
    assert (judged.kinds, judged.verdicts) == ([], ["rounding"])


@pytest.mark.parametrize(
    ("written", "invented", "keeps_values", "kinds"),
    [
        (1.001, 1.001, True, []),  # a steady approximation
        (1.001, 1.0, True, ["wrong-result"]),  # it goes at another size
        (1.0, 1.001, True, ["wrong-result"]),  # it comes
        (1.0, 1.001, False, []),  # with other values an approximation may set in
        (1.001, 1.2, True, ["wrong-result"]),  # it grows past the tolerance
        (1.001, 1.2, False, []),
        (1.0, 1.2, False, ["wrong-result"]),
    ],
)
def test_a_difference_that_comes_and_goes(written, invented, keeps_values, kinds):
    def body(factor):
        x = randn(6, 100)
        by_assert_close(scaled(x, factor), x * 0.3)

    factors = [written, invented]

    def test():
        body(factors.pop(0))

    runs = []
    for _ in range(2):
        invention = Invention(runs[0].baselines, keeps_values) if runs else None
        runs.append(Judged(test, explores=True, invention=invention))
    assert (runs[0].kinds, runs[0].verdicts) == ([], ["agrees" if written == 1 else "approximate"])
    assert runs[1].kinds == kinds


@triton.jit
def mean_of_some(x_ptr, y_ptr, n):
    tl.store(y_ptr, tl.sum(tl.load(x_ptr + tl.arange(0, 64), tl.arange(0, 64) < n)) / 64)


def test_a_masked_load_with_no_other_hides_no_wrong_result():
    def body():
        mean_of_some[(1,)](x := randn(50), y := x.new_empty(()), 50)
        torch.testing.assert_close(y, x.mean())

    assert Judged(body).kinds == ["uninitialized-value", "wrong-result"]


@triton.jit
def sigmoid_less_one(x_ptr, y_ptr, READS_BACK: tl.constexpr):
    at = tl.arange(0, 64)
    y = tl.sigmoid(tl.load(x_ptr + at))
    if READS_BACK:
        tl.store(y_ptr + at, y)
        y = tl.load(y_ptr + at).to(tl.float32)
    tl.store(y_ptr + at, y - 1)


@pytest.mark.parametrize(("reads_back", "tolerance", "kinds"), [(True, 0.05, ["lost-precision"]), (False, 1e-4, [])])
def test_a_store_that_is_read_back_loses_single_elements(reads_back, tolerance, kinds):
    def body():
        x = torch.linspace(-6, 6, 64, device="cuda")
        sigmoid_less_one[(1,)](x, y := torch.empty_like(x, dtype=torch.bfloat16), reads_back)
        torch.testing.assert_close(y.float(), -(-x).sigmoid(), rtol=tolerance, atol=0)

    judged = Judged(body, explores=True, invention=Invention({}, keeps_values=True))
    assert judged.kinds == kinds and all("y_ptr + at, y)" in one.sites[0].stack[0].source for one in judged.findings)


@triton.jit
def signs(x_ptr, y_ptr, epsilon, last):
    x = tl.load(x_ptr + tl.arange(0, 64))
    tl.store(y_ptr + tl.arange(0, 64), tl.where(tl.arange(0, 64) < 63, 1, last) * x / tl.sqrt(x * x + epsilon))


@pytest.mark.parametrize(("epsilon", "last", "kinds"), [(1e-6, 1.0, []), (0.0, 0.9, ["wrong-result"])])
def test_an_epsilon_may_swell_at_a_degenerate_size_and_a_slip_may_not(epsilon, last, kinds):
    def body():
        signs[(1,)](x := torch.linspace(0.002, 1, 64, device="cuda"), y := torch.empty_like(x), epsilon, last)
        torch.testing.assert_close(y, x.sign(), rtol=0, atol=1e-2)

    judged = Judged(body, explores=True, invention=Invention({}, keeps_values=True, is_degenerate=True))
    assert (judged.kinds, judged.verdicts) == (kinds, ["wrong" if kinds else "not judged"])


def test_compiled_functions_and_custom_operators_have_twins():
    @torch.library.custom_op("wide_test::scaled", mutates_args=())
    def operator(x: torch.Tensor) -> torch.Tensor:
        return scaled(x.cos()) + 1

    def body():
        x = randn(6, 100, dtype=torch.bfloat16)
        by_assert_close(torch.compile(lambda x: x.softmax(1) * 3)(x), x.softmax(1) * 3)
        with torch.inference_mode():
            by_assert_close(operator(x).to(torch.float32).reshape(-1), (x.cos() * 0.3 + 1).float().flatten())

    assert Judged(body).verdicts == ["agrees"] * 2
