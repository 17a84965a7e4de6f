"""Random programs of elementwise operations, changes of shape, reductions and loops, against numpy.

The numbers are 32-bit integers that wrap, so every order of evaluation gives the same answer.
"""

import math
import os
import random

import numpy as np
import pytest
from oracle import check, random_integers

SEEDS = range(*map(int, os.environ.get("TRITON_SAN_TEST_SEEDS", "0:30").split(":")))
MOST_LANES = 2048

# Each operation as Triton and as numpy spell it.
ELEMENTWISE = [
    *((f"{{0}} {symbol} {{1}}",) * 2 for symbol in "+-*^&|"),
    ("tl.maximum({0}, {1})", "np.maximum({0}, {1})"),
    ("tl.where({0} < {1}, {0} * 3, {1} + 1)", "np.where({0} < {1}, {0} * 3, {1} + 1)"),
    ("({0} & 0xFFFF) // (({1} & 15) + 1)",) * 2,
    ("({0} >> 3) + ({1} > 0)",) * 2,
    ("{0}.to(tl.int8) + {1}", "np.int8({0}) + {1}"),
    ("(({0}.to(tl.int64) * {1}) >> 20).to(tl.int32)", "np.int64({0}) * {1} >> 20"),
    ("(({0} & 63).to(tl.float16) * ({1} & 15).to(tl.float16)).to(tl.int32)", "({0} & 63) * ({1} & 15)"),
    ("tl.floor(({0} >> 12).to(tl.float32) * 0.25).to(tl.int32) - {1}", "({0} >> 14) - {1}"),
    ("(tl.exp2(({0} & 7).to(tl.float32)) + 0.5).to(tl.int32) * {1}", "(1 << ({0} & 7)) * {1}"),
]
ALONG_AN_AXIS = [
    ("tl.sum({0}, {axis})", "np.sum({0}, {axis})"),
    ("tl.max({0}, {axis}, keep_dims=True)", "np.max({0}, {axis}, keepdims=True)"),
    ("tl.argmin({0} & 7, {axis})", "np.argmin({0} & 7, {axis})"),
    ("tl.cumsum({0}, {axis})", "np.cumsum({0}, {axis})"),
    ("tl.cumsum({0}, {axis}, reverse=True)", "np.flip(np.cumsum(np.flip({0}, {axis}), {axis}), {axis})"),
    ("tl.gather({0}, ({0} >> 4) & {last}, {axis})", "np.take_along_axis({0}, ({0} >> 4) & {last}, {axis})"),
    ("tl.expand_dims({0}, {axis})", "np.expand_dims({0}, {axis})"),
]


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.inputs = {
            f"input{index}": random_integers(np.int32, self.shape(1 << self.random.randint(1, 9)), seed + index)
            for index in range(3)
        }
        self.values, self.lines = dict(self.inputs), []

    def shape(self, lanes):
        extents = [1] * self.random.randint(1, 4)
        while math.prod(extents) < lanes:
            extents[self.random.randrange(len(extents))] *= 2
        return tuple(extents)

    def pick(self, fits=lambda value: value.ndim > 0):
        names = [name for name, value in self.values.items() if fits(value)]
        return self.random.choice(names[-3:] if self.random.random() < 0.7 else names)

    def define(self, spellings, *operands, **fields):
        ours, theirs = (spelling.format(*operands, **fields) for spelling in spellings)
        name = f"v{len(self.values)}"
        with np.errstate(over="ignore"):
            self.values[name] = np.asarray(eval(theirs, {"np": np}, self.values)).astype(np.int32)
        self.lines.append(f"{name} = {ours}")
        return name

    def partner(self, name):
        """Another value that broadcasts against this one."""
        shape = self.values[name].shape

        def fits(value):
            try:
                return math.prod(np.broadcast_shapes(shape, value.shape)) <= MOST_LANES
            except ValueError:
                return False

        return self.pick(fits)

    def elementwise(self):
        first = self.pick(lambda _: True)
        self.define(self.random.choice(ELEMENTWISE), first, self.partner(first))

    def along_an_axis(self):
        name = self.pick(lambda value: 0 < value.ndim < 6)
        axis = self.random.randrange(self.values[name].ndim)
        self.define(self.random.choice(ALONG_AN_AXIS), name, axis=axis, last=self.values[name].shape[axis] - 1)

    def reshape(self):
        name = self.pick()
        self.define(["{0}.reshape({shape})"] * 2, name, shape=self.shape(self.values[name].size))

    def permute(self):
        name = self.pick()
        order = tuple(self.random.sample(range(self.values[name].ndim), self.values[name].ndim))
        self.define(("tl.permute({0}, {order})", "np.transpose({0}, {order})"), name, order=order)

    def lane_numbers(self):
        shape = self.values[self.pick()].shape
        shape, start = tuple(self.random.choice([1, extent]) for extent in shape), self.random.randint(0, 9)
        spellings = [f"{module}.arange({{start}}, {{end}}).reshape({{shape}})" for module in ("tl", "np")]
        self.define(spellings, start=start, end=start + math.prod(shape), shape=shape)

    def join(self):
        name = self.pick(lambda value: value.size < MOST_LANES and value.ndim < 5)
        self.define(("tl.join({0}, ~{0})", "np.stack([{0}, ~{0}], -1)"), name)

    def split(self):
        name = self.pick(lambda value: value.size > 1)
        spellings = "tl.split({0}.reshape({shape}))[{half}]", "{0}.reshape({shape})[..., {half}]"
        self.define(
            spellings, name, shape=(*self.shape(self.values[name].size // 2), 2), half=self.random.randint(0, 1)
        )

    def loop(self):
        """Whatever the next steps make of a tile goes round again, as that tile."""
        outer, lines = self.values, self.lines
        start = self.pick()
        carried, shape, state = f"carried{len(outer)}", outer[start].shape, self.random.getstate()
        value = outer[start]
        for _ in range(3):
            self.random.setstate(state)
            self.values, self.lines = {**outer, carried: value}, []
            for _ in range(3):
                self.random.choice([self.elementwise, self.permute, self.reshape, self.along_an_axis])()
            last = self.pick(lambda value: value.size == math.prod(shape) and value.ndim > 0)
            value = self.values[last].reshape(shape)
        body = [f"    {line}" for line in [*self.lines, f"{carried} = {last}.reshape({shape})"]]
        self.values = {**outer, carried: value}
        self.lines = [*lines, f"{carried} = {start}", "for _ in range(3):", *body]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    program = Program(seed)
    steps = [program.elementwise] * 6 + [program.along_an_axis, program.permute, program.reshape] * 2
    steps += [program.lane_numbers, program.join, program.split, program.loop]
    for _ in range(20):
        program.random.choice(steps)()
    # Only some values are stored, so that others are computed in the middle of longer chains.
    names = list(program.values)
    stored = {name: program.values[name] for name in [*program.random.sample(names[3:], 4), *names[-2:]]}
    check(stored, "\n".join(program.lines), **program.inputs)
