"""How inline PTX gets its operands, and what it refuses. test_gpu_record.py checks the instructions one by one."""

from unittest import mock

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from lanewise import evaluate
from triton.language.extra import cuda

from triton_san.ir.core import UnsupportedError
from triton_san.report.recorder import recorder

pytestmark = pytest.mark.only("asan")


def inline(asm, constraints, operands, dtype, pack=1):
    return f"tl.inline_asm_elementwise({asm!r}, {constraints!r}, [{operands}], tl.{dtype}, True, {pack})"


def assert_all_equal(expected, **inputs):
    actual = evaluate({text: values.dtype for text, values in expected.items()}, **inputs)
    for text, values in expected.items():
        np.testing.assert_array_equal(actual[text], values, err_msg=text)


def test_tritons_own_fp8e4b15_conversions():
    codes = np.arange(256, dtype=np.uint8)
    values = ((codes.astype(np.uint16) & 127) << 7 | (codes.astype(np.uint16) & 128) << 8).view(np.float16)
    clamped = np.minimum(codes & 127, 126) | codes & 128
    expected = {
        "codes.to(tl.float8e4b15, bitcast=True).to(tl.float16)": values,
        "values.to(tl.float32).to(tl.float8e4b15).to(tl.uint8, bitcast=True)": clamped,
        "tl.extra.cuda.convert_custom_float8_sm70(values, tl.float8e4b15).to(tl.uint8, bitcast=True)": clamped,
        # A tile of several dimensions, and a scalar, though one copy of the assembly takes four lanes.
        "codes.reshape(128, 2).to(tl.float8e4b15, bitcast=True).to(tl.float16).reshape(256)": values,
        "tl.load(codes_ptr + 99).to(tl.float8e4b15, bitcast=True).to(tl.float16)": values[99].repeat(256),
    }
    assert_all_equal(expected, codes=codes, values=values)


def test_operands_and_syntax():
    a, h = np.arange(16, dtype=np.int32) * 1001, np.arange(16, dtype=np.float16)
    scopes = """{ .reg .b32 t; mov.b32 t, $1; /* an inner t hides it; */
        { .reg .b32 t, %r<2>; mov.b32 t, 9; add.s32 %r1, t, t; mov.b32 ${0}, %r1; }
        add.s32 $0, $0, t; // the end; }
    }"""
    swap = "{.reg .b16 l, h; mov.b32 {l, h}, $1; mov.b32 $0, {h, l};}"
    unpack = (
        "{.reg .b8 t<4>; mov.b32 {t0, t1, t2, t3}, $4;" + "".join(f"cvt.s32.s8 ${i}, t{i};" for i in range(4)) + "}"
    )
    two_results = "add.s32 $0, $2, 1; cvt.rn.f32.s32 $1, $2;"
    both = f"tl.inline_asm_elementwise({two_results!r}, '=r,=f,r', [a], (tl.int32, tl.float32), True, 1)"
    expected = {
        inline(scopes, "=r, r", "a", "int32"): a + 18,
        inline("mad.lo.s32 $0, $0, $2, $3;", "=r,0,r,n,~{memory}", "a, a, 5", "int32"): a * a + 5,
        inline("selp.s32 $0, $1, -1, $2;", "=r,r,b", "a, a > 5000", "int32"): np.where(a > 5000, a, -1),
        inline("setp.gt.s32 $0, $1, 5000;", "=b,r", "a", "int1"): a > 5000,
        inline("mul.f16 $0, $1, $1;", "=h,h", "h", "float16"): h * h,
        inline(swap, "=r,r", "h", "float16", pack=2): h.reshape(8, 2)[:, ::-1].ravel(),
        inline(unpack, "=r,=r,=r,=r,r", "a.to(tl.int8)", "int32", pack=4): a.astype(np.int8).astype(np.int32),
        f"{both}[0] + {both}[1]": (2 * a + 1).astype(np.float32),
        f"{inline('add.u64 $0, $1, 0;', '=l,l', 'a_ptr + lane', 'int64')} - a_ptr.to(tl.int64)": np.arange(16) * 4,
    }
    assert_all_equal(expected, a=a, h=h)


def test_instructions_that_came_after_the_recorded_gpu():
    """The expected values follow the PTX manual."""
    x = np.array([0, 0.25, 0.26, 0.75, 1.25, 2.5, 3.5, 5, 5.1, 100, -0.5, -1.75, -np.inf, np.nan, 1, 4], np.float32)
    e2m1 = np.array([0, 0, 0.5, 1, 1, 2, 4, 4, 6, 6, -0.5, -2, -6, 6, 1, 4], np.float32)
    e2m3 = np.array([0, 0.25, 0.25, 0.75, 1.25, 2.5, 3.5, 5, 5, 7.5, -0.5, -1.75, -7.5, 7.5, 1, 4], np.float32)
    e3m2 = np.array([0, 0.25, 0.25, 0.75, 1.25, 2.5, 3.5, 5, 5, 28, -0.5, -1.75, -28, 28, 1, 4], np.float32)
    scales = np.array([2.0**-127, 0.25, 0.5, 1, 2, 4, 4, 8, 8, 128, 0.5, 2, 2.0**127, np.nan, 1, 4], np.float32)

    def there_and_back(tiny, bits, rounding, half):
        asm = f"{{.reg .b{bits} t; cvt.{rounding}.satfinite.{tiny}.f32 t, $2, $1; cvt.rn.{half}x2.{tiny} $0, t;}}"
        return inline(asm, "=r,f,f", "x", half.replace("f", "float"), pack=2)

    squares = "{.reg .b64 t; mov.b64 t, {$2, $3}; mul.f32x2 t, t, t; mov.b64 {$0, $1}, t;}"
    expected = {
        there_and_back("e2m1x2", 8, "rn", "f16"): e2m1,
        there_and_back("e2m3x2", 16, "rn", "f16"): e2m3,
        there_and_back("e3m2x2", 16, "rn", "f16"): e3m2,
        there_and_back("ue8m0x2", 16, "rp", "bf16"): scales,
        inline("{.reg .b8 t; cvt.rn.satfinite.e2m1x2.f32 t, 1.0, 6.0; cvt.u32.u8 $0, t;}", "=r", "", "int32"): np.full(
            16, 0x27
        ),
        inline(squares, "=r,=r,r,r", "x", "float32", pack=2): x * x,
        inline("max.f32 $0, $1, 1.0, $2;", "=f,f,f", "x, -x", "float32"): np.fmax(np.abs(x), 1),
    }
    assert_all_equal(expected, x=x)


@triton.jit
def larger(a, b):
    return tl.inline_asm_elementwise("max.s32 $0, $1, $2;", "=r,r,r", [a, b], tl.int32, True, 1)


def test_special_registers_and_combiners():
    @triton.jit
    def kernel(out_ptr):
        row = out_ptr + tl.program_id(0) * 4
        cuda.gdc_wait()
        tl.store(row, cuda.globaltimer())
        tl.store(row + 1, cuda.smid())
        tl.store(row + 2, tl.reduce(tl.arange(0, 32) % 19, 0, larger))
        tl.store(row + 3, cuda.globaltimer())
        cuda.gdc_launch_dependents()

    out = torch.zeros(100, 4, dtype=torch.int64)
    kernel[(100,)](out)
    before, smid, largest, after = out.T
    assert (before > 0).all() and (after >= before).all() and after.max() > before.min()
    assert smid.tolist() == [program % 40 for program in range(100)]
    assert (largest == 18).all()


@pytest.mark.parametrize(
    ("asm", "constraints", "message"),
    [
        ("ld.global.b32 $0, [$1];", "=r,l", r"`ld.global.b32 \$0, \[\$1\]`: only arithmetic on registers"),
        ("shfl.sync.bfly.b32 $0, $1, 1, 31, -1;", "=r,r", "`shfl.sync.bfly.b32 "),
        ("again: bra again;", "=r,r", "`again: bra again`"),
        ("add.unheard.s32 $0, $1, 1;", "=r,r", "this form of add"),
        ("mul.s32 $0, $1, 1;", "=r,r", "needs one of .lo, .hi, .wide"),
        ("add.s32 $0, $1;", "=r,r", "wrong number of operands"),
        ("mov.u32 $0, %tid.x;", "=r,r", "the register %tid.x"),
        ("mov.u32 $0, missing;", "=r,r", "`missing` is neither"),
        ("mov.u32 $0, $1;", "=r,r,r", "1 outputs and 1 inputs"),
        ("v_mov_b32 $0, $1", "=v,v", "the constraint `=v`"),
    ],
)
def test_the_rest_is_refused_with_its_line(asm, constraints, message):
    @triton.jit
    def kernel(x_ptr, ASM: tl.constexpr, CONSTRAINTS: tl.constexpr):
        tl.store(x_ptr, tl.inline_asm_elementwise(ASM, CONSTRAINTS, [tl.load(x_ptr)], tl.int32, True, 1))

    with (
        mock.patch.object(recorder, "note_unchecked") as noted,
        pytest.raises(UnsupportedError, match=rf"{message}.*\n  at .*test_ptx.py:\d+"),
    ):
        kernel[(1,)](torch.zeros(1, dtype=torch.int32), asm, constraints)
    noted.assert_called_once()
