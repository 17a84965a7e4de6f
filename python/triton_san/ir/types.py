"""The types of values."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property


@dataclass(frozen=True)
class FloatFormat:
    exponent_bits: int
    mantissa_bits: int
    bias: int

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    def encode(self, value: float) -> int:
        """The bits of the nearest number to a value that is in range, as infinity is in 16 bits or more."""
        sign = int(math.copysign(1, value) < 0) << self.bits - 1
        if math.isinf(value):
            return sign | (1 << self.exponent_bits) - 1 << self.mantissa_bits
        exponent = max(math.frexp(value)[1] - 1, 1 - self.bias) if value else 1 - self.bias
        mantissa = round(math.ldexp(abs(value), self.mantissa_bits - exponent))
        return sign | ((exponent + self.bias - 1 << self.mantissa_bits) + mantissa)

    def decode(self, bits: int) -> float:
        """The value of some bits, reading the top exponent as IEEE 754 does in formats of 16 bits or more."""
        exponent, mantissa = divmod(bits % (1 << self.bits - 1), 1 << self.mantissa_bits)
        if self.bits > 8 and exponent == (1 << self.exponent_bits) - 1:
            value = math.nan if mantissa else math.inf
        else:
            mantissa += bool(exponent) << self.mantissa_bits
            value = math.ldexp(mantissa, max(exponent, 1) - self.bias - self.mantissa_bits)
        return -value if bits >> self.bits - 1 & 1 else value


FLOAT_FORMATS = {
    "f64": FloatFormat(11, 52, 1023),
    "f32": FloatFormat(8, 23, 127),
    "f16": FloatFormat(5, 10, 15),
    "bf16": FloatFormat(8, 7, 127),
    "f8E5M2": FloatFormat(5, 2, 15),
    "f8E4M3FN": FloatFormat(4, 3, 7),
    "f8E5M2FNUZ": FloatFormat(5, 2, 16),
    "f8E4M3FNUZ": FloatFormat(4, 3, 8),
}


@dataclass(frozen=True)
class Type:
    """A scalar, or a tile of them. Every extent of a tile is a power of two."""

    element: str  # MLIR's name for it, or "ptr"
    shape: tuple[int, ...] = ()
    pointee: Type | None = None

    @cached_property
    def lanes(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def bits(self) -> int:
        if self.is_float:
            return FLOAT_FORMATS[self.element].bits
        return int(self.element[1:]) if self.is_integer else 64

    @property
    def size(self) -> int:
        """The bytes that one element takes in memory."""
        return max(self.bits // 8, 1)

    @property
    def step(self) -> int:
        """What the value grows by when 1 is added to it."""
        return self.pointee.size if self.pointee else 1

    @property
    def is_float(self) -> bool:
        return self.element in FLOAT_FORMATS

    @property
    def is_narrow_float(self) -> bool:
        return self.is_float and self.bits < 32

    @property
    def is_integer(self) -> bool:
        return self.element[0] == "i"

    @property
    def is_pointer(self) -> bool:
        return self.element == "ptr"

    def with_shape(self, shape: tuple[int, ...]) -> Type:
        return replace(self, shape=shape)

    def of(self, element: str) -> Type:
        """The same shape with other elements."""
        return Type(element, self.shape)


BOOL = Type("i1")
I32 = Type("i32")
I64 = Type("i64")
