"""Divisions, roots and exponentials of float32, as NVIDIA's special function unit approximates them."""

from triton_san.cards import is_amd
from triton_san.ir.core import Builder, Kernel, Op, Value, constant_of, under_views
from triton_san.ir.rewrite import rewrite
from triton_san.ir.types import FLOAT_FORMATS
from triton_san.lowering.numerics.fusion import through_views
from triton_san.target import Target

_SMALLEST, _LARGEST = 2.0**-126, 2.0**126  # of the numbers whose reciprocals the unit can give
_LOG2_E = 1.4426950408889634
_FUNCTIONS = {"math.exp": "sfu_exp", "math.exp2": "sfu_ex2", "math.sqrt": "sfu_sqrt", "math.rsqrt": "sfu_rsqrt"}
_SYMBOLS = {"__nv_exp2f": "sfu_ex2", "__nv_sqrtf": "sfu_sqrt", "__nv_rsqrtf": "sfu_rsqrt"}  # as Triton builds libdevice


def imitates_sfu(target: Target) -> bool:
    return bool(target.numerics.arch) and not is_amd(target.numerics.arch)


def _times(builder: Builder, left: Value, right: Value) -> Value:
    return builder.apply("arith.mulf", left, right)


def _where_below(builder: Builder, value: Value, limit: float, factor: float, otherwise: Value) -> Value:
    is_below = builder.compare("olt", builder.apply("math.absf", value), limit)
    return builder.select(is_below, builder.constant(value.type, factor), otherwise)


def divide(builder: Builder, dividend: Value, divisor: Value) -> Value:
    """Build `div.full.f32`: a product with the reciprocal, after scaling both sides if the divisor is extreme."""
    bits = constant_of(divisor)
    if bits is not None and _SMALLEST <= abs(known := FLOAT_FORMATS["f32"].decode(bits)) <= _LARGEST:
        return _times(builder, dividend, builder.constant(divisor.type, 1 / known))  # the assembler rounds it well
    source = under_views(divisor)
    is_large = builder.compare("ogt", builder.apply("math.absf", source), _LARGEST)
    usual = builder.select(is_large, builder.constant(source.type, 0.25), builder.constant(source.type, 1.0))
    scale = _where_below(builder, source, _SMALLEST, 2.0**24, usual)
    reciprocal = builder.function("sfu_rcp", [_times(builder, source, scale)], "f32")
    scaled = _times(builder, dividend, through_views(builder, divisor, scale))
    return _times(builder, scaled, through_views(builder, divisor, reciprocal))


def root(builder: Builder, name: str, value: Value) -> Value:
    """Build `sqrt.approx.f32` or `rsqrt.approx.f32`, which scale a subnormal operand into the unit's range."""
    one = builder.constant(value.type, 1.0)
    scaled = _times(builder, value, _where_below(builder, value, _SMALLEST, 2.0**24, one))
    back = _where_below(builder, value, _SMALLEST, 2.0 ** (-12 if name == "sqrt" else 12), one)
    return _times(builder, builder.function(f"sfu_{name}", [scaled], "f32"), back)


def approximate(kernel: Kernel, fast_math: bool) -> None:
    """Without `fast_math`, only the operations that say `is_approximate` change."""

    def replaced(builder: Builder, op: Op) -> Value | None:
        if any(value.type.element != "f32" for value in (op.result, *op.operands)):
            return None
        if not (fast_math or op.attributes.get("is_approximate")):
            return None
        symbol = op.attributes.get("symbol", "")
        if op.name == "arith.divf":
            return divide(builder, *op.operands)
        if name := _FUNCTIONS.get(op.name) or _SYMBOLS.get(symbol):
            return builder.function(name, op.operands, "f32")
        if symbol == "__nv_fast_fdividef":
            return _times(builder, op.operands[0], builder.function("sfu_rcp", op.operands[1:], "f32"))
        if symbol == "__nv_fast_expf":
            power = _times(builder, op.operands[0], builder.constant(op.result.type, _LOG2_E))
            return builder.function("sfu_ex2", [power], "f32")
        return None

    rewrite(kernel.body, dict.fromkeys(("arith.divf", "tile.extern_elementwise", *_FUNCTIONS), replaced))
