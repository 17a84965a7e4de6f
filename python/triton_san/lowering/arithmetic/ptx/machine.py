"""Runs through the statements, keeping the term that each register holds."""

from collections import ChainMap
from dataclasses import dataclass

from triton_san.ir.core import Value
from triton_san.ir.types import I32, I64
from triton_san.lowering.arithmetic.ptx import syntax
from triton_san.lowering.arithmetic.ptx.syntax import Brace, Declaration, FloatBits, Instruction, PtxError
from triton_san.lowering.arithmetic.ptx.table import TYPES, Flags, InstructionForm, PtxType, Rule, look_up
from triton_san.lowering.arithmetic.ptx.terms import PtxValue, Terms, concatenate

# Launches run one after another, so the grid that this one depends on has always finished.
_WITHOUT_EFFECT = ("griddepcontrol", "nanosleep")
_CLOCKS = {"%globaltimer": 0, "%globaltimer_lo": 0, "%globaltimer_hi": 32, "%clock": 0, "%clock64": 0, "%clock_hi": 32}
_GRID = {"%ctaid": "tile.get_program_id", "%nctaid": "tile.get_num_programs"}
_MULTIPROCESSORS = 40  # no card that we stand in for has fewer


@dataclass
class Register:
    bits: int
    content: PtxValue | None = None


class Machine:
    def __init__(self, terms: Terms, operands: dict[str, Register]) -> None:
        self.terms = terms
        self.registers = ChainMap(operands)
        self.flags = Flags()

    def run(self, text: str) -> None:
        for statement in syntax.parse(text):
            if isinstance(statement, Brace):
                self.registers = self.registers.new_child() if statement.opens else self.registers.parents
            elif isinstance(statement, Declaration):
                if statement.type not in TYPES:
                    raise PtxError(f"registers of the type .{statement.type}")
                self.registers.update({name: Register(TYPES[statement.type].bits) for name in statement.names})
            elif statement.opcode not in _WITHOUT_EFFECT:
                try:
                    self._execute(statement)
                except PtxError as error:
                    raise PtxError(f"the instruction `{statement.text.strip()}`: {error}") from None

    def content(self, register: Register) -> PtxValue:
        return register.content or self.terms.constant(f"i{register.bits}", 0)

    def _execute(self, statement: Instruction) -> None:
        rule, form = look_up(statement, self.flags)
        guard = self._read(statement.guard, TYPES["pred"]) if statement.guard else None
        destination, *sources = statement.operands
        carry = self.flags.carry
        results = self._compute(rule, form, sources)
        if guard and self.flags.carry and self.flags.carry is not carry:
            self.flags.carry = self.flags.carry.unless(~guard, carry or 0)
        for name, result in zip(destination.split("|"), results, strict=False):
            self._write(name.strip(), result, guard)

    def _compute(self, rule: Rule, form: InstructionForm, sources: list[str]) -> list[PtxValue]:
        last = form.types[-1]
        wide = TYPES.get(f"{last.name[0]}{2 * last.width}", last) if "wide" in form else last
        types = TYPES | {"T": last, "D": form.types[0], "W": wide}
        operands = [
            self._read_elements(source, types[type.rstrip("?")])
            for source, type in zip(sources, rule.operands, strict=False)
        ]
        if rule.packed:
            results = rule.compute(form, *operands)
            return results if isinstance(results, list) else [results]
        parts = [rule.compute(form, *(one[index % len(one)] for one in operands)) for index in range(last.count)]
        return [concatenate([part for part in parts if isinstance(part, PtxValue)])]

    def _read_elements(self, operand: str, type: PtxType) -> list[PtxValue]:
        whole = self._read(operand, type)
        if type.width == 4:
            return [whole & 15, whole >> 4]
        return [part.reinterpret(type.element).with_sign(type.signed) for part in whole.split(type.width, type.count)]

    def _read(self, operand: str, type: PtxType) -> PtxValue:
        """The operand's bits, cut or extended to the type's width."""
        if operand.startswith("!"):
            return ~self._read(operand[1:].strip(), type)
        if parts := syntax.elements(operand):
            part_type = self._part_type(type.bits, parts)
            return concatenate([self._read(part, part_type) for part in parts])
        if operand in self.registers:
            return self.content(self.registers[operand]).resize(type.bits)
        if operand.startswith("%"):
            return self._special_register(operand).resize(type.bits)
        number = syntax.literal(operand)
        if number is None:
            raise PtxError(f"`{operand}` is neither a declared register nor a number")
        return self._constant(number, type)

    def _constant(self, number: int | float | FloatBits, type: PtxType) -> PtxValue:
        if isinstance(number, FloatBits):
            is_double = number.bits >> 32 != 0
            converts = type.name == ("f32" if is_double else "f64")
            number = number.number if converts else number.bits
        elif type.name in ("f32", "f64"):
            number = float(number)
        if isinstance(number, int):
            return self.terms.constant(f"i{type.bits}", number)
        if type.bits < 32:
            raise PtxError(f"{number} cannot be a literal of the type .{type.name}")
        return self.terms.constant(f"i{type.bits}", syntax.float_bits(number, type.bits))

    def _special_register(self, name: str) -> PtxValue:
        builder = self.terms.builder

        def spread(scalar: Value) -> PtxValue:
            return PtxValue(self.terms, builder.splat(scalar, self.terms.shape))

        base, _, axis = name.partition(".")
        if name in _CLOCKS:
            return spread(builder.value("san.clock", [], I64)) >> _CLOCKS[name]
        if base in _GRID and axis in ("x", "y", "z"):
            return spread(builder.value(_GRID[base], [], I32, axis="xyz".index(axis)))
        if name == "%smid":
            x, y, z, columns, rows = map(
                self._special_register, ("%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y")
            )
            return ((z * rows + y) * columns + x) % _MULTIPROCESSORS
        raise PtxError(f"the register {name} is not declared, or has no meaning on a CPU")

    @staticmethod
    def _part_type(bits: int, parts: list[str]) -> PtxType:
        if len(parts) not in (1, 2, 4) or bits < 8 * len(parts):
            raise PtxError(f"{bits} bits do not make a vector of {len(parts)}")
        return TYPES[f"b{bits // len(parts)}"]

    def _write(self, operand: str, result: PtxValue, guard: PtxValue | None) -> None:
        if parts := syntax.elements(operand):
            width = self._part_type(result.bits, parts).width
            for name, part in zip(parts, result.as_bits().split(width, len(parts)), strict=True):
                self._write(name, part, guard)
        elif operand in self.registers:
            register = self.registers[operand]
            content = result.as_bits().resize(register.bits).with_sign(False)
            register.content = self.content(register).unless(guard, content) if guard else content
        elif operand != "_":
            raise PtxError(f"`{operand}` is not a declared register")
