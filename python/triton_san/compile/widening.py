"""Turns a kernel into its wide variant, in which every float is a float64, in memory too."""

import math
import re
from dataclasses import dataclass

from triton_san.abi import Operation
from triton_san.ir.core import Builder, Kernel, Op, Value, walk
from triton_san.ir.rewrite import rewrite
from triton_san.ir.traits import Role, names_of
from triton_san.ir.types import FLOAT_FORMATS, Type
from triton_san.lowering.arithmetic import symbols
from triton_san.target import Target

CONVERSIONS = ("arith.extf", "arith.truncf", "tile.fp_to_fp")
TF32_BITS = 11

_F64 = FLOAT_FORMATS["f64"]
_TF32 = 0  # as a dot's `inputPrecision`
_DROPPED = ("tile.print", *names_of(Role.CLAIM))
_STEPS = ("arith.fptosi", "arith.fptoui", "math.floor", "math.ceil")
_STEPPING_SYMBOL = re.compile(r"rint|round|trunc|floor|ceil|2u?(int|ll)")
_ONE_INSTRUCTION = re.compile(
    r"\s*(tanh|ex2|lg2|sin|cos|sqrt|rsqrt)\.(?:approx|rn)(?:\.ftz)?\.f32\s+\$0\s*,\s*\$1\s*;\s*"
)
_DOUBLE_NAMES = (  # each turns libdevice's name for float32 into that for float64
    (r"__nv_(isnan|isinf|signbit)f", r"__nv_\1d"),
    (r"__nv_finitef", "__nv_isfinited"),
    (r"__nv_f(add|sub|mul|div|rcp|sqrt)_r[nzud]", r"__nv_d\1_rn"),
    (r"__nv_frsqrt_rn", "__nv_rsqrt"),
    (r"__nv_fmaf(?:_ieee)?_r[nzud]", "__nv_fma"),
    (r"__nv_float2(\w+)", r"__nv_double2\1"),
    (r"__nv_(u?int)2float_r[nzud]", r"__nv_\g<1>2double_rn"),
    (r"__nv_(u?ll)2float_(\w+)", r"__nv_\g<1>2double_\2"),
    (r"__nv_(?:fast_)?(\w+)f", r"__nv_\1"),
)


class CannotWidenError(Exception):
    """The kernel depends on the bits of its floats. The message completes "the kernel"."""


@dataclass(frozen=True)
class KernelHabits:
    """What a kernel does that bears on how its results may be judged."""

    is_stepped: bool  # it rounds floats to whole numbers, so a tiny change may move a result by a step
    is_random: bool
    selects: bool  # it picks a lane by its value, as argmax does, so a tie may go either way
    fewest_bits: int  # of precision, among the types that it converts to on purpose and its TF32 products


def precision_of(element: str) -> int:
    return FLOAT_FORMATS[element].mantissa_bits + 1


def is_tf32_product(op: Op) -> bool:
    return (
        op.name == "tile.dot" and op.operands[0].type.element == "f32" and op.attributes.get("inputPrecision") == _TF32
    )


def habits_of(kernel: Kernel) -> KernelHabits:
    ops = list(walk(kernel.body))
    bits = [precision_of(op.result.type.element) for op in ops if op.name in CONVERSIONS]
    return KernelHabits(
        any(op.name in _STEPS or _STEPPING_SYMBOL.search(op.attributes.get("symbol", "")) for op in ops),
        any(op.name == "tile.mulhiui" for op in ops),  # Philox
        any(op.name == "tile.reduce" and len({one.type.is_float for one in op.results}) > 1 for op in ops),
        min([precision_of("f64"), *bits, *(TF32_BITS for op in ops if is_tf32_product(op))]),
    )


def _holds_floats(type: Type) -> bool:
    return type.is_float or bool(type.pointee and _holds_floats(type.pointee))


def _wide_type(type: Type) -> Type:
    if type.pointee:
        return Type(type.element, type.shape, _wide_type(type.pointee))
    return type.of("f64") if type.is_float else type


def _wide_bits(bits: int, element: str, numbers: tuple[float, ...]) -> int:
    """Triton rounds a constant to the type of its neighbour. This gives back the number that the source has."""
    narrow = FLOAT_FORMATS[element]
    value = narrow.decode(bits)
    if math.isnan(value):
        return _F64.encode(math.inf) | 1 << _F64.mantissa_bits - 1
    near = {one for one in numbers if abs(one - value) < abs(value) and narrow.decode(narrow.encode(one)) == value}
    return _F64.encode(near.pop() if len(near) == 1 else value)


def _double_name(op: Op, target: Target) -> str:
    symbol = op.attributes["symbol"]
    name = symbols.nvidia_name(symbol, op.operands[0].type) if op.operands else symbol
    if all(value.type.element == "f64" for value in (op.result, *op.operands) if value.type.is_float):
        return symbol
    wide = next((re.sub(old, new, name) for old, new in _DOUBLE_NAMES if re.fullmatch(old, name)), name)
    elements = [_wide_type(value.type).element for value in (op.result, *op.operands)]
    signature = ",".join("i32" if element == "i1" else element for element in elements)
    if (wide, "f64") not in symbols.OPERATIONS and not target.has_function(f"{wide}:{signature}"):
        raise CannotWidenError(f"calls {symbol}, which has no float64 form")
    return wide


def _widen_assembly(op: Op) -> None:
    found = _ONE_INSTRUCTION.fullmatch(op.attributes["asm_string"])
    if not found or any(value.type.element != "f32" for value in (*op.operands, *op.results)):
        raise CannotWidenError("has inline assembly on floats")
    op.name = "tile.extern_elementwise"
    op.attributes = {"symbol": symbols.nvidia_name(f"llvm.{found[1]}", Type("f64"))}


def _widen_float_extremes(kernel: Kernel) -> set[Op]:
    """Triton makes `atomic_max` and `atomic_min` on floats from two integer atomics, which work on 64 bits as well.

    Returns the bitcasts that serve only those, after giving them their wide integer types.
    """
    ops, served = list(walk(kernel.body)), set[Op]()

    def users(value: Value) -> list[Op]:
        return [op for op in ops if value in op.inputs]

    for access in ops:
        if access.name != "san.access" or access.attributes["operation"] < Operation.MAX:
            continue
        pointer, bits = (access.named[name].made_by("tile.bitcast", "arith.bitcast") for name in ("pointer", "value"))
        if not (pointer and bits and bits.operands[0].type.is_float) or users(access.result):
            continue
        if any(user.name not in ("san.access", "arith.shrui", "san.sign_bit") for user in users(bits.result)):
            continue
        served |= {pointer, bits}
        pointer.result.type = Type("ptr", pointer.result.type.shape, Type("i64"))
        access.result.type = bits.result.type = bits.result.type.of("i64")
        for shift in (user for user in users(bits.result) if user.name == "arith.shrui"):  # it takes the sign
            shift.name, shift.operands, shift.attributes = "san.sign_bit", [bits.result], {}
    return served


def _sign_bit(builder: Builder, op: Op) -> Value:
    return builder.cast("arith.extui", builder.compare("slt", op.operands[0], 0), op.result.type.element)


def _adapt(op: Op, kernel: Kernel, target: Target) -> None:
    """Changes an operation's attributes, while its values still have their own types."""
    if op.name == "tile.int_to_ptr":
        raise CannotWidenError("makes pointers from integers")
    if not any(_holds_floats(value.type) for value in (*op.inputs, *op.results)):
        return
    if op.name in ("arith.bitcast", "tile.bitcast") and op.operands[0].type != op.result.type:
        raise CannotWidenError("reinterprets the bits of floats")
    if op.name in ("tile.dot_scaled", "san.function"):
        raise CannotWidenError("computes on packed floats")
    if op.name == "arith.constant":
        op.attributes["value"] = _wide_bits(op.attributes["value"], op.result.type.element, kernel.numbers)
    elif op.name == "san.table":
        op.attributes["value"] = tuple(_wide_bits(one, op.result.type.element, ()) for one in op.attributes["value"])
    elif op.name == "tile.extern_elementwise":
        op.attributes["symbol"] = _double_name(op, target)
    elif op.name == "tile.elementwise_inline_asm":
        _widen_assembly(op)
    elif op.name == "san.access" and op.attributes["operation"].adds_floats:
        op.attributes["operation"] = Operation.ADD_FLOAT


def widen_types(kernel: Kernel, target: Target) -> None:
    """Makes every float a float64. The conversions between floats stay, and then convert nothing."""
    rewrite(kernel.body, dict.fromkeys(_DROPPED, lambda builder, op: ()))
    served = _widen_float_extremes(kernel)
    rewrite(kernel.body, {"san.sign_bit": _sign_bit})
    ops = list(walk(kernel.body))
    for op in ops:
        if op not in served:
            _adapt(op, kernel, target)
    blocks = [*kernel.body, *(block for op in ops for region in op.regions for block in region)]
    for value in (*(one for op in ops for one in op.results), *(one for block in blocks for one in block.arguments)):
        value.type = _wide_type(value.type)


def drop_idle_conversions(kernel: Kernel) -> None:
    def drop(builder: Builder, op: Op) -> Value | None:
        return op.operands[0] if op.operands[0].type == op.result.type else None

    rewrite(kernel.body, dict.fromkeys(CONVERSIONS, drop))


def widen(kernel: Kernel, target: Target) -> Kernel:
    """Changes the kernel, and returns it. Raises CannotWidenError."""
    widen_types(kernel, target)
    drop_idle_conversions(kernel)
    return kernel
