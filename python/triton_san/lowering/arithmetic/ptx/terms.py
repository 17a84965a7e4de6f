"""Values with Python's operators, so that an instruction's rule reads like its definition."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from triton_san.ir.core import Builder, Value, constant_of
from triton_san.ir.types import Type


@dataclass(frozen=True)
class Terms:
    """Where the terms of one block of assembly are built. All have the same shape."""

    builder: Builder
    shape: tuple[int, ...]
    has_sfu: bool = False  # approximate instructions err as a card's do
    constants: dict[tuple[str, str], Value] = field(default_factory=dict)

    def constant(self, element: str, number: float) -> PtxValue:
        """A `float` is a number to encode; an `int` is the bits themselves."""
        type, key = Type(element, self.shape), (element, repr(number))
        if key not in self.constants:
            half = 1 << type.bits - 1
            wrapped = number if isinstance(number, float) else (number + half) % (2 * half) - half
            self.constants[key] = self.builder.constant(type, wrapped)
        return PtxValue(self, self.constants[key])


def _binary(unsigned: str, signed: str = "", real: str = "") -> Callable[[PtxValue, PtxValue | float], PtxValue]:
    def method(self: PtxValue, other: PtxValue | float) -> PtxValue:
        return self.apply(f"arith.{real if self.type.is_float else (self.signed and signed) or unsigned}", other)

    return method


@dataclass(frozen=True, eq=False)
class PtxValue:
    """The left operand decides whether an operation is signed. Shifts by the width or more shift everything out."""

    terms: Terms
    value: Value
    signed: bool = False

    __add__ = _binary("addi", real="addf")
    __sub__ = _binary("subi", real="subf")
    __mul__ = _binary("muli", real="mulf")
    __truediv__ = _binary("divui", "divsi", "divf")
    __mod__ = _binary("remui", "remsi")
    __and__ = _binary("andi")
    __or__ = _binary("ori")
    __xor__ = _binary("xori")
    __lshift__ = _binary("shli")
    __rshift__ = _binary("shrui", "shrsi")
    minimum = _binary("minui", "minsi", "minnumf")
    maximum = _binary("maxui", "maxsi", "maxnumf")

    def __invert__(self) -> PtxValue:
        return self ^ -1

    def __neg__(self) -> PtxValue:
        return self.apply("arith.negf") if self.type.is_float else self.like(0) - self

    def __abs__(self) -> PtxValue:
        return self.apply("math.absf" if self.type.is_float else "math.absi")

    @property
    def type(self) -> Type:
        return self.value.type

    @property
    def bits(self) -> int:
        return self.value.type.bits

    @property
    def known(self) -> int | None:
        """Its bits, if it is a constant."""
        constant = constant_of(self.value)
        return None if constant is None else constant % (1 << self.bits)

    def like(self, other: PtxValue | float) -> PtxValue:
        """A number as a term of this one's type."""
        if isinstance(other, PtxValue):
            return other
        return self.terms.constant(self.type.element, other).with_sign(self.signed)

    def with_sign(self, signed: bool) -> PtxValue:
        return replace(self, signed=signed)

    def apply(self, name: str, *others: PtxValue | float) -> PtxValue:
        return replace(
            self, value=self.terms.builder.apply(name, self.value, *(self.like(one).value for one in others))
        )

    def cast(self, name: str, element: str) -> PtxValue:
        return replace(self, value=self.terms.builder.cast(name, self.value, element))

    def call(self, symbol: str, *others: PtxValue, element: str | None = None) -> PtxValue:
        """Applies a function of the runtime's."""
        operands = [term.value for term in (self, *others)]
        return PtxValue(self.terms, self.terms.builder.function(symbol, operands, element or self.type.element))

    def compare(self, relation: str, other: PtxValue | float) -> PtxValue:
        """For integers the relation has no sign, as in "lt"; for floats it is MLIR's, as in "olt"."""
        if not self.type.is_float and relation not in ("eq", "ne"):
            relation = "us"[self.signed] + relation
        return PtxValue(self.terms, self.terms.builder.compare(relation, self.value, self.like(other).value))

    def unless(self, condition: PtxValue, other: PtxValue | float) -> PtxValue:
        """This, but `other` where the condition holds."""
        return replace(self, value=self.terms.builder.select(condition.value, self.like(other).value, self.value))

    def reinterpret(self, element: str) -> PtxValue:
        return self.cast("arith.bitcast", element)

    def as_bits(self) -> PtxValue:
        return self.reinterpret(f"i{self.bits}")

    def resize(self, bits: int) -> PtxValue:
        if bits != self.bits and (known := self.known) is not None:
            is_negative = self.signed and known >> self.bits - 1
            return self.terms.constant(f"i{bits}", known - (is_negative << self.bits)).with_sign(self.signed)
        extension = "arith.extsi" if self.signed else "arith.extui"
        return self.cast("arith.trunci" if bits < self.bits else extension, f"i{bits}")

    def split(self, bits: int, count: int) -> list[PtxValue]:
        """Its lowest `count` fields of a width, lowest first."""
        whole = self.with_sign(False)
        return [(whole >> index * bits if index else whole).resize(bits) for index in range(count)]


def concatenate(parts: Sequence[PtxValue]) -> PtxValue:
    """The bits of the parts side by side, the first lowest."""
    if len(parts) == 1:
        return parts[0].as_bits()
    width = parts[0].bits
    wide = [part.as_bits().with_sign(False).resize(max(width * len(parts), 8)) for part in parts]
    return reduce(operator.or_, (part << index * width if index else part for index, part in enumerate(wide)))
