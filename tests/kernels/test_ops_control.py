"""Branches, loops, calls, arguments and printing, against the same code run by Python."""

import textwrap
from collections import namedtuple

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from oracle import DEVICE, assert_same, check, make_kernel, needs, type_name
from triton.language.extra import cuda

pytestmark = pytest.mark.only("asan")

# Each is both Triton and numpy. It changes the tiles `x` and `y`, and has the scalar `n`.
PROGRAMS = {
    "swap": """
        for step in range(n):
            x, y = y, x + y
    """,
    "pure swap": """
        for step in range(n):
            x, y = y, x
    """,
    "transpose in place": """
        for step in range(n):
            x, y = x.T + step, y - x.T
    """,
    "one value in two slots": """
        for step in range(n):
            x = (x + y.T) * 3
            y = x
    """,
    "backwards and nested": """
        for outer in range(n, -2, -2):
            before = x
            for inner in range(outer):
                x += inner
                y = y + x.T
            y -= before
    """,
    "branches in a loop": """
        for step in range(n):
            if step % 3 == 0:
                x, y = y.T, x
            elif step == 4:
                x = x * 2
    """,
    "while": """
        while n > 0:
            x, y, n = y.T + n, x, n - 2
    """,
    "while with a tile in its test": """
        while (x * x).sum() < 100000 * n:
            x, y = x + y.T % 2 + 1, x * x
    """,
    "a value from before the last step": """
        for step in range(n):
            y = x.T
            x += 5
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_control_flow(name):
    for count in (0, 5):
        x = np.arange(64, dtype=np.int32).reshape(8, 8)
        inputs = {"x": x, "y": x * x % 13, "n": np.int32(count)}
        variables = {name: value.copy() for name, value in inputs.items()}
        exec(textwrap.dedent(PROGRAMS[name]).replace("x += ", "x = x + ").replace("y -= ", "y = y - "), variables)
        check({"x": np.int32(variables["x"]), "y": np.int32(variables["y"])}, PROGRAMS[name], **inputs)


def test_loop_counters_past_31_bits():
    setup = """
        total = start * 0
        for step in range(start, start + 20, 7):
            total += step - start
    """
    check({"total": np.int64(21)}, setup, start=np.int64(2**31 - 10))


@triton.jit
def clamp_early(x, n):
    if n < 0:
        return x * 0, n
    if n > 10:
        return x + 10, n - 10
    return x + n, n * 2


@triton.jit(noinline=True)
def sum_of_first(pointer, count):
    if count == 0:
        return -1, pointer
    total = 0
    for index in range(count):
        total += tl.load(pointer + index)
    return total, pointer + count


@triton.jit(noinline=True)
def sum_twice(pointer, count):
    first, rest = sum_of_first(pointer, count)
    second, _ = sum_of_first(rest, count)
    return first * 100 + second


def test_early_returns_and_functions_that_are_not_inlined():
    x = np.arange(16, dtype=np.int32)
    expected = {
        "clamp_early(x, n - 4)[0]": x * 0,
        "clamp_early(x, n)[0]": x + 3,
        "clamp_early(x, n * 5)[0]": x + 10,
        "clamp_early(x, n * 5)[1]": np.int32(5),
        "sum_twice(x_ptr, n)": np.int32(312),
        "sum_twice(x_ptr, n - 3)": np.int32(-101),
        "total": np.int32(-1 + 0 + 1),
    }
    setup = """
        total = 0
        for count in range(n):
            total += sum_of_first(x_ptr, count)[0]
    """
    check(expected, setup, x=x, n=np.int32(3), clamp_early=clamp_early, sum_twice=sum_twice, sum_of_first=sum_of_first)


def test_each_program_of_a_grid_knows_its_place():
    @triton.jit
    def kernel(out):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        if y == 1:
            return
        tl.store(out + (z * tl.num_programs(1) + y) * tl.num_programs(0) + x, x + 10 * y + 100 * z * tl.num_programs(2))

    out = torch.zeros(2, 3, 5, dtype=torch.int32, device=DEVICE)
    kernel[(5, 3, 2)](out)
    z, y, x = np.indices((2, 3, 5), np.int32)
    assert_same(out, (x + 10 * y + 200 * z) * (y != 1))


SCALARS = [
    (torch.bool, True),
    (torch.int8, -100),
    (torch.uint8, 200),
    (torch.int16, -30000),
    (torch.uint32, 2**32 - 2),
    (torch.int64, -(2**40)),
    (torch.uint64, 2**64 - 2),
    (torch.float16, 0.1),
    (torch.bfloat16, -3.5),
    (torch.float32, 1e30),
    (torch.float64, 0.1),
]


def test_scalar_arguments_of_each_type():
    parameters = [f"out{index}, value{index}: {type_name(dtype)}" for index, (dtype, _) in enumerate(SCALARS)]
    kernel = make_kernel(parameters, "\n".join(f"tl.store(out{index}, value{index})" for index in range(len(SCALARS))))
    pairs = [(torch.zeros((), dtype=dtype, device=DEVICE), value) for dtype, value in SCALARS]
    kernel[(1,)](*(argument for pair in pairs for argument in pair))
    for out, value in pairs:
        assert_same(out, torch.tensor(value, dtype=out.dtype), str(out.dtype))


def test_tuples_and_none_as_arguments():
    Affine = namedtuple("Affine", ["scale", "shift"])

    @triton.jit
    def kernel(missing, pair, affine, empty, out):
        lanes = tl.arange(0, 8)
        x = tl.load(pair[0] + lanes * pair[1][0]) + tl.load(pair[1][2] + lanes)
        if missing is None and pair[1][1] is None:
            tl.store(out + lanes, x * affine.scale + affine.shift + len(empty))

    x, out = torch.arange(16.0, device=DEVICE), torch.zeros(8, device=DEVICE)
    for stride in (1, 2):  # Triton makes a constant of a 1
        kernel[(1,)](None, (x, (stride, None, x[8:])), Affine(0.5, 3), (), out)
        assert_same(out, (x[::stride][:8] + x[8:]).cpu() * 0.5 + 3)


@needs("gdc_wait", cuda)
def test_grid_dependencies():
    @triton.jit
    def kernel(counter):
        cuda.gdc_wait()
        tl.store(counter, tl.load(counter) + 1)
        cuda.gdc_launch_dependents()

    counter = torch.zeros(1, device=DEVICE)
    for _ in range(2):
        kernel[(1,)](counter, launch_pdl=True)
    assert counter.item() == 2


def test_device_print(capfd):
    @triton.jit
    def kernel(pointer):
        x = tl.load(pointer + tl.arange(0, 2))
        tl.device_print("here")
        tl.device_print("x", x[:, None] * 1.5)
        tl.device_print("both", tl.sum(x), x.to(tl.uint8))
        tl.device_print("bits", x.to(tl.float16), hex=True)

    x = torch.tensor([-1, 2], dtype=torch.int32, device=DEVICE)
    kernel[(1,)](x)
    x.cpu()  # a GPU prints when the host waits for it
    assert set(capfd.readouterr().out.splitlines()) == {
        "pid (0, 0, 0) here",
        "pid (0, 0, 0) idx (0, 0) x: -1.500000",
        "pid (0, 0, 0) idx (1, 0) x: 3.000000",
        "pid (0, 0, 0) idx () both: (operand 0) 1",
        "pid (0, 0, 0) idx (0) both: (operand 1) 255",
        "pid (0, 0, 0) idx (1) both: (operand 1) 2",
        "pid (0, 0, 0) idx (0) bits: 0xbc00",
        "pid (0, 0, 0) idx (1) bits: 0x4000",
    }
