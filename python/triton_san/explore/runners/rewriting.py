"""Compiles a test's own code again, so that a `Supervisor` sees each statement, and each call towards a launch."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from triton_san.explore.inputs.layouts import CallSite
from triton_san.explore.runners import source
from triton_san.explore.runners.source import StatementRole

SUPERVISOR = "__triton_san__"

_LONGEST_LABEL = 40
_DIFFERENTIATES = ("backward", "grad")  # their gradients are reached through the outputs
_LAYOUT_QUESTIONS = ("stride", "data_ptr")
_FRAME_READERS = ("super", "locals", "globals", "vars", "eval", "exec")


@dataclass(frozen=True)
class Statement:
    role: StatementRole
    follows_launch: bool  # it comes with or after its function's first launch, so an assert there judges a result
    is_check: bool


@dataclass(frozen=True)
class Rewritten:
    """The new code refers to statements and calls by their indices."""

    code: dict[FunctionType, CodeType] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)
    calls: list[CallSite] = field(default_factory=list)
    idle: set[str] = field(default_factory=set)  # the test's parameters that aren't worth a run

    def install(self, supervisor: object) -> None:
        for function, code in self.code.items():
            function.__code__ = code
            function.__globals__[SUPERVISOR] = supervisor


def _label(node: ast.expr) -> str:
    text = ast.unparse(node)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."


def _ask(method: str, index: int, *arguments: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(SUPERVISOR, ast.Load()), method, ast.Load())
    return ast.Call(function, [ast.Constant(index), *arguments], [])


def _wrap_calls(statement: ast.stmt, role: StatementRole, file: str, into: Rewritten) -> None:
    calls = [node for node in source.own_nodes(statement) if isinstance(node, ast.Call)]
    # A test that passes strides along has taken the layout into its own hands.
    varies = role == StatementRole.LAUNCHES and not any(source.callee_name(call) in _LAYOUT_QUESTIONS for call in calls)
    wrapped = {}
    for call in calls:
        if not source.is_comparison(call) and source.callee_name(call) not in (*_DIFFERENTIATES, *_FRAME_READERS):
            labels: dict[int | str, str] = dict(enumerate(map(_label, call.args)))
            labels |= {keyword.arg or "**": _label(keyword.value) for keyword in call.keywords}
            wrapped[call] = CallSite(f"{file}:{call.lineno}", _label(call.func), labels if varies else {})
    for call, site in wrapped.items():
        into.calls.append(site)
        call.func = ast.copy_location(_ask("call", len(into.calls) - 1, call.func), call.func)


def _defer_operands(statement: ast.stmt, into: Rewritten) -> None:
    """`assert_close(reference(x), op(x))` must reach its launch though the reference is left unfinished."""
    nodes = list(source.own_nodes(statement))
    if any(isinstance(node, (ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom, ast.Starred)) for node in nodes):
        return
    into.statements.append(Statement(StatementRole.ASIDE, follows_launch=True, is_check=True))
    for call in (node for node in nodes if isinstance(node, ast.Call) and source.is_comparison(node)):
        for position, operand in enumerate(call.args):
            later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), operand)
            call.args[position] = ast.copy_location(_ask("operand", len(into.statements) - 1, later), operand)


def _rewrite(function: source.Function, lines: set[int], is_helper: bool, file: str, into: Rewritten) -> None:
    roles = source.find_roles(function, lines, is_helper)

    def guard(block: list[ast.stmt]) -> None:
        for position, statement in enumerate(block):
            role = roles[statement]
            if isinstance(statement, (ast.Global, ast.Nonlocal, ast.FunctionDef, ast.ClassDef)):
                continue
            if role != StatementRole.ASIDE:
                _wrap_calls(statement, role, file, into)
                if source.is_check(statement):
                    _defer_operands(statement, into)
                for inner in source.blocks_of(statement):
                    guard(inner)
            into.statements.append(
                Statement(role, (statement.end_lineno or 0) >= min(lines), source.is_check(statement))
            )
            item = ast.withitem(_ask("statement", len(into.statements) - 1))
            block[position] = ast.copy_location(ast.With([item], [statement]), statement)

    guard(function.body)


def _all_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _all_code(constant)


def _functions_near(test: FunctionType, owner: type | None) -> dict[CodeType, FunctionType]:
    scopes: list[Mapping[str, Any]] = [test.__globals__, *map(vars, owner.__mro__ if owner else ())]
    found = [value for scope in scopes for value in scope.values() if type(value) in (FunctionType, staticmethod)]
    return {one.__code__: one for one in map(inspect.unwrap, [*found, test]) if type(one) is FunctionType}


def rewrite(test: FunctionType, owner: type | None, lines: Mapping[CodeType, set[int]]) -> Rewritten:
    """`lines` are those that led to launches, in the test and in its helpers. Code with no source stays as it is."""
    path = Path(test.__code__.co_filename)
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return Rewritten()
    nodes = {
        (node.name, min(one.lineno for one in (node, *node.decorator_list))): node
        for node in ast.walk(tree)
        if isinstance(node, source.Function)
    }

    def key(code: CodeType) -> tuple[str, int]:
        return code.co_name, code.co_firstlineno

    if key(test.__code__) not in nodes:
        return Rewritten()
    result = Rewritten(idle=source.find_idle(nodes[key(test.__code__)], {node.name: node for node in nodes.values()}))
    functions = _functions_near(test, owner)
    chosen = [code for code in lines if code in functions and key(code) in nodes]
    for code in chosen:
        _rewrite(nodes[key(code)], lines[code], code is not test.__code__, path.name, result)
    module = compile(ast.fix_missing_locations(tree), test.__code__.co_filename, "exec", dont_inherit=True)
    compiled = {key(code): code for code in _all_code(module)}
    result.code.update({functions[code]: compiled[key(code)] for code in chosen})
    return result
