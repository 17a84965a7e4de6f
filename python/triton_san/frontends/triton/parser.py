"""Reads a module in MLIR's generic form, which has one small grammar for every operation."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from triton_san.frontends.triton.locations import Locations
from triton_san.ir.core import Block, Op, Region, SourceFunction, Successor, UnsupportedError, Value
from triton_san.ir.types import FLOAT_FORMATS, Type

FUNCTIONS_ATTRIBUTE = "triton_san.functions"
OWNERS_ATTRIBUTE = "triton_san.owners"  # see layouts.py
ACCESSES = ("tt.load", "tt.store", "tt.atomic_rmw", "tt.atomic_cas")

T = TypeVar("T")

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'  # a group that repeats for each character would allocate for each
_PLAIN_TYPE = r"(?:tensor|!tt\.ptr)<\w*(?:!tt\.ptr<\w+>)?>"  # most of a module's text, so it is taken whole
# The commonest tokens come first. Taking the spaces too saves a failed match at each, which is slow under ASan.
_TOKEN = re.compile(rf"\s*([(),:=<>{{}}]|{_PLAIN_TYPE}|->|[%^#@!]?[-\w$.+]+(?:#\d+)?|{_STRING}|//[^\n]*|\S)")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_NUMBER = re.compile(r"-?\d")


def _unquote(token: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if len(match[1]) == 2 else match[1]

    if "\\" not in token:
        return token[1:-1]
    return _ESCAPE.sub(unescape, token[1:-1].encode()).decode(errors="surrogateescape")


@cache
def _type(text: str) -> Type:
    if tensor := re.fullmatch(r"tensor<((?:\d+x)*)(.*?)(?:,#.*)?>", text):  # Gluon adds a layout
        return _type(tensor[2]).with_shape(tuple(map(int, tensor[1].split("x")[:-1])))
    if handle := re.fullmatch(r"!tt\w*\.(memdesc|tensordesc)<(?:tensor<(.*)>|(.*))>", text):  # see frontends/gluon/
        return Type(handle[1], pointee=_type(re.sub(r"x[su]i", "xi", f"tensor<{handle[2] or handle[3]}>")))
    if text == "!ttg.async.token":
        return Type("i1")
    if pointer := re.fullmatch(r"!tt\.ptr<(.*?)(?:,[\w\"]+)?>", text):
        return Type("ptr", pointee=_type(pointer[1]))
    if text in FLOAT_FORMATS or re.fullmatch(r"i\d+", text):
        return Type(text)
    raise UnsupportedError(f"values of the type {text}")


def _bits(literal: str, type: Type) -> int:
    if literal in ("true", "false"):
        return int(literal == "true")
    if type.is_float and not literal.startswith("0x"):
        return FLOAT_FORMATS[type.element].encode(float(literal))
    return int(literal, 0)


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = [token for token in _TOKEN.findall(text) if token[:2] != "//"] + [""]
        self.position = 0
        self.values: dict[str, Value] = {}
        self.awaited: set[str] = set()  # used, but not yet defined
        self.blocks: dict[str, Block] = {}
        self.aliases: dict[str, Any] = {}
        self.located: list[tuple[Op | Value, Any]] = []

    def next(self) -> str:
        self.position += 1
        return self.tokens[self.position - 1]

    def peek(self) -> str:
        return self.tokens[self.position]

    def accept(self, token: str) -> bool:
        found = self.tokens[self.position] == token
        self.position += found
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                near = " ".join(self.tokens[max(self.position - 12, 0) : self.position + 4])
                raise UnsupportedError(f"this Triton's IR: expected {token!r} near {near!r}")

    def items(self, opener: str, item: Callable[[], T]) -> list[T]:
        self.expect(opener)
        found = []
        while not self.accept(_CLOSERS[opener]):
            found.append(item())
            self.accept(",")
        return found

    def text(self) -> str:
        """One token, with any brackets that it opens or that follow it."""
        start, token = self.position, self.next()
        if token not in _CLOSERS and self.peek() == "<":
            token = self.next()
        depth = int(token in _CLOSERS)
        while depth:
            token = self.next()
            depth += (token in _CLOSERS) - (token in _CLOSERS.values())
        return "".join(self.tokens[start : self.position])

    def types(self) -> list[Type]:
        return list(map(_type, self.items("(", self.text) if self.peek() == "(" else [self.text()]))

    def attribute(self) -> Any:
        token = self.peek()
        if token == "@" or token[0] == '"':
            self.accept("@")
            return _unquote(self.next())
        if token[0] == "@":
            return self.next()[1:]
        text = self.text()
        if self.accept("->"):
            return text + self.text()
        if text.startswith("array<"):
            return tuple(int(item) for item in text[:-1].partition(":")[2].split(",") if item)
        if not self.accept(":"):
            return {"true": True, "false": False}.get(text, text)
        type, literal = _type(self.text()), text.removeprefix("dense<").removesuffix(">")
        if _NUMBER.match(literal) or literal in ("true", "false"):
            return _bits(literal, type)
        if literal[0] == "[":
            return tuple(_bits(item, type) for item in re.findall(r"[^][,]+", literal))
        data = bytes.fromhex(literal[3:-1])
        if type.bits == 1 and len(data) < type.lanes:
            return tuple(data[lane // 8] >> lane % 8 & 1 for lane in range(type.lanes))
        return tuple(int.from_bytes(data[i : i + type.size], "little") for i in range(0, len(data), type.size))

    def attributes(self) -> dict[str, Any]:
        return dict(self.items("{", lambda: (self.next().strip('"'), self.attribute() if self.accept("=") else True)))

    def location(self) -> Any:
        """An alias, None, or a tuple that starts with "file", "name" or "call"."""
        token = self.next()
        if token[0] == "#":
            return token
        if token == "callsite":
            self.expect("(")
            callee = self.location()
            self.expect("at")
            caller = self.location()
            self.expect(")")
            return "call", callee, caller
        if token == "fused":
            if self.peek() == "<":
                self.text()
            return self.items("[", self.location)[0]
        if token == "unknown":
            return None
        if self.accept(":"):
            line, _, column = self.next(), self.next(), self.next()
            return "file", _unquote(token), int(line), int(column)
        return "name", _unquote(token), self.items("(", self.location)[0] if self.peek() == "(" else None

    def trailing_location(self) -> Any:
        return self.items("(", self.location)[0] if self.accept("loc") else None

    def use(self) -> Value:
        name = self.next().removesuffix("#0")
        if name not in self.values:
            self.values[name] = Value(Type("i1"))
            self.awaited.add(name)
        return self.values[name]

    def define(self, name: str, type: Type, op: Op | None) -> Value:
        if name not in self.awaited:
            self.values[name] = Value(type)
        self.awaited.discard(name)
        value = self.values[name]
        value.type, value.op = type, op
        return value

    def block(self) -> Block:
        return self.blocks.setdefault(self.next(), Block())

    def argument(self) -> Value:
        name = self.next()
        self.expect(":")
        value = self.define(name, _type(self.text()), None)
        self.located.append((value, self.trailing_location()))
        return value

    def region(self) -> Region:
        outer_blocks, self.blocks = self.blocks, {}
        outer_values = dict(self.values)
        self.expect("{")
        region: Region = []
        while not self.accept("}"):
            if self.peek()[0] == "^":
                region.append(self.block())
                region[-1].arguments = self.items("(", self.argument) if self.peek() == "(" else []
                self.expect(":")
            else:
                region = region or [Block()]
                region[-1].ops.append(self.op())
        self.blocks = outer_blocks
        self.values = outer_values | {name: self.values[name] for name in self.awaited}
        return _in_flow_order(region)

    def op(self) -> Op:
        names = []
        while self.peek()[0] == "%":
            name = self.next()
            count = int(self.next()) if self.accept(":") else 1
            names += [name, *(f"{name}#{index}" for index in range(1, count))]
            self.next()
        op = Op(_unquote(self.next()), self.items("(", self.use))
        targets = self.items("[", self.block) if self.peek() == "[" else []
        if self.accept("<"):
            op.attributes = self.attributes()
            self.expect(">")
        if self.peek() == "(":
            op.regions = self.items("(", self.region)
        if self.peek() == "{":
            op.attributes |= self.attributes()
        self.expect(":")
        self.text()
        self.expect("->")
        op.results = [self.define(name, type, op) for name, type in zip(names, self.types(), strict=True)]
        self.located.append((op, self.trailing_location()))
        if targets:
            own, *counts = op.attributes.get("operandSegmentSizes", (0, len(op.operands)))
            op.operands, passed = op.operands[:own], iter(op.operands[own:])
            op.successors = [
                Successor(block, [next(passed) for _ in range(count)])
                for block, count in zip(targets, counts, strict=True)
            ]
        return op

    def alias_definitions(self) -> None:
        while self.peek().startswith("#"):
            name, _ = self.next(), self.next()
            self.aliases[name] = self.trailing_location() if self.peek() == "loc" else self.text()


def _in_flow_order(region: Region) -> Region:
    """Puts each block after those that lead to it, and drops those that nothing reaches."""
    if len(region) < 2:
        return region
    finished: dict[Block, None] = {}
    pending = [region[0]]
    while pending:
        following = [successor.block for successor in pending[-1].ops[-1].successors]
        if unvisited := [block for block in following if block not in finished and block not in pending]:
            pending.append(unvisited[-1])
        else:
            finished[pending.pop()] = None
    return list(reversed(finished))


def parse(text: str) -> tuple[list[Op], list[SourceFunction]]:
    """The `tt.func` operations of a module, and the Python functions that they came from."""
    parser = _Parser(text)
    parser.alias_definitions()
    module = parser.op()
    parser.alias_definitions()

    notes = json.loads(module.attributes.get(FUNCTIONS_ATTRIBUTE, "{}"))
    functions = [SourceFunction(**function) for function in notes.get("functions", ())]
    locations = Locations(parser.aliases, functions, notes.get("columns_count_from_zero", False))
    accesses = (owner for owner, _ in parser.located if isinstance(owner, Op) and owner.name in ACCESSES)
    for access, owners in zip(accesses, json.loads(module.attributes.get(OWNERS_ATTRIBUTE, "[]")), strict=False):
        access.attributes["owners"] = owners
    for owner, location in parser.located:
        stack, name = locations.resolve(location)
        if isinstance(owner, Op):
            owner.stack = stack
        for value in owner.results if isinstance(owner, Op) else [owner]:
            value.name = name
    definitions = [op for op in module.regions[0][0].ops if op.name == "tt.func"]
    for definition in definitions:
        definition.attributes["numbers"] = tuple(notes.get("numbers", ()))
    return definitions, functions
