"""How near the inexact functions are to the truth. test_gpu_record.py has their special values."""

import ctypes

import mpmath
import numpy as np
import pytest
import torch
from lanewise import cuda, errors_in_ulps, evaluate, functions_of, hip, overloads_of

from triton_san.abi import Level
from triton_san.process import runtime

pytestmark = [pytest.mark.only("asan"), pytest.mark.triton_san(ignore=["nan-origin", "float-overflow"])]

LANES = 32


def inverse_erfc(y):
    if y > 0.5:
        return mpmath.erfinv(1 - y)
    return mpmath.findroot(lambda x: mpmath.log(mpmath.erfc(x) / y), mpmath.sqrt(-mpmath.log(y)))


def to_long_double(value):
    nearest = float(value)
    return np.longdouble(nearest) + (float(value - nearest) if np.isfinite(nearest) else 0)


# The functions that libm lacks. `x` has either sign, `u` is in (-1, 1), and `p` is in (0, 1) and may be tiny.
TRUTHS = {
    "erfinv(u)": mpmath.erfinv,
    "erfcinv(p)": inverse_erfc,
    "normcdfinv(p)": lambda p: -mpmath.sqrt(2) * inverse_erfc(2 * p),
    "erfcx(x)": lambda x: mpmath.exp(x * x) * mpmath.erfc(x),
    "normcdf(x)": mpmath.ncdf,
    "cyl_bessel_i0(x)": lambda x: mpmath.besseli(0, x),
    "cyl_bessel_i1(x)": lambda x: mpmath.besseli(1, x),
    "sinpi(x)": mpmath.sinpi,
    "cospi(x)": mpmath.cospi,
    "rcbrt(p)": lambda p: 1 / mpmath.cbrt(p),
    "rhypot(x, u)": lambda x, u: 1 / mpmath.hypot(x, u),
    "norm3d(x, u, p)": lambda *sides: mpmath.norm(sides),
    "rnorm4d(p, p, p, p)": lambda p: 1 / (2 * p),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_our_own_functions_are_within_one_place(dtype):
    random, limits, half = np.random.default_rng(3), np.finfo(dtype), LANES // 2
    signs = random.choice([-1, 1], LANES)
    inputs = {
        "x": signs * np.geomspace(1e-3, 700, LANES),
        "u": signs * np.concatenate([np.geomspace(1e-20, 0.6, half), 1 - np.geomspace(limits.eps, 0.5, half)]),
        "p": np.concatenate([np.geomspace(float(limits.tiny) * 2, 0.01, half), random.uniform(0, 1, half)]),
    }
    inputs = {name: array.astype(dtype) for name, array in inputs.items()}
    actual = evaluate({f"libdevice.{call}": dtype for call in TRUTHS}, **inputs)
    errors = {}
    for call, truth in TRUTHS.items():
        columns = [inputs[name].tolist() for name in dict.fromkeys(call[call.index("(") + 1 : -1].split(", "))]
        with mpmath.workprec(100):
            exact = [truth(*map(mpmath.mpf, row)) for row in zip(*columns, strict=True)]
            expected = np.array(list(map(to_long_double, exact)))
        errors[call] = errors_in_ulps(actual[f"libdevice.{call}"], expected).max()
    assert {call: error for call, error in errors.items() if error > 1} == {}


def test_amd_names_mean_the_same_as_nvidia_names():
    random = np.random.default_rng(4)
    inputs = {}
    for index in range(3):
        reals = np.concatenate([[np.nan, np.inf, -0.0, 2.5], random.normal(size=LANES - 4) * 2])
        inputs |= {f"fp32_{index}": reals.astype(np.float32), f"fp64_{index}": reals}
        inputs |= {f"{type}_{index}": random.integers(-9, 9, LANES, type) for type in ("int32", "int64")}
    calls = [
        f"{name}({', '.join(f'{dtype.name}_{index}' for index, dtype in enumerate(dtypes))})"
        for name, function in functions_of(hip).items()
        for dtypes in overloads_of(function)
        if hasattr(cuda, name)
    ]
    results = evaluate({f"{library}.{call}": np.float64 for call in calls for library in ("hip", "cuda")}, **inputs)
    assert len(calls) > 80
    calls = [
        call for call in calls if not call.startswith(("sqrt(fp32", "rsqrt(fp32", "exp2(fp32", "fast_"))
    ]  # rounded as on NVIDIA's cards
    assert [call for call in calls if errors_in_ulps(results[f"hip.{call}"], results[f"cuda.{call}"]).any()] == []


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "tanh", "erf", "sin", "cos"])
def test_vector_functions_are_within_two_places_at_every_level(name):
    every_size = np.arange(0, 2**32, 65521, np.uint32).view(np.float32)
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 88.72, 88.73, -103.9, 128, -149, -150, 2**-149])
    with np.errstate(invalid="ignore"):
        x = np.concatenate([every_size, np.linspace(-12, 12, 20001), np.arange(2000) * np.pi / 2, special])
    x = x.astype(np.float32)
    expected = getattr(torch, name)(torch.from_numpy(x).double()).numpy()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    for level in (level for level in Level if level <= runtime.level()):
        actual = x.copy()  # a kernel may give the same array for both
        function = signature(runtime.library().find_function(f"__nv_{name}f:f32,f32".encode(), level))
        function(len(x), actual.ctypes.data, actual.ctypes.data)
        errors = errors_in_ulps(actual, expected)
        assert errors.max() <= 2, f"{level.name} at {x[errors.argmax()]}"
