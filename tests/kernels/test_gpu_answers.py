"""Compares the card's arithmetic, random numbers and rules with what a real H100 gave. See gpu_answers/."""

import gpu_answers
import numpy as np
import pytest
from gpu_answers import arithmetic, draws, rules
from lanewise import errors_in_ulps

pytestmark = pytest.mark.only("asan")

RECORDED = gpu_answers.load()
# Those that have the card's error in size and sign. The other products are equal bit for bit.
ROUGH_PRODUCTS = ("dot tf32", "dot bf16", "dot fp16", "torch")
EXACT_AMONG_THEM = ("dot fp16 total",)
# The stand-in's answers that are not the card's
DIFFERENT = {"str(d.untyped_storage().device)": "'cpu'", "h.to_sparse()": "cuda torch.float32"}


def error_and_bias(result, name):
    kind, _, case = name.partition(" ")
    a, b = arithmetic.factors(**(arithmetic.DOTS if kind == "dot" else arithmetic.TORCH_PRODUCTS)[case])
    exact = (a.double() @ b.double().T)[: len(result)].numpy()
    return np.linalg.norm(result - exact) / np.linalg.norm(exact), ((result - exact) * exact).sum() / (exact**2).sum()


@pytest.mark.parametrize("name", arithmetic.PROBES)
def test_arithmetic(name, found):
    result, recorded = arithmetic.PROBES[name]().cpu().numpy(), RECORDED[name]
    if name.startswith(ROUGH_PRODUCTS) and not name.startswith(EXACT_AMONG_THEM):
        (error, bias), (true_error, true_bias) = error_and_bias(result, name), error_and_bias(recorded, name)
        leeway = 1.1 if true_error > 1e-5 else 6
        assert true_error / leeway < error < true_error * leeway
        assert bias < 0 or true_bias > -1e-6
        return
    # libdevice flushes subnormal operands there.
    lanes = slice(32, None) if name in ("mul_rn", "fast_dividef") else slice(None)
    ulps = 3 if any(word in name for word in ("exp", "ex2", "sigmoid")) else 0
    assert errors_in_ulps(result[lanes].ravel(), recorded[lanes].ravel()).max() <= ulps


@pytest.mark.parametrize("name", draws.PROBES)
def test_draws(name):
    result, recorded = draws.PROBES[name]().numpy(), RECORDED[name]
    # The card's logarithms, sines and tangents are approximate, and its sums of doubles are fused.
    is_close = any(word in name for word in ("randn", "normal", "exponential", "cauchy", "uniform_ fp64"))
    np.testing.assert_allclose(result, recorded, rtol=3e-5 * is_close, atol=1e-5 * is_close)


@pytest.mark.parametrize("name", rules.PROBES)
def test_rules(name, found):
    assert rules.PROBES[name]() == DIFFERENT.get(name, RECORDED[name])
