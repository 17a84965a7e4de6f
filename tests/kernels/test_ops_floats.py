"""Floating-point arithmetic and conversions, bit for bit, with this CPU's instructions and with the baseline's."""

import bisect
import subprocess
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
import torch
from oracle import (
    FLOATS,
    INTEGERS,
    by_operators,
    check,
    prepare,
    random_floats,
    random_integers,
    small_numbers,
    type_name,
)

from triton_san.abi import Level
from triton_san.process import runtime

pytestmark = [pytest.mark.only("asan"), pytest.mark.triton_san(ignore=["nan-origin", "float-overflow"])]

NARROW = [torch.float16, torch.bfloat16]
BYTES = [torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.fixture
def choose_level(monkeypatch):
    def choose(level):
        monkeypatch.setattr(runtime, "level", lambda: level)
        runtime.find_function.cache_clear()

    yield choose
    runtime.find_function.cache_clear()


@pytest.fixture(params=["native", "baseline"])
def each_level(request, choose_level):
    if request.param == "baseline":
        choose_level(Level.BASELINE)


def every_value(dtype):
    word = torch.int16 if dtype.itemsize == 2 else torch.int8
    return torch.arange(256**dtype.itemsize).to(word).view(dtype)


@cache
def magnitudes(dtype):
    """Every finite number of a format that has no sign, in the order of its bits."""
    values = every_value(dtype)[: 256**dtype.itemsize // 2].double()
    return [Fraction(value) for value in values[values.isfinite()].tolist()]


def rounded(number, dtype, toward_zero=False):
    """Rounds an exact number once. Only the formats of one byte saturate."""
    table, size = magnitudes(dtype), abs(number)
    index = bisect.bisect_right(table, size) - 1
    above = table[index + 1] if index + 1 < len(table) else 2 * table[-1] - table[-2]
    index += not toward_zero and (2 * size, index % 2) > (table[index] + above, 0)
    result = float(table[index]) if index < len(table) else float(table[-1]) if dtype in BYTES else np.inf
    return -result if number < 0 else result


def round_each(values, dtype, toward_zero=False):
    """Zeros and NaNs stay as they are."""
    results = [
        value if value == 0 or value != value or (abs(value) == np.inf and dtype not in BYTES) else None
        for value in values
    ]
    results = [
        rounded(Fraction(max(-1e300, min(value, 1e300))), dtype, toward_zero) if result is None else result
        for value, result in zip(values, results, strict=True)
    ]
    return torch.tensor(results, dtype=torch.float64).to(dtype)


def near_ties(dtype, source, count=512):
    """Numbers of the source's format at and beside the midpoints of the narrower one."""
    table, generator = magnitudes(dtype), np.random.default_rng(0)
    middles = [float(table[i] + table[i + 1]) / 2 for i in generator.integers(0, len(table) - 1, count)]
    middles = torch.tensor(middles * generator.choice([-1, 1], count)).to(source)
    return torch.nextafter(middles, middles * torch.from_numpy(generator.choice([0, 1, 2], count)).to(source))


@pytest.mark.parametrize("dtype", FLOATS)
def test_arithmetic(dtype, each_level):
    x, y = random_floats(dtype, 4096, 1), random_floats(dtype, 4096, 2)
    name, wide = type_name(dtype), torch.float64 if dtype == torch.float64 else torch.float32
    divide, root = ("a / b", "tl.sqrt(a)") if dtype == torch.float64 else ("tl.div_rn(a, b)", "tl.sqrt_rn(a)")
    a, b = x.to(wide), y.to(wide)
    with np.errstate(all="ignore"):
        expected = {
            # In double precision these round twice, which is harmless from twice the precision or more.
            **{text: value.to(dtype) for text, value in by_operators("+ - *", x.double(), y.double()).items()},
            **by_operators("== != < <= > >=", x, y),
            "x * y - x": ((x.double() * y.double()).to(dtype).double() - x.double()).to(dtype),
            divide: a / b,
            root: torch.from_numpy(np.sqrt(a.numpy())),
            "tl.abs(x)": x.abs(),
            "tl.floor(a)": a.floor(),
            "tl.ceil(a)": a.ceil(),
            # Adding zero hides which zero was chosen.
            f"tl.minimum(x, y).to({name}) + 0.0": torch.fmin(x, y) + 0.0,
            f"tl.maximum(x, y).to({name}) + 0.0": torch.fmax(x, y) + 0.0,
            f"tl.minimum(x, y, tl.PropagateNan.ALL).to({name}) + 0.0": torch.minimum(x, y) + 0.0,
            f"tl.maximum(x, y, tl.PropagateNan.ALL).to({name}) + 0.0": torch.maximum(x, y) + 0.0,
            f"tl.clamp(x, -1.0, 2.0, tl.PropagateNan.ALL).to({name})": x.clamp(-1, 2),
            f"tl.clamp(x, -1.0, 2.0).to({name})": x.clamp(-1, 2).nan_to_num(-1),
        }
    check(expected, f"a, b = x.to({type_name(wide)}), y.to({type_name(wide)})", x=x, y=y)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_fma_rounds_once(dtype, each_level):
    generator = np.random.default_rng(0)
    x, y = (torch.from_numpy(generator.integers(1, 128, 2048) / 8 - 4.125).to(dtype) for _ in range(2))
    x = x * 17  # many products are now ties, which only the tiny addend breaks
    z = torch.from_numpy(generator.normal(size=2048) * 2.0 ** generator.choice([0, -22, -70], 2048)).to(dtype)
    triples = zip(x.tolist(), y.tolist(), z.tolist(), strict=True)
    exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in triples]
    expected = torch.tensor([rounded(number, dtype) for number in exact]).to(dtype)
    assert not torch.equal(expected, (x.float() * y.float() + z.float()).to(dtype)), "the inputs are too easy"
    check({"tl.fma(x, y, z) + 0.0": expected + 0.0}, x=x, y=y, z=z)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_wide_fma_keeps_the_whole_product(dtype, each_level):
    x, y = torch.randn(2, 64, dtype=dtype, generator=torch.Generator().manual_seed(0))
    z = -(x * y)
    triples = zip(x.tolist(), y.tolist(), z.tolist(), strict=True)
    errors = torch.tensor([float(Fraction(a) * Fraction(b) + Fraction(c)) for a, b, c in triples], dtype=dtype)
    check({"tl.fma(x, y, z)": errors, "x * y + z": torch.zeros_like(x)}, x=x, y=y, z=z)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_math(dtype, each_level):
    x = torch.cat([torch.linspace(-20, 20, 248), torch.tensor([0, 1, 80, -80, 1e-30, np.inf, -np.inf, np.nan])])
    x = x.to(dtype)
    names = ("exp", "exp2", "log", "log2", "sin", "cos", "erf", "sqrt", "rsqrt", "sigmoid")
    expected = {f"tl.{name}(x)": getattr(torch, name)(x) for name in names}
    check({**expected, "x % 3.0": torch.fmod(x, 3)}, tolerance=20 * torch.finfo(dtype).eps, x=x)


@pytest.mark.parametrize("dtype", [*NARROW, *BYTES])
def test_every_narrow_value_widens_exactly(dtype, each_level):
    x = every_value(dtype)
    wider = [torch.float32, *(NARROW if dtype in BYTES else [torch.float64])]
    check({f"x.to({type_name(other)})": x.to(other) for other in wider}, x=x)


@pytest.mark.parametrize("source", FLOATS)
def test_narrowing_rounds_to_nearest_even(source, each_level):
    targets = [dtype for dtype in (*NARROW, *BYTES) if dtype != source]
    targets = [dtype for dtype in targets if dtype in NARROW or source != torch.float64]
    x = torch.cat([random_floats(source, 2048 - 256 * len(targets)), *(near_ties(to, source, 256) for to in targets)])
    check({f"x.to({type_name(dtype)})": round_each(x.tolist(), dtype) for dtype in targets}, x=x)


def test_narrowing_toward_zero(each_level):
    x = random_floats(torch.float32, 1024)
    expected = {f"x.to({type_name(dtype)}, 'rtz')": round_each(x.tolist(), dtype, True) for dtype in NARROW}
    check(expected, x=x)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_round_once(dtype, each_level):
    x = random_integers(dtype, 256)
    # Just past a tie of bfloat16, by less than float32 can hold.
    x[:2] = (257 << 8 * x.itemsize - 10) + 1, 2049
    check({f"x.to({type_name(narrow)})": round_each(x.tolist(), narrow) for narrow in NARROW}, x=x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_conversion_to_integers_saturates(dtype):
    def convert(value, integer):
        limits = np.iinfo(integer)
        if value != value:  # only the top bit, if either type has 64 bits
            return (limits.min or limits.max // 2 + 1) * (limits.bits == 64 or dtype == torch.float64)
        return int(max(limits.min, min(value, limits.max)))

    x = random_floats(dtype, 256)
    small = torch.linspace(0, 127, 64).to(dtype)
    expected = {
        f"x.to({type_name(integer)})": np.array([convert(value, integer) for value in x.tolist()], integer)
        for integer in INTEGERS
        if np.iinfo(integer).bits > 8
    }
    expected |= {"(-small).to(tl.int8)": (-small).to(torch.int8), "small.to(tl.uint8)": small.to(torch.uint8)}
    check({**expected, "x.to(tl.int1)": x != 0}, x=x, small=small)


@pytest.mark.parametrize("dtype", FLOATS)
def test_constants_keep_their_bits(dtype):
    numbers = ["0.1", "-2.5", "65504.0", "float('inf')", "float('-inf')", "float('nan')"]
    numbers += ["6e-8", "1e-40"] * (dtype != torch.bfloat16)  # Triton keeps six decimals of a bfloat16 constant
    expected = {
        f"tl.full([2], {number}, {type_name(dtype)})": torch.full([2], eval(number), dtype=dtype) for number in numbers
    }
    check(expected)


def compile_many_operations():
    expected, inputs = {}, {"whole": random_integers(np.int64, (16, 32))}
    for index, dtype in enumerate([*FLOATS, *BYTES]):
        x = f"x{index}"
        inputs[x] = like = small_numbers(dtype, (16, 32))
        expected |= {f"{x}.to(tl.float32).to({type_name(dtype)})": like}
        if dtype in FLOATS:
            operations = ["tl.fma(X, X, X)", "X * X - X", "X / X", "X % X", "tl.maximum(X, -X)", "tl.cumsum(X, 1)"]
            operations += ["X.to(tl.uint64)", "X.to(tl.float16)", "X.to(tl.bfloat16)", "tl.floor(X.to(tl.float64))"]
            operations += ["tl.minimum(X, -X, tl.PropagateNan.ALL)", "tl.sqrt(X.to(tl.float32))", "X < -X"]
            operations += ["tl.ceil(X.to(tl.float32))", "X.to(tl.float64)", "whole.to(tl.int8)"]
            operations += ["whole", "whole.to(tl.uint64)", "whole // (whole | 1)", "X + tl.sum(X)"]
            expected |= {f"({text.replace('X', x)}).to({type_name(dtype)})": like for text in operations}
    expected["tl.umulhi(whole, whole)"] = inputs["whole"]
    kernel, arguments = prepare(expected, **inputs)
    return kernel.warmup(*arguments, grid=(1,))


@pytest.mark.parametrize("level", Level)
def test_a_kernel_needs_no_helpers_of_the_compiler(level, choose_level, tmp_path):
    """This CPU need not have the level: nothing is run."""
    choose_level(level)
    (tmp_path / "kernel.so").write_bytes(compile_many_operations().asm["so"])
    listing = subprocess.run(["nm", "-Duj", tmp_path / "kernel.so"], capture_output=True, text=True, check=True)
    symbols = listing.stdout.split()
    assert "triton_san_load" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith("triton_san_")] == []
