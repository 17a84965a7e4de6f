"""Splits the text of inline PTX into statements."""

import ast
import ctypes
import operator
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


class PtxError(Exception):
    """Its message completes "triton-san cannot run inline assembly with ..."."""


@dataclass(frozen=True)
class Declaration:
    type: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Instruction:
    text: str
    guard: str | None  # a predicate, which may start with "!"
    opcode: str
    suffixes: tuple[str, ...]
    operands: tuple[str, ...]


@dataclass(frozen=True)
class Brace:
    opens: bool


@dataclass(frozen=True)
class FloatBits:
    """A literal such as 0f3F800000, which stands for its bits where an integer is wanted."""

    bits: int
    number: float


_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_STATEMENT = re.compile(r"[{}]|[^\s{};][^;]*")
_INSTRUCTION = re.compile(r"(?:@ ?(!? ?[\w%$]+) )?([\w.:]+) ?(.*)")
_DECLARATION = re.compile(r"\.reg ?\.(\w+) ([\w%$<>, ]+)")
_OPERAND = re.compile(r"(?:\{[^}]*\}|[^,])+")
_INTEGER = re.compile(r"(?<![\w.])(?<![\d.][eE][-+])(0[xX][\da-fA-F]+|0[bB][01]+|\d+)U?(?![\w.])")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: lambda value, amount: value << min(amount, 64),
    ast.RShift: operator.rshift,
}


def parse(text: str) -> Iterator[Declaration | Instruction | Brace]:
    text = re.sub(r"\$\{(\d+)(?::\w)?\}", r"$\1", _COMMENT.sub(" ", text))
    for statement in _STATEMENT.findall(" ".join(text.split())):
        if statement in "{}":
            yield Brace(statement == "{")
        elif declaration := _DECLARATION.fullmatch(statement):
            yield Declaration(declaration[1], tuple(_declared_names(declaration[2])))
        elif instruction := _INSTRUCTION.fullmatch(statement):
            guard, mnemonic, operands = instruction.groups()
            opcode, *suffixes = mnemonic.split(".")
            yield Instruction(
                statement, guard, opcode, tuple(suffixes), tuple(map(str.strip, _OPERAND.findall(operands)))
            )
        else:
            raise PtxError(f"the statement `{statement}`")


def _declared_names(text: str) -> Iterator[str]:
    for name in text.replace(" ", "").split(","):
        series = re.fullmatch(r"(.+)<(\d+)>", name)
        yield from [f"{series[1]}{index}" for index in range(int(series[2]))] if series else [name]


def elements(operand: str) -> list[str] | None:
    """The parts of a vector such as {low, high}."""
    return [part.strip() for part in operand[1:-1].split(",")] if operand.startswith("{") else None


def literal(operand: str) -> int | float | FloatBits | None:
    """The value of a number, or of arithmetic on numbers."""
    if re.fullmatch(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", operand):
        (number,) = struct.unpack(f">{operand[1].lower()}", bytes.fromhex(operand[2:]))
        return FloatBits(int(operand[2:], 16), number)
    python = _INTEGER.sub(lambda found: re.sub(r"^0(?=\d)", "0o", found[1]), operand)
    try:
        return _evaluate(ast.parse(python, mode="eval").body)
    except (SyntaxError, KeyError, TypeError, ValueError):
        return None


def _evaluate(node: ast.expr) -> int | float:
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_evaluate(node.operand))
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    raise ValueError("not a number")


def float_bits(number: float, width: int) -> int:
    return int.from_bytes(bytes(ctypes.c_float(number) if width == 32 else ctypes.c_double(number)), "little")
