"""Intrinsics that compute a value lane by lane."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from triton_san.frontends.buffers.tiles import Tile
from triton_san.frontends.tilelang import memory
from triton_san.frontends.tilelang.context import Context, Node, constant, kind_of, rule

_BINARY = {
    **{f"tirx.bitwise_{name}": name for name in ("and", "or", "xor")},
    **{f"tl.{name}2": name for name in ("add", "sub", "mul", "min", "max")},
    "tirx.shift_left": "shl",
    "tirx.shift_right": "shr",
    "tirx.fmod": "rem",
    "tl.fmul": "mul",
}
_OPERATIONS = {
    **{f"tirx.{name}": f"math.{name}" for name in ("exp", "exp2", "log", "log2", "sin", "cos", "erf")},
    **{f"tirx.{name}": f"math.{name}" for name in ("sqrt", "rsqrt", "floor", "ceil", "fma")},
    **{f"tl.__{name}": f"math.{name}" for name in ("exp", "log", "log2", "sin", "cos")},
    **dict.fromkeys(("tl.fma", "tl.fma2"), "math.fma"),
    **dict.fromkeys(("tl.max_nan", "tl.max2_nan"), "arith.maximumf"),
    **dict.fromkeys(("tl.min_nan", "tl.min2_nan"), "arith.minimumf"),
}
_LIBDEVICE = {
    **{f"tirx.{name}": name for name in ("exp10", "log10", "log1p", "pow", "hypot", "trunc", "nearbyint")},
    **{f"tirx.{name}": name for name in ("tan", "tanh", "sinh", "cosh", "copysign", "nextafter")},
    **{f"tirx.a{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{f"tl.__{name}": name for name in ("exp10", "log10", "tan")},
    "tirx.round": "nearbyint",
    "tl.round_ties_away_from_zero": "round",
}
# The name in libdevice, and what gives the same when rounding to nearest
_ROUNDED = {
    "tl.ieee_add": ("add", "arith.addf"),
    "tl.ieee_sub": ("sub", "arith.subf"),
    "tl.ieee_mul": ("mul", "arith.mulf"),
    "tl.ieee_fdiv": ("div", "tile.precise_divf"),
    "tl.ieee_frcp": ("div", "tile.precise_divf"),
    "tl.ieee_fsqrt": ("sqrt", "tile.precise_sqrt"),
    "tl.ieee_fmaf": ("fma", "math.fma"),
}


def _operands(context: Context, call: Node) -> list[Tile]:
    return [context.cast_to(context.evaluate(operand), call) for operand in call.args]


def _in_floats(context: Context, operands: list[Tile], compute: Callable[[list[Tile]], Tile]) -> Tile:
    """CUDA has most functions for float and double alone."""
    first = operands[0]
    wide = [context.convert(operand, "f64" if first.element == "f64" else "f32") for operand in operands]
    return context.convert(compute(wide), first.element, first.unsigned)


def _libdevice(context: Context, name: str, operands: list[Tile], element: str | None = None) -> Tile:
    return context.each("tile.extern_elementwise", operands, element or operands[0].element, symbol=f"__nv_{name}")


def _suffixed(name: str, tile: Tile) -> str:
    return name + "f" * (tile.element == "f32")


@rule(*_BINARY)
def _binary(context: Context, call: Node) -> Tile:
    return context.binary(_BINARY[kind_of(call)], *_operands(context, call))


@rule(*_OPERATIONS)
def _operation(context: Context, call: Node) -> Tile:
    name, operands = _OPERATIONS[kind_of(call)], _operands(context, call)
    if name == "math.fma":
        return context.each(name, operands)
    is_approximate = kind_of(call).startswith("tl.__")
    return _in_floats(context, operands, lambda wide: context.each(name, wide, is_approximate=is_approximate))


@rule(*_LIBDEVICE)
def _library(context: Context, call: Node) -> Tile:
    name = _LIBDEVICE[kind_of(call)]
    return _in_floats(
        context, _operands(context, call), lambda wide: _libdevice(context, _suffixed(name, wide[0]), wide)
    )


@rule("tirx.ldexp")
def _scale(context: Context, call: Node) -> Tile:
    power = context.convert(context.evaluate(call.args[1]), "i32")
    return _in_floats(
        context,
        [context.evaluate(call.args[0])],
        lambda wide: _libdevice(context, _suffixed("ldexp", wide[0]), [*wide, power]),
    )


@rule(*_ROUNDED)
def _rounded(context: Context, call: Node) -> Tile:
    *nodes, mode = call.args
    operands = [context.cast_to(context.evaluate(node), call) for node in nodes]
    operands = [context.like(operands[0], 1)] * (kind_of(call) == "tl.ieee_frcp") + operands
    name, nearest = _ROUNDED[kind_of(call)]
    if constant(mode) == "rn":
        return context.each(nearest, operands, is_rounded=True)
    name = _suffixed(name, operands[0]) if name == "fma" else {"f32": "f", "f64": "d"}[operands[0].element] + name
    return _libdevice(context, f"{name}_{constant(mode)}", operands)


@rule("tl.ieee_frsqrt")
def _reciprocal_root(context: Context, call: Node) -> Tile:
    return _in_floats(context, _operands(context, call), lambda wide: _libdevice(context, "frsqrt_rn", wide))


@rule("tl.fast_rcp")
def _reciprocal(context: Context, call: Node) -> Tile:
    (value,) = _operands(context, call)
    return context.binary("div", context.like(value, 1), value)


@rule("tirx.sigmoid")
def _sigmoid(context: Context, call: Node) -> Tile:
    def compute(wide: list[Tile]) -> Tile:
        falling = context.each("math.exp", [context.each("arith.negf", wide)])
        return context.binary("div", context.like(falling, 1), context.binary("add", falling, 1))

    return _in_floats(context, _operands(context, call), compute)


@rule("tl.pow_of_int")
def _power(context: Context, call: Node) -> Tile:
    base, count = context.evaluate(call.args[0]), constant(call.args[1])
    factors = [base] * abs(count) or [context.like(base, 1)]
    product = reduce(lambda left, right: context.binary("mul", left, right), factors)
    return product if count >= 0 else context.binary("div", context.like(base, 1), product)


def magnitude(context: Context, tile: Tile) -> Tile:
    return tile if tile.unsigned else context.each("math.absf" if tile.is_float else "math.absi", [tile])


@rule("tirx.fabs", "tl.abs2")
def _absolute(context: Context, call: Node) -> Tile:
    return magnitude(context, *_operands(context, call))


@rule("tl.clamp_symmetric")
def _clamp(context: Context, call: Node) -> Tile:
    value, limit = _operands(context, call)
    return context.binary("min", context.binary("max", value, context.each("arith.negf", [limit])), limit)


@rule("tl.infinity")
def _infinity(context: Context, call: Node) -> Tile:
    if context.dtype(call).element == "f8E5M2":  # to which a conversion would saturate
        return context.reinterpret(context.number("i8", 0x7C), "f8E5M2")
    return context.number(context.dtype(call).element, math.inf)


@rule("tirx.isnan")
def _is_nan(context: Context, call: Node) -> Tile:
    value = context.evaluate(call.args[0])
    return context.test("ne", value, value)


@rule("tirx.isinf", "tirx.isfinite")
def _is_infinite(context: Context, call: Node) -> Tile:
    size = context.convert(magnitude(context, context.evaluate(call.args[0])), "f64")
    return context.test("eq" if kind_of(call) == "tirx.isinf" else "lt", size, math.inf)


@rule("tirx.bitwise_not")
def _invert(context: Context, call: Node) -> Tile:
    return context.binary("xor", context.evaluate(call.args[0]), -1)


@rule("tirx.popcount", "tirx.clz", "tl.__ffs")
def _count_bits(context: Context, call: Node) -> Tile:
    name = {"tirx.popcount": "popc", "tirx.clz": "clz", "tl.__ffs": "ffs"}[kind_of(call)]
    value = context.evaluate(call.args[0])
    is_long = value.element == "i64"
    count = _libdevice(context, name + "ll" * is_long, [value if is_long else context.convert(value, "i32")], "i32")
    return context.cast_to(count, call)


@rule("tirx.reinterpret")
def _reinterpret(context: Context, call: Node) -> Tile:
    wanted, lanes = context.dtype(call), context.lanes_of(call.args[0])
    pieces = max(lanes[0].value.type.bits // wanted.bits, 1)
    parts = [part for tile in lanes for part in context.split_bits(tile, pieces)]
    count, lane = len(parts) // wanted.lanes, context.lane % wanted.lanes
    whole = context.join_bits(parts[lane * count : (lane + 1) * count])
    return context.reinterpret(whole, wanted.element, wanted.unsigned)


@rule("tl.pack_b16", "tl.pack_b8x4")
def _pack(context: Context, call: Node) -> Tile:
    return context.cast_to(context.join_bits([context.evaluate(node) for node in call.args]), call)


@rule("tirx.large_uint_imm")
def _large_literal(context: Context, call: Node) -> Tile:
    return context.number("i64", constant(call.args[0]) | constant(call.args[1]) << 32, unsigned=True)


@rule("tirx.likely", "tl.__ldg", "tirx.tvm_thread_invariant")
def _same(context: Context, call: Node) -> Tile:
    return context.evaluate(call.args[0])


@rule("tl.access_ptr", "tirx.address_of")
def _address(context: Context, call: Node) -> Tile:
    place = memory.locate(context, call)
    if not memory.is_tensor(place.buffer):
        context.refuse(f"a raw pointer into `{place.buffer.name}`")
    return replace(context.each("tile.ptr_to_int", [memory.pointer_to(context, place)], "i64"), unsigned=False)
