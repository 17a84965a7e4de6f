"""Plants one special value in a random expression, and compares the lines that are blamed with a lane-by-lane model."""

import itertools
import math
import random
import runpy
from typing import NamedTuple

import numpy as np
import pytest
import torch

import triton_san

pytestmark = pytest.mark.only("asan")

LANES, INPUTS, STEPS, PLANTS = 8, 3, 9, 40
FIRST_LINE = 7 + INPUTS
PLANTED = (math.nan, math.inf, -math.inf, 0.0, 3e38, -3e38, 1e5, 1e-40)
NONE, OVERFLOWED, DISCARDED, LOADED, MADE = range(5)  # where two meet, the later in this list is the cause


class Lane(NamedTuple):
    value: np.float32
    rank: int = NONE
    line: int = 0


def first_cause(lanes):
    return max(lanes, key=lambda lane: (lane.rank, -lane.line))


def arithmetic(function, makes_infinity=True):
    def apply(line, *operands):
        value = np.float32(function(*(operand.value for operand in operands)))
        alike = [one for one in operands if (np.isnan if np.isnan(value) else np.isinf)(one.value)]
        if np.isfinite(value):
            return Lane(value)
        if function is np.multiply and alike and alike[0].rank == LOADED and any(one.value == 0 for one in operands):
            return Lane(value, DISCARDED, line)
        if alike:
            return first_cause(alike)._replace(value=value)
        return Lane(value, MADE if np.isnan(value) else OVERFLOWED * makes_infinity, line)

    return apply


def larger(line, left, right):
    value = np.fmax(left.value, right.value)
    return first_cause([one for one in (left, right) if np.isnan(value) or one.value == value])


def each(apply):
    return lambda line, a, b: [apply(line, *pair) for pair in zip(a, b, strict=True)]


def each_alone(apply):
    return lambda line, a, b: [apply(line, lane) for lane in a]


def running(apply, line, lanes):
    return list(itertools.accumulate(lanes, lambda total, lane: apply(line, total, lane)))


add, multiply = arithmetic(np.add), arithmetic(np.multiply)
OPERATIONS = {
    "{a} + {b}": each(add),
    "{a} - {b}": each(arithmetic(np.subtract)),
    "{a} * {b}": each(multiply),
    "tl.div_rn({a}, {b})": each(arithmetic(np.divide)),
    "tl.maximum({a}, {b})": each(larger),
    "tl.sqrt_rn({a})": each_alone(arithmetic(np.sqrt)),
    "tl.log(tl.abs({a}))": each_alone(arithmetic(lambda value: np.log(abs(value)), makes_infinity=False)),
    "{a}.to(tl.float16).to(tl.float32)": each_alone(arithmetic(np.float16)),
    "{a} * (lane % 2).to(tl.float32)": lambda line, a, b: each(multiply)(
        line, a, [Lane(np.float32(lane % 2)) for lane in range(LANES)]
    ),
    "tl.where(lane < 3, {a}, {b})": lambda line, a, b: a[:3] + b[3:],
    "tl.gather({a}, 7 - lane, 0)": lambda line, a, b: a[::-1],
    "tl.cumsum({a})": lambda line, a, b: running(add, line, a),
    "{b} - tl.max({a})": lambda line, a, b: each(arithmetic(np.subtract))(
        line, b, running(larger, line, a)[-1:] * LANES
    ),
}


def random_steps(rng):
    """Each takes the value before it, so that all of them count, and an earlier one."""
    return [(rng.choice(list(OPERATIONS)), last, rng.randrange(last)) for last in range(INPUTS - 1, INPUTS - 1 + STEPS)]


def source_of(steps):
    lines = [f"v{row} = tl.load(x_ptr + {row * LANES} + lane)" for row in range(INPUTS)]
    lines += [f"v{a + 1} = {text.format(a=f'v{a}', b=f'v{b}')}" for text, a, b in steps]
    lines = [f"lane = tl.arange(0, {LANES})", *lines, f"tl.store(out_ptr + lane, v{len(lines) - 1}, mask=lane != 6)"]
    head = "import triton\nimport triton.language as tl\n\n@triton.jit\ndef kernel(x_ptr, out_ptr):\n"
    return head + "".join(f"    {line}\n" for line in lines)


def blamed_by_model(steps, x):
    values = [[Lane(value, LOADED * bool(np.isnan(value))) for value in row] for row in x]
    with np.errstate(all="ignore"):
        for line, (text, a, b) in enumerate(steps, FIRST_LINE):
            values.append(OPERATIONS[text](line, values[a], values[b]))
    stored = (lane for index, lane in enumerate(values[-1]) if index != 6 and lane.rank not in (NONE, LOADED))
    return {("float-overflow" if lane.rank == OVERFLOWED else "nan-origin", lane.line) for lane in stored}


@pytest.mark.parametrize("seed", range(12))
def test_the_blamed_lines_are_the_models(seed, tmp_path):
    rng = random.Random(seed)
    steps, path = random_steps(rng), tmp_path / "expression.py"
    path.write_text(source_of(steps))
    kernel, outcomes = runpy.run_path(str(path))["kernel"], set()
    for _ in range(PLANTS):
        x = np.float32([[rng.uniform(0.5, 2) for _ in range(LANES)] for _ in range(INPUTS)])
        x[rng.randrange(INPUTS), rng.randrange(LANES)] = rng.choice(PLANTED)
        with triton_san.capture(suppress=True) as found:
            kernel[(1,)](torch.tensor(x), torch.zeros(LANES), enable_fp_fusion=False)
        blamed = {(finding.kind, finding.sites[0].stack[0].line) for finding in found}
        assert blamed == blamed_by_model(steps, x), f"{source_of(steps)}{x}"
        outcomes.add(frozenset(blamed))
    assert any(outcomes), "this expression shows nothing"
