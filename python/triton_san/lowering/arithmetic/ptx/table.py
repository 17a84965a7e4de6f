"""PTX's types, and the table of the instructions that can be translated."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from triton_san.lowering.arithmetic.ptx.syntax import Instruction, PtxError
from triton_san.lowering.arithmetic.ptx.terms import PtxValue


@dataclass(frozen=True)
class PtxType:
    name: str
    element: str  # of the terms that a rule sees
    width: int  # of one element
    count: int = 1  # of the elements that are packed into a register

    @property
    def signed(self) -> bool:
        return self.name[0] == "s"

    @property
    def bits(self) -> int:
        return self.width * self.count


TYPES = {
    type.name: type
    for type in (
        PtxType("pred", "i1", 1),
        *(PtxType(f"{kind}{width}", f"i{width}", width) for kind in "bsu" for width in (8, 16, 32, 64)),
        *(PtxType(f"{kind}16x2", "i16", 16, 2) for kind in "su"),
        *(PtxType(name, name, int(name[-2:])) for name in ("f16", "bf16", "f32", "f64")),
        *(PtxType(f"{name}x2", name, int(name[-2:]), 2) for name in ("f16", "bf16", "f32")),
        PtxType("tf32", "f32", 32),
        *(PtxType(f"{name}x2", "i8", 8, 2) for name in ("e4m3", "e5m2", "e2m3", "e3m2", "ue8m0")),
        PtxType("e2m1x2", "i8", 4, 2),
    )
}

BITS = "b16 b32 b64"
INTEGERS = "s16 s32 s64 u16 u32 u64"
HALVES = "f16 f16x2 bf16 bf16x2"
FLOATS = f"{HALVES} f32 f32x2 f64"


@dataclass
class Flags:
    carry: PtxValue | None = None


@dataclass(frozen=True)
class InstructionForm:
    """What an instruction's suffixes say. `"sat" in form` asks for a modifier."""

    opcode: str
    modifiers: tuple[str, ...]
    types: tuple[PtxType, ...]
    flags: Flags

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def choice(self, among: Collection[str]) -> str | None:
        return next((modifier for modifier in self.modifiers if modifier in among), None)

    def required(self, among: Collection[str]) -> str:
        if chosen := self.choice(among):
            return chosen
        raise PtxError(f"it needs one of {', '.join(f'.{modifier}' for modifier in among)}")


@dataclass(frozen=True)
class Rule:
    compute: Callable[..., PtxValue | list[PtxValue]]
    types: tuple[list[str], ...]
    operands: list[str]
    modifiers: frozenset[str]
    packed: bool


_RULES: dict[str, list[Rule]] = defaultdict(list)
Compute = TypeVar("Compute", bound=Callable[..., PtxValue | list[PtxValue]])


def instruction(
    opcodes: str, *types: str, operands: str, modifiers: str = "", packed: bool = False
) -> Callable[[Compute], Compute]:
    """Registers `rule(form, *sources)`, which returns the result, or one for each destination in `p|q`.

    `types` has the choices for each type suffix. `operands` has the type of each source: "T" is the last suffix, "D"
    the first, "W" is twice as wide as "T" under .wide, and "?" marks one as optional. A rule runs on each element of
    a packed type in turn, unless `packed` asks for lists of them.
    """

    def register(compute: Compute) -> Compute:
        rule = Rule(compute, tuple(map(str.split, types)), operands.split(), frozenset(modifiers.split()), packed)
        for opcode in opcodes.split():
            _RULES[opcode].append(rule)
        return compute

    return register


def look_up(statement: Instruction, flags: Flags) -> tuple[Rule, InstructionForm]:
    names = [suffix for suffix in statement.suffixes if suffix in TYPES]
    modifiers = tuple(suffix for suffix in statement.suffixes if suffix not in TYPES)
    if statement.opcode not in _RULES:
        raise PtxError("only arithmetic on registers is translated, not memory, branches or other threads")
    for rule in _RULES[statement.opcode]:
        fits = len(names) == len(rule.types) and all(map(list.__contains__, rule.types, names))
        if fits and rule.modifiers.issuperset(modifiers):
            if not sum("?" not in one for one in rule.operands) < len(statement.operands) <= len(rule.operands) + 1:
                raise PtxError("it has the wrong number of operands")
            return rule, InstructionForm(statement.opcode, modifiers, tuple(TYPES[name] for name in names), flags)
    raise PtxError(f"this form of {statement.opcode} is not translated")
