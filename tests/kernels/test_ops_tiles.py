"""Changes of shape, reductions, scans and the other operations that mix lanes, against numpy and torch."""

import itertools

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from oracle import FLOATS, check, random_integers, small_numbers, type_name

pytestmark = pytest.mark.only("asan")


def numbered(*shape, dtype=np.int32):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_permutations(dtype):
    x, y = numbered(2, 8, 16, dtype=dtype), numbered(32, 8, dtype=dtype)
    expected = {f"tl.permute(x, {order})": x.transpose(order) for order in itertools.permutations(range(3))}
    expected |= {"tl.trans(y)": y.T, "tl.trans(y + y).reshape(4, 64).T": (y + y).T.reshape(4, 64).T}
    check(expected, x=x, y=y)


def test_broadcast_join_split_and_cat():
    x, y, row = numbered(4, 8), -numbered(4, 8), numbered(8)
    expected = {
        "x[:, None, :] + row[None, :, None]": x[:, None, :] + row[None, :, None],
        "tl.broadcast_to(row[None, :], 16, 8)": np.broadcast_to(row, (16, 8)),
        "tl.join(x, y)": np.stack([x, y], -1),
        "tl.join(tl.sum(x), tl.max(x))": np.array([x.sum(), x.max()], np.int32),
        "tl.split(x.reshape(16, 2))[1]": x.reshape(16, 2)[:, 1],
        "tl.split(tl.arange(4, 6))[1]": np.int32(5),
        "tl.split(tl.join(x, y).permute(2, 0, 1).reshape(32, 2))[0]": np.stack([x, y]).reshape(32, 2)[:, 0],
        "tl.interleave(x, y)": np.stack([x, y], -1).reshape(4, 16),
        "tl.sort(tl.cat(row, row + 8, can_reorder=True))": numbered(16),
        "tl.flip(x, 1)": x[:, ::-1],
        "tl.ravel(x)": x.ravel(),
        "tl.sum(row[None, :], 1).item()": np.int32(28),
    }
    check(expected, x=x, y=y, row=row)


@pytest.mark.parametrize("shape", [(1,), (2,), (256,), (1, 64), (64, 1), (32, 4), (4, 32), (2, 8, 4), (4, 2, 32)])
def test_reductions_and_scans_along_each_axis(shape):
    x = small_numbers(torch.int32, shape, largest=20).numpy()
    expected = {"tl.sum(x)": x.sum(dtype=np.int32)}
    for axis in range(len(shape)):
        expected |= {
            f"tl.sum(x, {axis})": x.sum(axis, np.int32),
            f"tl.min(x, {axis}, keep_dims=True)": x.min(axis, keepdims=True),
            f"tl.argmax(x, {axis})": x.argmax(axis).astype(np.int32),
            f"tl.cumsum(x, {axis})": x.cumsum(axis, np.int32),
            f"tl.cumsum(x, {axis}, reverse=True)": np.flip(np.flip(x, axis).cumsum(axis, np.int32), axis),
        }
    check(expected, x=x)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, torch.int64])
def test_reductions_of_each_type(dtype):
    x, name = small_numbers(dtype, (8, 16)), type_name(dtype)
    expected = {
        f"tl.sum(x, 1).to({name})": x.sum(1).to(dtype),
        f"tl.max(x, 0).to({name})": x.amax(0),
        "tl.argmin(x, 1)": x.argmin(1).int(),
        f"tl.cumsum(x, 1).to({name})": x.cumsum(1).to(dtype),
        "tl.sort(x, 1, descending=True)": x.sort(1, descending=True).values,
        f"tl.topk(x, 4).to({name})": x.topk(4).values,
    }
    check(expected, x=x)


def test_a_long_half_precision_sum_does_not_stall():
    x = torch.full([1 << 16], 0.5).half()
    check({"tl.sum(x)": torch.tensor(2.0**15).half(), "tl.cumsum(x, 0)": x.float().cumsum(0).half()}, x=x)


@triton.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_keeps_the_order_of_its_operands(axis):
    def recur(scales, shifts):
        steps = zip(np.moveaxis(scales, axis, 0), np.moveaxis(shifts, axis, 0), strict=True)
        states = itertools.accumulate(steps, lambda state, step: state * step[0] + step[1], initial=0)
        return np.stack(list(states)[1:], axis)

    a, b = random_integers(np.uint32, (16, 32), 1) | 1, random_integers(np.uint32, (16, 32), 2)
    backwards = np.flip(recur(np.flip(a, axis), np.flip(b, axis)), axis)
    expected = {
        f"tl.associative_scan((a, b), {axis}, compose)[1]": recur(a, b),
        f"tl.associative_scan((a, b), {axis}, compose, reverse=True)[1]": backwards,
    }
    check(expected, a=a, b=b, compose=compose)


@triton.jit
def common_divisor(a, b):
    while b != 0:
        a, b = b, a % b
    return a


@triton.jit
def larger_with_tag(value, tag, other, other_tag):
    if value > other:
        return value, tag
    return other, other_tag


@triton.jit
def add_logarithms(a, b):
    return tl.log(tl.exp(a) + tl.exp(b))


@triton.jit
def either(a, b):
    return a | b


def test_combiners_with_loops_branches_and_calls():
    x = (np.random.default_rng(0).integers(1, 9, (8, 16)) * numbered(8, 1) * 6 + 12).astype(np.int32)
    distinct = np.random.default_rng(1).permutation(128).reshape(8, 16).astype(np.float32)
    tags = numbered(8, 16, dtype=np.int16)
    expected = {
        "tl.reduce(x, 1, common_divisor)": np.gcd.reduce(x, 1),
        "tl.associative_scan(x, 0, common_divisor)": np.gcd.accumulate(x, 0).astype(np.int32),
        "tl.reduce((distinct, tags), 1, larger_with_tag)[1]": tags[np.arange(8), distinct.argmax(1)],
        "tl.reduce(distinct / 64, 1, add_logarithms)": np.logaddexp.reduce(distinct / 64, 1),
        "tl.associative_scan(distinct / 64, 0, add_logarithms)": np.logaddexp.accumulate(distinct / 64, 0),
        "tl.reduce(distinct > 120, 1, either)": (distinct > 120).any(1),
        "tl.associative_scan(distinct > 120, 1, either)": np.logical_or.accumulate(distinct > 120, 1),
        "tl.xor_sum(x, 0)": np.bitwise_xor.reduce(x, 0),
    }
    helpers = {helper.__name__: helper for helper in (common_divisor, larger_with_tag, add_logarithms, either)}
    check(expected, tolerance=1e-5, x=x, distinct=distinct, tags=tags, **helpers)


@triton.jit
def sign_of_difference(a, b):
    if a < b:
        return -1
    elif a == b:
        return 0
    return 1


@triton.jit
def divide_pairs(a0, a1, b0, b1):
    return a0 // b0, a1 // b1, a0 % b0, a1 % b1


def test_map_elementwise():
    x, y = numbered(8, 32), (numbered(8, 32) * 7) % 255 + 1
    expected = {
        "tl.map_elementwise(sign_of_difference, x, y)": np.sign(x - y),
        "tl.map_elementwise(common_divisor, x, y)": np.gcd(x, y),
        "tl.map_elementwise(either, x, y)": x | y,
        "tl.map_elementwise(divide_pairs, x, y, pack=2)[0]": x // y,
        "tl.map_elementwise(divide_pairs, x, y, pack=2)[1]": x % y,
    }
    helpers = {helper.__name__: helper for helper in (sign_of_difference, common_divisor, either, divide_pairs)}
    check(expected, x=x, y=y, **helpers)


@pytest.mark.parametrize(("dtype", "index"), [(np.float32, np.int32), (np.int8, np.int64), (np.float64, np.int16)])
def test_gather(dtype, index):
    x, generator = numbered(8, 16, dtype=dtype), np.random.default_rng(0)
    rows, columns = generator.integers(0, 8, (32, 16), index), generator.integers(0, 16, (8, 4), index)
    expected = {
        "tl.gather(x, rows, 0)": np.take_along_axis(x, rows, 0),
        "tl.gather(x, columns, 1)": np.take_along_axis(x, columns, 1),
        "tl.gather(x > 50, columns, 1)": np.take_along_axis(x > 50, columns, 1),
    }
    check(expected, x=x, rows=rows, columns=columns)


def test_histogram():
    x = np.random.default_rng(0).integers(0, 64, 512, np.int32)
    expected = {
        "tl.histogram(x, 64)": np.bincount(x, minlength=64),
        "tl.histogram(x, 64, mask=x % 3 == 0)": np.bincount(x[x % 3 == 0], minlength=64),
        "tl.histogram(x - 8, 32)": np.bincount(x, minlength=64)[8:40],
        "tl.histogram(tl.full([16], 3, tl.int32), 4)": np.array([0, 0, 0, 16]),
    }
    check({expression: counts.astype(np.int32) for expression, counts in expected.items()}, x=x)
