"""Reads a test's source, to tell what leads to a launch from what only computes and compares the expected result."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from enum import Enum

from triton_san.explore.oracles import comparisons

Function = ast.FunctionDef | ast.AsyncFunctionDef

SUPERVISOR = "__triton_san__"

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SEEDS = re.compile(r"(^|_)seed(_|$)|^(default_rng|RandomState|Random)$")


class StatementRole(Enum):
    """What a statement of a test has to do with its launches."""

    LAUNCHES = "launches"
    PREPARES = "prepares"  # a launch uses what it makes
    ASIDE = "aside"


def ask(method: str, key: object, *arguments: ast.expr) -> ast.Call:
    """Returns a call of one of the supervisor's methods. `key` is a constant."""
    function = ast.Attribute(ast.Name(SUPERVISOR, ast.Load()), method, ast.Load())
    return ast.Call(function, [ast.Constant(key), *arguments], [])  # type: ignore[arg-type]


def is_asking(call: ast.Call) -> bool:
    return getattr(getattr(call.func, "value", None), "id", "") == SUPERVISOR


def callee_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def is_comparison(call: ast.Call) -> bool:
    return comparisons.is_comparison(callee_name(call))


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements directly inside it, unless it defines a function or a class."""
    if isinstance(statement, _SCOPES):
        return []
    holders = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    blocks = (getattr(holder, name, []) for holder in holders for name in ("body", "orelse", "finalbody"))
    return [block for block in blocks if block]


def own_nodes(statement: ast.stmt) -> Iterator[ast.AST]:
    """All of a simple statement, or the header of a compound one."""
    inner = {id(one) for block in blocks_of(statement) for one in block}
    waiting: list[ast.AST] = [statement]
    while waiting:
        yield (node := waiting.pop())
        waiting += [child for child in ast.iter_child_nodes(node) if id(child) not in inner]


def _root(node: ast.AST) -> str | None:
    """The variable that `a.b[c]` is a part of. A tensor's `.grad` is a result, and no input."""
    while isinstance(node, (ast.Attribute, ast.Subscript)) and getattr(node, "attr", "") != "grad":
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _changes(statement: ast.stmt) -> set[str | None]:
    if isinstance(statement, _SCOPES):
        return {statement.name}
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    nodes = list(own_nodes(statement))
    private = {part for node in nodes if isinstance(node, ast.comprehension) for part in ast.walk(node.target)}
    changed = {_root(one) for one in nodes if isinstance(getattr(one, "ctx", None), ast.Store) and one not in private}
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        call = statement.value
        if isinstance(call.func, ast.Attribute) and not is_comparison(call) and call.func.attr != "backward":
            changed.add(_root(call.func))
    return changed


def is_check(statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(statement, ast.Assert) or (isinstance(call, ast.Call) and is_comparison(call))


def _reads(statement: ast.stmt) -> set[str]:
    """For a check, only what it passes on: in `assert_close(op(x), expected)`, no launch waits for `expected`."""
    nodes = list(own_nodes(statement))
    if is_check(statement):
        calls = [one for one in nodes if isinstance(one, ast.Call) and not is_comparison(one)]
        nodes = [node for call in calls if call.args or call.keywords for node in ast.walk(call)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def find_roles(
    function: Function | ast.Module, lines: Collection[int], is_helper: bool
) -> dict[ast.stmt, StatementRole]:
    """`lines` led to launches. A compound statement has the foremost role of its parts."""
    inside: dict[ast.stmt, list[ast.stmt]] = {}

    def gather(statement: ast.stmt) -> list[ast.stmt]:
        inside[statement] = [statement]
        inside[statement] += [one for block in blocks_of(statement) for inner in block for one in gather(inner)]
        return inside[statement]

    for statement in function.body:
        gather(statement)
    launching = {one for one in inside if any(one.lineno <= line <= (one.end_lineno or 0) for line in lines)}
    needed = launching | {one for one in inside if is_helper and isinstance(one, ast.Return)}
    variables = {node.id for node in ast.walk(function) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
    variables |= {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
    variables |= {one.name for one in inside if isinstance(one, _SCOPES)}
    while True:
        used = variables & {name for statement in needed for name in _reads(statement)}
        more = {one for one, parts in inside.items() if any(p in needed or used & _changes(p) for p in parts)}
        if more <= needed:
            break
        needed |= more
    return {
        one: StatementRole.LAUNCHES
        if one in launching
        else StatementRole.PREPARES
        if one in needed
        else StatementRole.ASIDE
        for one in inside
    }


def find_idle(function: Function, helpers: Mapping[str, Function], callers: Collection[Function] = ()) -> set[str]:
    """The parameters that only seed a generator or bound a comparison."""
    parents = {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}

    def is_idle_in(call: ast.Call, argument: ast.AST) -> bool:
        helper = helpers.get(callee_name(call))
        if not helper or helper is function or helper in callers or is_comparison(call):
            return is_comparison(call) or bool(_SEEDS.search(callee_name(call)))
        names = [one.arg for one in helper.args.args if one.arg != "self"]
        given = dict(zip(map(id, call.args), names, strict=False)) | {id(one): one.arg or "" for one in call.keywords}
        return given.get(id(argument)) in find_idle(helper, helpers, [*callers, function])

    def is_idle(use: ast.AST) -> bool:
        parent = parents[use]
        if isinstance(parent, ast.Call):
            is_plain = callee_name(parent) in ("max", "min", "abs", "float", "dict")
            return is_idle(parent) if is_plain else is_idle_in(parent, use)
        if isinstance(parent, ast.Assign) and [type(target) for target in parent.targets] == [ast.Name]:
            return _root(parent.targets[0]) not in busy
        return isinstance(parent, ast.Assert) if isinstance(parent, ast.stmt) else is_idle(parent)

    uses = [node for node in parents if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    busy: set[str] = set()
    while more := {use.id for use in uses if use.id not in busy and not is_idle(use)}:
        busy |= more
    return {one.arg for one in (*function.args.args, *function.args.kwonlyargs)} - busy
