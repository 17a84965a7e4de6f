"""Conveniences over llvmlite.

A Triton pointer is an i64 in LLVM, and a float of fewer than 32 bits is an integer of its width.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from llvmlite import ir

from triton_san.ir.types import Type

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
FLOAT, DOUBLE, VOID, POINTER = ir.FloatType(), ir.DoubleType(), ir.VoidType(), ir.PointerType()
NULL = ir.Constant(POINTER, None)


@dataclass(frozen=True)
class StoredTile:
    """A whole tile in memory, row by row, with a byte for each bool."""

    pointer: ir.Value


class Literal(ir.FormattedConstant):
    """A constant in LLVM's own syntax, which llvmlite would otherwise spell out lane by lane."""

    def __init__(self, type: ir.Type, text: str) -> None:
        self.type, self.constant = type, text


class _Shuffle(ir.Instruction):
    def descr(self, buffer: list[str]) -> None:
        operands = ", ".join(f"{operand.type} {operand.get_reference()}" for operand in self.operands)
        buffer.append(f"shufflevector {operands}{self._stringify_metadata(leading_comma=True)}\n")


@cache
def vector_of(element: ir.Type, width: int) -> ir.Type:
    return ir.VectorType(element, width) if width > 1 else element


def register_type(type: Type) -> ir.Type:
    return {"f32": FLOAT, "f64": DOUBLE}.get(type.element) or ir.IntType(type.bits)


def memory_type(type: Type) -> ir.Type:
    return I8 if type.bits == 1 else register_type(type)


def width_of(value: ir.Value) -> int:
    return value.type.count if isinstance(value.type, ir.VectorType) else 1


def element_of(type: ir.Type) -> ir.Type:
    return type.element if isinstance(type, ir.VectorType) else type


def constant(type: ir.Type, number: float) -> ir.Value:
    """The same number in every lane."""
    element = element_of(type)
    if isinstance(element, ir.IntType):
        half = 1 << element.width - 1
        number = (int(number) + half) % (2 * half) - half
    scalar = ir.Constant(element, number)
    return scalar if element is type else Literal(type, f"splat ({scalar})")


def from_bits(type: ir.Type, bits: int) -> ir.Value:
    element = element_of(type)
    if element == FLOAT:
        return constant(type, struct.unpack("<f", bits.to_bytes(4, "little"))[0])
    return constant(type, struct.unpack("<d", bits.to_bytes(8, "little"))[0] if element == DOUBLE else bits)


def i64(number: int) -> ir.Value:
    return constant(I64, number)


def numbers(element: ir.Type, values: Sequence[int]) -> ir.Value:
    """A vector, even of one lane."""
    return Literal(ir.VectorType(element, len(values)), f"<{', '.join(f'{element} {n}' for n in values)}>")


class VectorBuilder(ir.IRBuilder):
    def shuffle(self, vector: ir.Value, picks: Sequence[int]) -> ir.Value:
        """The chosen lanes of a vector or a scalar."""
        width = width_of(vector)
        if list(picks) == list(range(width)):
            return vector
        if len(picks) == 1:
            return self.extract_element(vector, i64(picks[0]))
        if width == 1:
            if isinstance(vector, ir.Constant):
                return Literal(vector_of(vector.type, len(picks)), f"splat ({vector})")
            vector = self.insert_element(Literal(ir.VectorType(vector.type, 1), "poison"), vector, i64(0))
        operands = [vector, Literal(vector.type, "poison"), numbers(I32, picks)]
        result = _Shuffle(self.block, vector_of(vector.type.element, len(picks)), "shufflevector", operands)
        self._insert(result)
        return result

    def splat(self, scalar: ir.Value, width: int) -> ir.Value:
        return self.shuffle(scalar, [0] * width)

    def convert(self, opcode: str, value: ir.Value, element: ir.Type) -> ir.Value:
        """A cast of each lane, or the value itself if it has that type."""
        return getattr(self, opcode)(value, vector_of(element, width_of(value)))

    def offset(self, pointer: ir.Value, element: ir.Type, index: ir.Value | int) -> ir.Value:
        if isinstance(index, int):
            return self.offset(pointer, element, i64(index)) if index else pointer
        return self.gep(pointer, [index], source_etype=element)

    def read(self, pointer: ir.Value, type: ir.Type) -> ir.Value:
        return self.load(pointer, typ=type, align=1)

    def write(self, pointer: ir.Value, value: ir.Value) -> None:
        self.store(value, pointer, align=1)

    def declare(self, name: str, result: ir.Type, arguments: Sequence[ir.Value]) -> ir.Function:
        known = self.module.globals.get(name)
        return known or ir.Function(self.module, ir.FunctionType(result, [value.type for value in arguments]), name)

    def intrinsic(self, name: str, *arguments: ir.Value, result: ir.Type | None = None) -> ir.Value:
        """Calls an intrinsic that is overloaded on its result, if given, and its first argument."""
        overloads = [*([result] if result else []), arguments[0].type]
        suffixes = (
            f"v{type.count}{type.element.intrinsic_name}" if isinstance(type, ir.VectorType) else type.intrinsic_name
            for type in overloads
        )
        return self.call(self.declare(".".join(["llvm", name, *suffixes]), overloads[0], arguments), arguments)

    @contextmanager
    def loop(self, count: int, step: int = 1) -> Iterator[ir.Value | None]:
        """Gives 0, step, ... below `count`, or None if there is only the one iteration."""
        if count <= step:
            yield None
            return
        before, body = self.block, self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(I64)
        index.add_incoming(i64(0), before)
        yield index
        following = self.add(index, i64(step))
        index.add_incoming(following, self.block)
        after = self.append_basic_block()
        self.cbranch(self.icmp_unsigned("!=", following, i64(count)), body, after)
        self.position_at_end(after)
