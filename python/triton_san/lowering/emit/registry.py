"""The rules that lower operations. An operation has an expansion, or one of the other two kinds, or both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from llvmlite import ir

from triton_san.ir.core import Builder, Op, Value
from triton_san.ir.traits import OPERATIONS
from triton_san.target import Target

Expansion = Callable[[Builder, Op, Target], Value | Sequence[Value] | None]
Elementwise = Callable[..., ir.Value]
Statement = Callable[..., None]

Rule = TypeVar("Rule", bound=Callable[..., Any])

EXPANSIONS: dict[str, Expansion] = {}
ELEMENTWISE: dict[str, Elementwise] = {}
STATEMENTS: dict[str, Statement] = {}


def _registrar(table: dict[str, Any], names: Sequence[str]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names:
            assert name in OPERATIONS, f"{name} is not in ir/traits.py"
            assert name not in table, f"two rules for {name}"
            table[name] = rule
        return rule

    return register


def expansion(*names: str) -> Callable[[Rule], Rule]:
    """`rule(builder, op, target)` builds simpler operations and returns their results, or None to keep `op`."""
    return _registrar(EXPANSIONS, names)


def elementwise(*names: str) -> Callable[[Rule], Rule]:
    """`rule(lanes, op, *operands)` computes a few lanes. It runs inside the loop that needs them."""
    return _registrar(ELEMENTWISE, names)


def statement(*names: str) -> Callable[[Rule], Rule]:
    """`rule(function, op)` emits the operation at its place in program order, and defines its results."""
    return _registrar(STATEMENTS, names)
