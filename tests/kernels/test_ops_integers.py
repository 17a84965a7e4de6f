"""Integer, boolean and pointer arithmetic against numpy and Python's own integers."""

import numpy as np
import pytest
from oracle import INTEGERS, by_operators, check, random_integers, type_name

pytestmark = pytest.mark.only("asan")


def exactly(function, *arrays):
    """Applies a function of Python's integers, and wraps the results to the first array's type."""
    dtype = arrays[0].dtype
    results = [function(*map(int, values)) % 2**64 for values in zip(*(array.flat for array in arrays), strict=True)]
    return np.array(results, np.uint64).astype(dtype).reshape(arrays[0].shape)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_arithmetic(dtype):
    x, y = random_integers(dtype, 256, 1), random_integers(dtype, 256, 2)
    divisor = np.where(y == 0, 7, y).astype(dtype)
    amount = (y % (8 * x.itemsize)).astype(dtype)
    expected = {
        **by_operators("+ - * & | ^ == != < <= > >=", x, y),
        "-x": -x,
        "~x": ~x,
        "tl.abs(x)": np.abs(x),
        "tl.minimum(x, y)": np.minimum(x, y),
        "tl.maximum(x, y)": np.maximum(x, y),
        "tl.where(x < y, x, divisor)": np.where(x < y, x, divisor),
        "x << amount": x << amount,
        "x >> amount": x >> amount,
        "x // divisor": exactly(quotient, x, divisor),
        "x % divisor": exactly(lambda a, b: a - quotient(a, b) * b, x, divisor),
        "x // 7": exactly(lambda a: quotient(a, 7), x),
        "x % 7": exactly(lambda a: a - quotient(a, 7) * 7, x),
    }
    check(expected, x=x, y=y, divisor=divisor, amount=amount)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_casts(dtype):
    x = random_integers(dtype, 64)
    others = [*INTEGERS, np.bool_, np.float32, np.float64]
    check({f"x.to({type_name(other)})": x.astype(other) for other in others}, x=x)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_high_half_of_a_product(dtype):
    x, y = random_integers(dtype, 64, 1), random_integers(dtype, 64, 2)
    check({"tl.umulhi(x, y)": exactly(lambda a, b: a * b >> 8 * x.itemsize, x, y)}, x=x, y=y)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_oversized_shifts_lose_every_bit(dtype, found):
    x = random_integers(dtype, 64)
    amount = (8 * x.itemsize + np.arange(64) ** 2).astype(dtype)
    check({"x << amount": x * 0, "x >> amount": exactly(lambda a: a >> 64, x)}, x=x, amount=amount)
    assert {finding.kind for finding in found} == {"shift-out-of-range"}


@pytest.mark.parametrize("shape", [(), (16,)])
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64])
def test_division_by_zero_gives_all_ones(dtype, shape, found):
    x = random_integers(dtype, shape, 3)
    ones = np.where(x >> 32 == 0, 0xFFFFFFFF, -1) if dtype == np.int64 else ~(x ^ x)
    check({"x // zero": ones, "x % zero": ones}, x=x, zero=x ^ x)
    assert {finding.kind for finding in found} == {"division-by-zero"}


def test_booleans():
    x, y = np.array([0, 0, 1, 1] * 4, bool), np.array([0, 1] * 8, bool)
    expected = {
        **by_operators("& | ^ == != < >=", x, y),
        "~x": ~x,
        "x + y": x ^ y,
        "tl.maximum(x, y)": x | y,
        "tl.where(x, y, ~y)": x == y,
        **{f"x.to({type_name(other)})": x.astype(other) for other in (np.int8, np.int64, np.float16, np.float64)},
    }
    check(expected, x=x, y=y)


def test_pointers_and_integers():
    x = np.arange(16, dtype=np.int32) * 3
    setup = """
        lanes = tl.arange(0, 16)
        addresses = (x_ptr + lanes).to(tl.int64)
    """
    expected = {
        "addresses - x_ptr.to(tl.int64)": np.arange(16) * 4,
        "tl.load(addresses.to(tl.pointer_type(tl.int32)))": x,
        "tl.load(x_ptr.to(tl.pointer_type(tl.int8)) + lanes)": x.view(np.int8)[:16],
        "tl.load(x_ptr + 15 + (-lanes).to(tl.int8))": x[::-1],
        "tl.load(x_ptr + (lanes + 200).to(tl.uint8) - 200)": x,
        "tl.load(x_ptr + (lanes > 7))": x[np.arange(16) // 8],
    }
    check(expected, setup, x=x)
