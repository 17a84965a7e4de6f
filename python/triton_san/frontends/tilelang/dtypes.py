"""TileLang's names for types."""

import re
from dataclasses import dataclass
from functools import cache

from triton_san.ir.types import Type

_ELEMENTS = {
    **{f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **dict.fromkeys(("float8_e4m3", "float8_e4m3fn"), "f8E4M3FN"),
    **dict.fromkeys(("tfloat32", "custom[tfloat32]"), "f32"),
    "bool": "i1",
    "bfloat16": "bf16",
    "float8_e5m2": "f8E5M2",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2fnuz": "f8E5M2FNUZ",
    "handle": "i64",
}


@dataclass(frozen=True)
class DType:
    element: str
    unsigned: bool
    lanes: int  # of a short vector, such as float16x2

    @property
    def bits(self) -> int:
        return Type(self.element).bits

    @property
    def stored(self) -> str:
        return "i8" if self.element == "i1" else self.element


@cache
def parse_dtype(name: str) -> DType | None:
    scalar, lanes = re.fullmatch(r"(.*?)(?:x(\d+))?", name).groups()  # type: ignore[union-attr]
    if scalar not in _ELEMENTS:
        return None
    return DType(_ELEMENTS[scalar], scalar.startswith(("uint", "bool")), int(lanes or 1))
