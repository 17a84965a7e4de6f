"""64-bit arithmetic that is done while compiling where it can be."""

from typing import TypeAlias

from llvmlite import ir

from triton_san.lowering.emit import llvm

Number: TypeAlias = int | ir.Value  # an i64, known when compiling or when running


def as_value(number: Number) -> ir.Value:
    return llvm.i64(number) if isinstance(number, int) else number


def is_exactly(number: Number, known: int) -> bool:
    return isinstance(number, int) and number == known


def add(builder: llvm.VectorBuilder, a: Number, b: Number) -> Number:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return b if is_exactly(a, 0) else a if is_exactly(b, 0) else builder.add(as_value(a), as_value(b))


def multiply(builder: llvm.VectorBuilder, a: Number, b: Number) -> Number:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    if is_exactly(a, 0) or is_exactly(b, 0):
        return 0
    return b if is_exactly(a, 1) else a if is_exactly(b, 1) else builder.mul(as_value(a), as_value(b))
