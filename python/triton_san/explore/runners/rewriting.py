"""Compiles a test's own code again, so that a `Supervisor` sees each statement, and each call towards a launch."""

from __future__ import annotations

import ast
import builtins
import copy
import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from triton_san.explore.engine.limits import Limits
from triton_san.explore.engine.outcome import Outcome
from triton_san.explore.engine.parameters import Parameters
from triton_san.explore.engine.ties import ParameterUsage
from triton_san.explore.engine.variant import LITERAL
from triton_san.explore.inputs.layouts import CallSite
from triton_san.explore.runners import source
from triton_san.explore.runners.literals import LiteralSizes
from triton_san.explore.runners.scope import Body, Place, TestScope, literal_value, place_of
from triton_san.explore.runners.source import StatementRole
from triton_san.explore.runners.usage import SourceUsage

_LONGEST_LABEL = 40
_DIFFERENTIATES = ("backward", "grad")  # their gradients are reached through the outputs
_LAYOUT_QUESTIONS = ("stride", "data_ptr")
_FRAME_READERS = ("super", "locals", "globals", "vars", "eval", "exec")


@dataclass(frozen=True)
class Statement:
    role: StatementRole
    follows_launch: bool  # it comes with or after its function's first launch, so an assert there judges a result
    is_check: bool
    is_caught: bool = False  # the test has a handler around it, and so may expect it to raise


@dataclass(frozen=True)
class Arguments:
    """What a test's framework says of its arguments."""

    parameters: Mapping[str, Any] = field(default_factory=dict)  # those that the framework can change
    siblings: Sequence[Mapping[str, Any]] = ()  # all the parameter sets of its function
    fixtures: Collection[str] = ()  # every name that the framework fills in, its parameters too
    for_fixtures: Collection[str] = ()  # the parameters that fixtures use
    floats: Collection[str] = ()


@dataclass(frozen=True)
class Rewritten:
    """The new code refers to statements and calls by their indices."""

    parameters: Parameters
    functions: Sequence[FunctionType] = ()
    code: dict[CodeType, CodeType] = field(default_factory=dict)  # the new for the old
    launching: set[CodeType] = field(default_factory=set)  # the new code that leads to launches
    statements: list[Statement] = field(default_factory=list)
    calls: list[CallSite] = field(default_factory=list)

    def install(self, supervisor: object) -> None:
        setattr(builtins, source.SUPERVISOR, supervisor)
        for function in self.functions:
            function.__code__ = self.code.get(function.__code__, function.__code__)


class _AsWritten(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        return node.args[1] if source.is_asking(node) else self.generic_visit(node)


def _label(node: ast.expr) -> str:
    text = ast.unparse(_AsWritten().visit(copy.deepcopy(node)))
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."


def _wrap_calls(statement: ast.stmt, role: StatementRole, file: str, into: Rewritten) -> None:
    calls = [node for node in source.own_nodes(statement) if isinstance(node, ast.Call) and not source.is_asking(node)]
    # A test that passes strides along has taken the layout into its own hands.
    varies = role == StatementRole.LAUNCHES and not any(source.callee_name(call) in _LAYOUT_QUESTIONS for call in calls)
    wrapped = {}
    for call in calls:
        if not source.is_comparison(call) and source.callee_name(call) not in (*_DIFFERENTIATES, *_FRAME_READERS):
            labels: dict[int | str, str] = dict(enumerate(map(_label, call.args)))
            labels |= {keyword.arg or "**": _label(keyword.value) for keyword in call.keywords}
            wrapped[call] = CallSite(
                f"{file}:{call.lineno}", _label(call.func), labels if varies else {}, role == StatementRole.LAUNCHES
            )
    for call, site in wrapped.items():
        into.calls.append(site)
        call.func = ast.copy_location(source.ask("call", len(into.calls) - 1, call.func), call.func)


def _defer_operands(statement: ast.stmt, is_caught: bool, into: Rewritten) -> None:
    """`assert_close(reference(x), op(x))` must reach its launch though the reference is left unfinished."""
    nodes = list(source.own_nodes(statement))
    if any(isinstance(node, (ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom, ast.Starred)) for node in nodes):
        return
    into.statements.append(Statement(StatementRole.ASIDE, follows_launch=True, is_check=True, is_caught=is_caught))
    for call in (node for node in nodes if isinstance(node, ast.Call) and source.is_comparison(node)):
        for position, operand in enumerate(call.args):
            later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), operand)
            call.args[position] = ast.copy_location(source.ask("operand", len(into.statements) - 1, later), operand)


def _catches(statement: ast.stmt) -> bool:
    contexts = (ast.unparse(item.context_expr) for item in getattr(statement, "items", ()))
    return bool(getattr(statement, "handlers", ())) or any(re.search(r"(?i)raises|suppress", one) for one in contexts)


def _rewrite(function: Body, lines: set[int], is_helper: bool, file: str, into: Rewritten) -> None:
    roles = source.find_roles(function, lines, is_helper)

    def guard(block: list[ast.stmt], is_caught: bool) -> None:
        for position, statement in enumerate(block):
            role = roles[statement]
            if position == 0 and isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
                continue  # a docstring, which `from __future__` may follow
            if isinstance(statement, (ast.Global, ast.Nonlocal, ast.FunctionDef, ast.ClassDef, ast.ImportFrom)):
                continue
            if role != StatementRole.ASIDE:
                _wrap_calls(statement, role, file, into)
                if source.is_check(statement):
                    _defer_operands(statement, is_caught, into)
                for inner in source.blocks_of(statement):
                    guard(inner, is_caught or _catches(statement))
            into.statements.append(
                Statement(role, (statement.end_lineno or 0) >= min(lines), source.is_check(statement), is_caught)
            )
            item = ast.withitem(source.ask("statement", len(into.statements) - 1))
            block[position] = ast.copy_location(ast.With([item], [statement]), statement)

    guard(function.body, is_caught=False)


def _all_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_code(constant)


def functions_near(test: FunctionType, owner: type | None, fixtures: Iterable[Any]) -> list[FunctionType]:
    """Returns the functions of a test's file that its module, its classes and its fixtures hold."""
    classes = [one for one in test.__globals__.values() if isinstance(one, type) and one.__module__ == test.__module__]
    scopes: list[Mapping[str, Any]] = [test.__globals__, *map(vars, [*classes, *(owner.__mro__ if owner else ())])]
    found = [value for scope in scopes for value in scope.values() if type(value) in (FunctionType, staticmethod)]
    functions = map(inspect.unwrap, [*found, *(getattr(one, "__func__", one) for one in fixtures)])
    return [
        one
        for one in dict.fromkeys([test, *functions])
        if type(one) is FunctionType and one.__globals__ is test.__globals__  # Hypothesis's wrappers fake their file
    ]


def _find_parameters(scope: TestScope, given: Arguments, as_written: Outcome, limits: Limits) -> Parameters:
    """Also rewrites the test's own code, so that an input can change the sizes that are written in it."""
    test, habits = scope.test, as_written.habits
    shapes = {shape for shape in habits.shapes if not as_written.reach.extents.isdisjoint(shape)}  # the inputs'
    extents = {extent for shape in shapes for extent in shape}
    passed = {name: one for name, one in habits.arguments.items() if name not in given.fixtures and one is not ...}
    written = {**given.parameters, **passed}
    uses = SourceUsage([*scope.nodes, *(node for one in scope.definitions for node in ast.walk(one))], scope.helpers)
    shaping, limit_nodes = {*uses.shaping(), *given.for_fixtures, LITERAL}, uses.draw_limits()
    idle = (
        source.find_idle(test, {one.name: one for one in scope.functions.values()})
        if isinstance(test, source.Function)
        else set()
    )
    pinned = {one for name, sizes in habits.given_extents.items() if name not in scope.helpers for one in sizes}
    pinned |= {
        literal_value(one) for code in scope.made_earlier() for one in ast.walk(code) if isinstance(one, ast.Constant)
    }
    usage = ParameterUsage(
        idle=idle - {*given.for_fixtures},
        floats=given.floats,
        selecting=uses.selecting(),
        tabled=uses.tabled(),
        quotients=uses.quotients(),
        literal_divisors=uses.literal_divisors(),
        tables=uses.tables(),
        pinned=pinned,
        shapes=shapes,
    )
    literals = LiteralSizes(scope, written, extents - pinned)
    literals.take_named()

    def parameters() -> Parameters:
        everything = written | literals.written
        rounds = [everything | one for one in literals.siblings]
        learnt = replace(
            usage,
            shaping=shaping | {subject for subject, name in literals.names.items() if name in shaping},
            local=set(literals.written),
            draw_limits={literal_value(node) for node in limit_nodes if not literals.is_wrapped(node)},
        )
        return Parameters(everything, [*({**everything, **one} for one in given.siblings), *rounds], limits, learnt)

    literals.take_unnamed(parameters(), uses)
    found = parameters()
    literals.finish()
    for name in passed if isinstance(test, source.Function) else ():
        literals.take_argument(test, name, name)  # type: ignore[arg-type]
    return found


def rewrite(
    test: CodeType, functions: Sequence[FunctionType], as_written: Outcome, given: Arguments, limits: Limits
) -> Rewritten:
    """`test` is a function's code, or a script's. Code with no source stays as it is."""
    sites, path, is_script = as_written.call_sites, Path(test.co_filename), test.co_name == "<module>"
    assert sites
    theirs = {place_of(code) for code in sites.under_test if code.co_filename == test.co_filename}
    try:
        scope = TestScope(ast.parse(path.read_bytes()), None if is_script else place_of(test), theirs)
    except (OSError, SyntaxError, ValueError, KeyError):
        usage = ParameterUsage(floats=given.floats, shapes=as_written.habits.shapes)
        return Rewritten(Parameters(given.parameters, given.siblings, limits, usage))
    result = Rewritten(_find_parameters(scope, given, as_written, limits), functions=functions)
    bodies: dict[Place, Body] = {**scope.functions, place_of(test): scope.test}
    launching = {
        place_of(code): lines for code, lines in sites.test_lines.items() if code.co_filename == test.co_filename
    }
    for place in launching.keys() & bodies.keys():
        _rewrite(bodies[place], launching[place], bodies[place] is not scope.test, path.name, result)
    module = compile(ast.fix_missing_locations(scope.tree), test.co_filename, "exec", dont_inherit=True)
    compiled = {place_of(code): code for code in _all_code(module)}
    for code in (test, *(function.__code__ for function in functions)):
        if place_of(code) in launching or bodies.get(place_of(code)) in scope.own:
            result.code[code] = compiled[place_of(code)]
    result.launching.update(compiled[place] for place in launching.keys() & bodies.keys())
    return result
