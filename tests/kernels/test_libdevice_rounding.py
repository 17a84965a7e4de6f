"""The functions with a named rounding are bit-exact: compares them with exact rational arithmetic."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from lanewise import errors_in_ulps, evaluate

pytestmark = [
    pytest.mark.only("asan"),
    pytest.mark.triton_san(ignore=["nan-origin", "float-overflow"]),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]

LANES = 256
MODES = {"rn": round, "rz": math.trunc, "ru": math.ceil, "rd": math.floor}
INTEGERS = {"int": np.int32, "uint": np.uint32, "ll": np.int64, "ull": np.uint64}


def rounded(exact, dtype, mode):
    limits = np.finfo(dtype)
    if exact == 0:  # only sums give it here
        return -0.0 if mode == "rd" else 0.0
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    size = abs(MODES[mode](exact / step) * step)
    if size > Fraction(float(limits.max)):
        size = math.inf if mode in ("rn", "ru" if exact > 0 else "rd") else limits.max
    return float(size) if exact > 0 else -float(size)


def root(exact):
    """The square root, or a number so near it that no float or tie lies between them."""
    scaled = exact * 4**700
    whole = math.isqrt(math.floor(scaled))
    return (whole + Fraction(whole * whole != scaled, 2)) / 2**700


def operands(dtype):
    """Nonzero and finite: of any size, subnormals too; of like size; with few bits, for ties; and cancelling."""
    random, limits, quarter = np.random.default_rng(1), np.finfo(dtype), LANES // 4
    extremes = [limits.max, limits.smallest_subnormal, limits.tiny, 1, limits.eps / 2, 1 + limits.eps]

    def draw():
        sizes = [
            np.ldexp(random.uniform(1, 2, quarter), random.integers(limits.minexp - 20, limits.maxexp - 1, quarter)),
            random.uniform(0.5, 8, quarter),
            np.ldexp(random.integers(1, 2 ** (limits.nmant // 2 + 2), quarter), random.integers(-3, 40, quarter)),
            random.choice(extremes, quarter),
        ]
        return (np.concatenate(sizes) * random.choice([-1, 1], LANES)).astype(dtype)

    x, y, z = draw(), draw(), draw()
    z[quarter : 2 * quarter] = -x[quarter : 2 * quarter] * y[quarter : 2 * quarter]
    return {"x": x, "y": y, "z": z}


def exactly(array):
    return [Fraction(value) for value in array.tolist()]


def assert_all_exact(expected, inputs):
    actual = evaluate({text: values.dtype for text, values in expected.items()}, **inputs)

    def is_wrong(text, values):
        return (errors_in_ulps(actual[text], values) if values.dtype.kind == "f" else actual[text] != values).any()

    assert [text for text, values in expected.items() if is_wrong(text, values)] == []


def test_arithmetic(dtype):
    formulas = {
        **{f"{name}_{{}}(x, y)": getattr(operator, name) for name in ("add", "sub", "mul")},
        "div_{}(x, y)": operator.truediv,
        "fma_{}(x, y, z)": lambda x, y, z: x * y + z,
        "rcp_{}(x)": lambda x: 1 / x,
        "sqrt_{}(tl.abs(x))": lambda x: root(abs(x)),
    }
    inputs = operands(dtype)
    columns = [exactly(array) for array in inputs.values()]
    expected = {}
    for call, formula in formulas.items():
        exact = list(map(formula, *columns[: call.count(",") + 1]))
        for mode in MODES:
            expected[f"libdevice.{call.format(mode)}"] = np.array([rounded(one, dtype, mode) for one in exact], dtype)
    if dtype == np.float32:  # libdevice has no other
        roots = [rounded(root(1 / abs(x)), dtype, "rn") for x in columns[0]]
        expected["libdevice.rsqrt_rn(tl.abs(x))"] = np.array(roots, dtype)
    # The mode does not outlast a call.
    with np.errstate(all="ignore"):
        expected["tl.div_rn(x, y)" if dtype == np.float32 else "x / y"] = inputs["x"] / inputs["y"]
    assert_all_exact(expected, inputs)


def test_conversions(dtype):
    real, random = "float" if dtype == np.float32 else "double", np.random.default_rng(2)
    inputs, expected = {"x": operands(dtype)["x"]}, {}
    for name, integer in INTEGERS.items():
        limits = np.iinfo(integer)
        values = random.integers(limits.min, limits.max, LANES, integer) >> random.integers(0, 12, LANES, integer)
        values[:4] = 0, limits.min, limits.max, (1 << 24) + 1
        inputs[f"{name}s"] = values
        for mode, to_whole in MODES.items():
            wholes = [min(max(to_whole(x), limits.min), limits.max) for x in exactly(inputs["x"])]
            expected[f"libdevice.{real}2{name}_{mode}(x)"] = np.array(wholes, integer)
            if mode == "rn" or real == "float" or limits.bits == 64:
                reals = [rounded(one, dtype, mode) if one else 0 for one in exactly(values)]
                expected[f"libdevice.{name}2{real}_{mode}({name}s)"] = np.array(reals, dtype)
    for mode in MODES if real == "double" else ():
        singles = [rounded(x, np.float32, mode) for x in exactly(inputs["x"])]
        expected[f"libdevice.double2float_{mode}(x)"] = np.array(singles, np.float32)
    assert_all_exact(expected, inputs)
