"""Probes of a kernel's arithmetic. Each returns an array. The inputs come from numpy, so both sides have the same."""

from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

LANES = 256
DEPTH = 1024


def _numbers(seed, shape, kind="normal"):
    generator = np.random.RandomState(seed)  # whose stream numpy promises to keep
    return torch.tensor(generator.random_sample(shape) if kind == "positive" else generator.randn(*shape)).float()


@triton.jit
def _matmul(
    a_ptr,
    b_ptr,
    c_ptr,
    K,
    M: tl.constexpr,
    TOTAL: tl.constexpr,
    PRECISION: tl.constexpr,
    IMPRECISE: tl.constexpr,
    OUTSIDE: tl.constexpr,
):
    rows, columns, steps = tl.arange(0, M), tl.arange(0, 16), tl.arange(0, 64)
    total = tl.zeros((M, 16), TOTAL)
    for k in range(0, K, 64):
        a = tl.load(a_ptr + rows[:, None] * K + k + steps[None, :])
        b = tl.load(b_ptr + columns[None, :] * K + k + steps[:, None])
        if OUTSIDE:
            total += tl.dot(a, b, input_precision=PRECISION, max_num_imprecise_acc=IMPRECISE, out_dtype=TOTAL)
        else:
            total = tl.dot(a, b, total, input_precision=PRECISION, max_num_imprecise_acc=IMPRECISE, out_dtype=TOTAL)
    tl.store(c_ptr + rows[:, None] * 16 + columns[None, :], total)


def factors(dtype, kind="normal", rows=64, **_):
    return [_numbers(seed, (count, DEPTH), kind).to(dtype) for seed, count in ((1, rows), (2, 16))]


def _dot(dtype, kind="normal", rows=64, total=tl.float32, precision=None, imprecise=None, outside=False, warps=4):
    a, b = factors(dtype, kind, rows)
    c = torch.empty(rows, 16, device="cuda")
    _matmul[(1,)](a.cuda(), b.cuda(), c, DEPTH, rows, total, precision, imprecise, outside, num_warps=warps)
    return c[:16]


def _torch_product(dtype, kind="normal", rows=64, tf32=False):
    a, b = factors(dtype, kind, rows)
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, tf32
    try:
        return (a.cuda() @ b.cuda().T)[:16].float()
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
DOTS = {
    "tf32": dict(dtype=torch.float32),
    "tf32 positive": dict(dtype=torch.float32, kind="positive"),
    "tf32 16 rows": dict(dtype=torch.float32, rows=16),
    **{name: dict(dtype=torch.float32, precision=name) for name in ("ieee", "tf32x3", "bf16x3", "bf16x6")},
    "ieee outside": dict(dtype=torch.float32, precision="ieee", outside=True),
    "fp16": dict(dtype=torch.float16),
    "fp16 positive": dict(dtype=torch.float16, kind="positive"),
    "fp16 outside": dict(dtype=torch.float16, outside=True),
    "bf16": dict(dtype=torch.bfloat16),
    "bf16 positive": dict(dtype=torch.bfloat16, kind="positive"),
    "fp16 total": dict(dtype=torch.float16, total=tl.float16),
    "fp16 total outside": dict(dtype=torch.float16, total=tl.float16, outside=True),
    "e4m3": dict(dtype=E4M3),
    "e5m2": dict(dtype=E5M2),
    "e4m3 positive": dict(dtype=E4M3, kind="positive"),
    "e4m3 outside": dict(dtype=E4M3, outside=True),
    "e4m3 fp16 total": dict(dtype=E4M3, total=tl.float16),
    **{f"e4m3 every {count}": dict(dtype=E4M3, imprecise=count) for count in (0, 32, 64)},
    "e4m3 16 rows": dict(dtype=E4M3, rows=16),
    "e4m3 2 warps": dict(dtype=E4M3, warps=2),
}
TORCH_PRODUCTS = {
    "tf32": dict(dtype=torch.float32, tf32=True),
    "tf32 positive": dict(dtype=torch.float32, kind="positive", tf32=True),
    "fp32": dict(dtype=torch.float32),
}


@triton.jit
def _ptx(TEXT: tl.constexpr, x):
    return tl.inline_asm_elementwise(TEXT + " $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def _lanewise(in_ptr, out_ptr, NAME: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    a, b, c = tl.load(in_ptr + i), tl.load(in_ptr + N + i), tl.load(in_ptr + 2 * N + i)
    if NAME == "a*b+c":
        out = a * b + c
    elif NAME == "c-a*b":
        out = c - a * b
    elif NAME == "-(a*b)+c":
        out = -(a * b) + c
    elif NAME == "a*b-b*c":
        out = a * b - b * c
    elif NAME == "a*b+b*c":
        out = a * b + b * c
    elif NAME == "product used twice":
        out = tl.where(a * b > 9, a * b, a * b + c)
    elif NAME == "scalar product":
        out = tl.load(in_ptr + 40) * tl.load(in_ptr + 41) + c
    elif NAME == "mul_rn":
        out = libdevice.mul_rn(a, b) + c
    elif NAME == "a/b":
        out = a / b
    elif NAME == "a/b+c":
        out = a / b + c
    elif NAME == "1/b":
        out = 1 / b
    elif NAME == "a/33":
        out = a / 33
    elif NAME == "a/constants":
        out = tl.where(i % 4 == 0, a / 127, tl.where(i % 4 == 1, a / 448, tl.where(i % 4 == 2, a / 0.3, a / 1000)))
    elif NAME == "div_rn":
        out = tl.div_rn(a, b)
    elif NAME == "fast_dividef":
        out = libdevice.fast_dividef(a, b)
    elif NAME == "sqrt":
        out = tl.sqrt(tl.abs(a))
    elif NAME == "libdevice.sqrt":
        out = libdevice.sqrt(tl.abs(a))
    elif NAME == "rsqrt":
        out = tl.rsqrt(tl.abs(a))
    elif NAME == "1/sqrt":
        out = 1 / tl.sqrt(tl.abs(a))
    elif NAME == "exp":
        out = tl.exp(a * 32)
    elif NAME == "fast_expf":
        out = libdevice.fast_expf(a * 32)
    elif NAME == "exp2":
        out = tl.exp2(a * 64)
    elif NAME == "exp2 near 0":
        out = tl.exp2(a * 0.25)
    elif NAME == "sigmoid":
        out = tl.sigmoid(a)
    else:
        out = _ptx(NAME, a)
    tl.store(out_ptr + i, out)


def _elementwise(name, dtype=torch.float32, **options):
    inputs = _numbers(3, (3, LANES))
    odd = torch.tensor([0, -0.0, torch.inf, torch.nan, 1e-40, 3e38, -1e38, 1e-38, 33, 1, 4, -3, -2.0, -2.2, -2.9, 2.7])
    inputs[0, :32], inputs[1, :32] = odd.repeat(2), torch.cat([odd, odd.roll(5)])
    out = torch.empty(LANES, dtype=dtype, device="cuda")
    _lanewise[(1,)](inputs.to(dtype).cuda(), out, name, LANES, **options)
    return out.float()


_EXPRESSIONS = (
    *("a*b+c", "c-a*b", "-(a*b)+c", "a*b-b*c", "a*b+b*c", "product used twice", "scalar product", "mul_rn"),
    *("a/b", "a/b+c", "1/b", "a/33", "a/constants", "div_rn", "fast_dividef", "sqrt", "libdevice.sqrt", "rsqrt"),
    *("1/sqrt", "exp", "fast_expf", "exp2", "exp2 near 0", "sigmoid"),
    *(f"{name}.approx{flush}.f32" for name in ("rcp", "sqrt", "rsqrt", "ex2") for flush in ("", ".ftz")),
)
PROBES = {
    **{f"dot {name}": partial(_dot, **options) for name, options in DOTS.items()},
    **{f"torch {name}": partial(_torch_product, **options) for name, options in TORCH_PRODUCTS.items()},
    **{name: partial(_elementwise, name) for name in _EXPRESSIONS},
    "a*b+c unfused": partial(_elementwise, "a*b+c", enable_fp_fusion=False),
    "a/b+c unfused": partial(_elementwise, "a/b+c", enable_fp_fusion=False),
    "a*b+c fp16": partial(_elementwise, "a*b+c", torch.float16),
    "a*b+c bf16": partial(_elementwise, "a*b+c", torch.bfloat16),
}
