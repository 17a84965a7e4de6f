"""Matrix products against torch. The inputs are small whole numbers, so that every result is exact."""

import pytest
import torch
import triton
from oracle import check, small_numbers, type_name

pytestmark = pytest.mark.only("asan")

FORMATS = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "bf16": torch.bfloat16, "fp16": torch.float16}
FOUR_BIT_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (torch.int8, torch.int32),
        (torch.float16, torch.float16),
        (torch.float64, torch.float64),
        *((dtype, torch.float32) for dtype in (*FORMATS.values(), torch.float32)),
    ],
)
def test_dot(dtype, result, batch):
    a, b = small_numbers(dtype, (*batch, 16, 32), 1), small_numbers(dtype, (*batch, 32, 64), 2)
    c = small_numbers(result, (*batch, 16, 64), 3)
    product, out = a.double() @ b.double(), f"out_dtype={type_name(result)}"
    expected = {f"tl.dot(a, b, {out})": product.to(result), f"tl.dot(a, b, c, {out})": (product + c).to(result)}
    check(expected, a=a, b=b, c=c)


@pytest.mark.parametrize(("rows", "columns", "depth"), [(1, 1, 16), (2, 4, 16), (4, 8, 32), (8, 128, 16), (128, 2, 64)])
def test_dot_of_any_shape(rows, columns, depth):
    a, b = small_numbers(torch.float32, (rows, depth), 1), small_numbers(torch.float32, (columns, depth), 2)
    setup = f"""
        total = tl.zeros([{rows}, {columns}], tl.float32)
        for step in range(3):
            total = tl.dot(a + step, tl.trans(b), total)
    """
    check({"total": sum((a + step) @ b.T for step in range(3))}, setup, a=a, b=b)


def scaled_operand(format, shape, seed, scaled, along_depth=True):
    """The stored operand with its depth last, its scales, and the numbers that they stand for."""
    generator = torch.Generator().manual_seed(seed)
    if format == "e2m1":
        codes = torch.randint(16, shape, generator=generator, dtype=torch.uint8)
        low, high = (codes[..., half::2] if along_depth else codes[..., half::2, :] for half in (0, 1))
        stored, values = low | high << 4, FOUR_BIT_VALUES[codes.long()]
    else:
        stored = small_numbers(FORMATS[format], shape, seed)
        values = stored.float()
    scales = torch.randint(125, 130, (*shape[:-1], shape[-1] // 32), generator=generator, dtype=torch.uint8)
    return stored, scales, values * (2.0 ** (scales.repeat_interleave(32, -1) - 127.0) if scaled else 1)


@pytest.mark.parametrize(
    ("left", "right", "scaled", "batch", "along_depth"),
    [
        ("e2m1", "e2m1", "ab", (), True),
        ("e2m1", "e2m1", "ab", (), False),
        ("e2m1", "e4m3", "ab", (), True),
        ("e4m3", "e5m2", "ab", (), True),
        ("e4m3", "e2m1", "ab", (2,), True),
        ("e5m2", "bf16", "a", (), True),
        ("e2m1", "fp16", "a", (), True),
        ("bf16", "e2m1", "b", (), True),
        ("fp16", "e4m3", "b", (), True),
    ],
)
def test_dot_scaled(left, right, scaled, batch, along_depth):
    if batch and triton.__version__.startswith("3.6"):
        pytest.skip("this Triton has no scales for a batch")
    a, a_scale, a_values = scaled_operand(left, (*batch, 32, 128), 1, "a" in scaled, along_depth)
    b, b_scale, b_values = scaled_operand(right, (*batch, 64, 128), 2, "b" in scaled, along_depth)
    c = small_numbers(torch.float32, (*batch, 32, 64))
    scales = [f"{side}_scale" if side in scaled else None for side in "ab"]
    packing = f"lhs_k_pack={along_depth}, rhs_k_pack={along_depth}"
    expression = f"tl.dot_scaled(a, {scales[0]}, {left!r}, b, {scales[1]}, {right!r}, c, {packing})"
    check({expression: a_values @ b_values.mT + c}, a=a, a_scale=a_scale, b=b.mT, b_scale=b_scale, c=c)


def test_dot_scaled_with_float_scales_for_groups_of_16(monkeypatch):
    monkeypatch.setattr("triton_san.process.selection.selection.arch", 100)  # sm_90 has no such product
    a, _, a_values = scaled_operand("e2m1", (128, 64), 1, scaled=False)
    b, _, b_values = scaled_operand("e2m1", (128, 64), 2, scaled=False)
    scales = (small_numbers(torch.float32, (128, 4)).abs() / 2).to(torch.float8_e4m3fn)
    factors = scales.float().repeat_interleave(16, 1)
    expected = (a_values * factors) @ (b_values * factors).T
    check({"tl.dot_scaled(a, scales, 'e2m1', b, scales, 'e2m1') + 0.0": expected + 0.0}, a=a, b=b.T, scales=scales)
