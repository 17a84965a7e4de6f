"""Compares Triton expressions with what numpy or torch gives, many of them in one kernel."""

import itertools
import linecache
import textwrap

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import triton_san

# Without triton-san the same tests run on a real GPU, which checks what they expect.
DEVICE = "cpu" if triton_san.active_tool() else "cuda"

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]

_TRITON_NAMES = {
    torch.bool: "int1",
    torch.float8_e4m3fn: "float8e4nv",
    torch.float8_e5m2: "float8e5",
    torch.float8_e4m3fnuz: "float8e4b8",
    torch.float8_e5m2fnuz: "float8e5b16",
}
_serial_numbers = itertools.count()


def needs(name, owner=tl):
    return pytest.mark.skipif(not hasattr(owner, name), reason=f"this Triton has no {name}")


def type_name(dtype):
    """A torch or numpy type as a kernel spells it."""
    dtype = dtype if isinstance(dtype, torch.dtype) else as_tensor(np.zeros(1, dtype)).dtype
    return "tl." + _TRITON_NAMES.get(dtype, str(dtype).removeprefix("torch."))


def as_tensor(values):
    return values.contiguous() if isinstance(values, torch.Tensor) else torch.from_numpy(np.array(values, order="C"))


def _offsets(shape):
    return f"tl.arange(0, {int(np.prod(shape))}).reshape({list(shape)})" if shape else "0"


def make_kernel(parameters, body, names=None):
    source = f"def kernel({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}\n"
    file = f"<generated kernel {next(_serial_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    namespace = {"tl": tl, "__name__": __name__, **(names or {})}
    exec(compile(source, file, "exec"), namespace)
    return triton.jit(namespace["kernel"])


def prepare(expected, setup="", **inputs):
    """A kernel that stores each expression, and its arguments: the inputs and then the results."""
    names = {name: value for name, value in inputs.items() if isinstance(value, triton.JITFunction)}
    tiles = {name: as_tensor(value) for name, value in inputs.items() if name not in names}
    results = [torch.zeros_like(as_tensor(value)) for value in expected.values()]
    lines = [f"{name} = tl.load({name}_ptr + {_offsets(tile.shape)})" for name, tile in tiles.items()]
    lines.append(textwrap.dedent(setup))
    for index, (expression, result) in enumerate(zip(expected, results, strict=True)):
        lines.append(f"result = {expression}")
        lines.append(f"tl.static_assert(result.dtype == {type_name(result.dtype)}, {expression!r})")
        lines.append(f"tl.store(out{index} + {_offsets(result.shape)}, result)")
    parameters = [f"{name}_ptr" for name in tiles] + [f"out{index}" for index in range(len(results))]
    arguments = [tensor.to(DEVICE) for tensor in (*tiles.values(), *results)]
    return make_kernel(parameters, "\n".join(lines), names), arguments


def assert_same(actual, expected, what="", tolerance=0.0):
    """Without a tolerance, even the signs of zeros must agree. One NaN is as good as another."""
    actual, expected = actual.cpu(), as_tensor(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    got, wanted = ((tensor.double() if tensor.is_floating_point() else tensor).numpy() for tensor in (actual, expected))
    if tolerance:
        same = np.isclose(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        same = ((got == wanted) & (np.signbit(got) == np.signbit(wanted))) | (np.isnan(got) & np.isnan(wanted))
    lanes = np.flatnonzero(~same)
    examples = [f"lane {lane} is {got.flat[lane]}, not {wanted.flat[lane]}" for lane in lanes[:4]]
    assert not examples, f"{what}: {len(lanes)} of {same.size} lanes differ: {'; '.join(examples)}"


def check(expected, setup="", tolerance=0.0, **inputs):
    """`expected` maps expressions to their values. Each input is a tile of that name, or a @triton.jit helper."""
    kernel, arguments = prepare(expected, setup, **inputs)
    kernel[(1,)](*arguments, enable_fp_fusion=False)
    failures = []
    for (expression, value), actual in zip(expected.items(), arguments[-len(expected) :], strict=True):
        try:
            assert_same(actual, value, expression, tolerance)
        except AssertionError as failure:
            failures.append(str(failure))
    assert not failures, "\n".join([textwrap.dedent(setup), *failures])


def random_integers(dtype, shape, seed=0):
    """Any values of the type, with many at its edges."""
    generator, limits = np.random.default_rng(seed), np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, 0, 1, 2, 3, limits.max - 1, limits.max], dtype)
    edges = np.concatenate([edges, ~edges])
    anything = generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.where(generator.random(shape) < 0.4, generator.choice(edges, shape), anything)


def random_floats(dtype, count, seed=0):
    """A third each of special values, numbers near 1, and any bits at all."""
    generator, limits = np.random.default_rng(seed), torch.finfo(dtype)
    specials = [0.0, 0.5, 1.0, 2.5, np.inf, np.nan, limits.max, limits.tiny, limits.tiny * limits.eps]
    special = torch.from_numpy(generator.choice(specials, count) * generator.choice([-1, 1], count)).to(dtype)
    ordinary = torch.from_numpy(generator.normal(0, 3, count)).to(dtype)
    anything = torch.from_numpy(generator.integers(0, 256, count * dtype.itemsize, np.uint8)).view(dtype)
    anything = torch.where(anything.isnan(), np.nan, anything)  # Python cannot keep a NaN signalling
    return torch.stack([special, ordinary, anything])[generator.integers(0, 3, count), np.arange(count)]


def by_operators(symbols, x, y):
    """What `x` and `y` give with each of some of Python's operators."""
    return {f"x {symbol} y": eval(f"x {symbol} y", {"x": x, "y": y}) for symbol in symbols.split()}


def small_numbers(dtype, shape, seed=0, largest=4):
    """Whole numbers, whose sums and products are exact in any order."""
    return torch.from_numpy(np.random.default_rng(seed).integers(-largest, largest + 1, shape)).to(dtype)
