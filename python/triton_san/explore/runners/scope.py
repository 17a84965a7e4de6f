"""Finds, in a test's file, the code that is the test's own, and the constants that it reads."""

from __future__ import annotations

import ast
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from triton_san.explore.engine.variant import decode
from triton_san.explore.runners.source import Function

Body = Function | ast.Module  # a script is its own test
Place = tuple[str, int]  # a function's name and first line

_LARGEST_EXPONENT = 64
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_ARITHMETIC = (ast.Constant, ast.Name, ast.Tuple, ast.List, ast.BinOp, ast.UnaryOp, ast.keyword, ast.Attribute)


def place_of(code: CodeType) -> Place:
    return code.co_name, code.co_firstlineno


def _evaluate(node: ast.AST) -> Any:
    if isinstance(node, (ast.Tuple, ast.List)):
        return (tuple if isinstance(node, ast.Tuple) else list)(map(_evaluate, node.elts))
    if isinstance(node, ast.BinOp):
        left, right = _evaluate(node.left), _evaluate(node.right)
        is_huge = (
            isinstance(node.op, (ast.Pow, ast.LShift)) and max(right, left >> _LARGEST_EXPONENT) > _LARGEST_EXPONENT
        )
        if is_huge or not {type(left), type(right)} <= {int, float}:
            raise ValueError
        return _OPERATORS[type(node.op)](left, right)
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "torch":
        return decode(f"torch.{node.attr}")
    return ast.literal_eval(node)


def literal_value(node: ast.AST | None) -> Any:
    """Returns the value of literals, arithmetic on them and torch's types, and otherwise `...`. No user's code runs."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        return _evaluate(node) if node else ...
    return ...


def assignments(statement: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yields each variable or attribute of `self` that a statement sets, with the expression that it gets."""
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or not statement.value:
        return
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    pairs = [(targets[0], statement.value)]
    if isinstance(targets[0], ast.Tuple) and isinstance(statement.value, ast.Tuple):
        pairs = list(zip(targets[0].elts, statement.value.elts, strict=False))
    for target, value in pairs:
        if isinstance(target, ast.Name):
            yield target.id, value
        elif isinstance(target, ast.Attribute) and getattr(target.value, "id", "") == "self":
            yield target.attr, value


def _mentions(nodes: Iterable[ast.AST]) -> set[str]:
    return {getattr(node, "id", None) or getattr(node, "attr", "") for one in nodes for node in ast.walk(one)}


def _is_kernel(function: Function) -> bool:
    return bool(_mentions(function.decorator_list) & {"jit", "prim_func", "kernel", "constexpr_function", "macro"})


def _is_shared_fixture(function: Function) -> bool:
    """Whether it may have run already, for an earlier test."""
    words = [one for decorator in function.decorator_list for one in getattr(decorator, "keywords", ())]
    return any(one.arg == "scope" and literal_value(one.value) != "function" for one in words)


class TestScope:
    """A test, and the functions of its file that it may call and that are not under test."""

    __test__ = False  # pytest must not collect it

    def __init__(self, tree: ast.Module, test: Place | None, under_test: Collection[Place]) -> None:
        self.tree = tree
        self.functions: dict[Place, Function] = {
            (node.name, min(one.lineno for one in (node, *node.decorator_list))): node
            for node in ast.walk(tree)
            if isinstance(node, Function)
        }
        self.test: Body = self.functions[test] if test else tree
        self.classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
        self.owner = next((one for one in self.classes.values() if self.test in one.body), None)
        theirs = [one for place, one in self.functions.items() if place in under_test or _is_kernel(one)]
        self.foreign: list[Body] = []  # the code under test, and what no input can reach
        self.foreign = self._reachable([*theirs, *self._shared_fixtures()], lambda body: list(ast.walk(body)))
        self.foreign = [one for one in self.foreign if one is not self.test]
        self.own = self._reachable([self.test, *self._set_ups()], self.nodes_of)
        self.own = [one for one in self.own if one not in self.foreign]
        self.helpers = {one.name: one for one in self.own if isinstance(one, Function) and one is not self.test}
        self.constants = self._find_constants()

    def _shared_fixtures(self) -> list[Function]:
        return [one for one in self.functions.values() if _is_shared_fixture(one) or one.name == "setUpClass"]

    def _set_ups(self) -> list[Function]:
        methods = self.owner.body if self.owner else ()
        return [one for one in methods if isinstance(one, Function) and one.name in ("setUp", "setup_method")]

    def _named(self, names: set[str], caller: Body) -> Iterator[Function]:
        """The functions that some names may stand for. A class that is named stands for its methods."""
        named = [one for name, one in self.classes.items() if name in names and one is not self.owner]
        methods = [method for one in named if not set(one.body) & set(self.foreign) for method in one.body]
        near = [*self.tree.body, *(self.owner.body if self.owner else ()), *ast.walk(caller)]
        yield from (one for one in near if isinstance(one, Function) and one.name in names)
        yield from (one for one in methods if isinstance(one, Function))

    def _reachable(self, roots: Iterable[Body], nodes_of: Callable[[Body], list[ast.AST]]) -> list[Body]:
        found = list(dict.fromkeys(roots))
        for body in found:
            if body not in self.foreign:
                names = {getattr(one, "id", None) or getattr(one, "attr", "") for one in nodes_of(body)}
                names |= {one.arg for one in body.args.args} if isinstance(body, Function) else set()  # its fixtures
                found += [one for one in dict.fromkeys(self._named(names, body)) if one not in found]
        return found

    @staticmethod
    def nodes_of(body: Body) -> list[ast.AST]:
        """Returns the nodes of a function's statements in the order of the source, without the functions inside."""
        found: list[ast.AST] = []
        waiting: list[ast.AST] = list(reversed(body.body))
        while waiting:
            if not isinstance(node := waiting.pop(), (Function, ast.ClassDef)):
                found.append(node)
                waiting += reversed(list(ast.iter_child_nodes(node)))
        return found

    @property
    def nodes(self) -> list[ast.AST]:
        return [node for body in self.own for node in self.nodes_of(body)]

    def fields_of(self, call: ast.AST) -> dict[str, ast.expr | None] | None:
        """Returns the fields and their defaults, if this is a call of a dataclass or named tuple of the file's."""
        record = self.classes.get(getattr(getattr(call, "func", None), "id", ""))
        if not record or not _mentions([*record.decorator_list, *record.bases]) & {"dataclass", "NamedTuple"}:
            return None
        return {ast.unparse(one.target): one.value for one in record.body if isinstance(one, ast.AnnAssign)}

    def _is_pure(self, expression: ast.expr) -> bool:
        nodes = (one for one in ast.walk(expression) if isinstance(one, ast.expr))
        return literal_value(expression) is not ... or all(
            isinstance(one, _ARITHMETIC) or self.fields_of(one) is not None for one in nodes
        )

    def _outer_statements(self) -> list[ast.stmt]:
        statements = [*self.tree.body, *(self.owner.body if self.owner else ())]
        return [one for one in statements if not isinstance(one, (Function, ast.ClassDef))]

    @property
    def definitions(self) -> list[ast.stmt]:
        return [one for one in self._outer_statements() if any(name in self.constants for name, _ in assignments(one))]

    def _find_constants(self) -> dict[str, ast.expr]:
        """The definitions of the module's and the class's constants that only the test's own code depends on."""
        stored = Counter(
            getattr(node, "id", None) or getattr(node, "attr", "")
            for statement in self._outer_statements()
            for node in ast.walk(statement)
            if isinstance(getattr(node, "ctx", None), ast.Store)
        )
        pure = {
            name: value
            for statement in self._outer_statements()
            for name, value in assignments(statement)
            if stored[name] == 1 and self._is_pure(value)
        }
        changed = [
            one.value
            for one in ast.walk(self.tree)
            if isinstance(one, (ast.Attribute, ast.Subscript)) and isinstance(one.ctx, ast.Store)
        ]
        pinned = _mentions([*self.foreign, *changed, *self.made_earlier(), *getattr(self.test, "decorator_list", ())])
        pinned |= {name for one in ast.walk(self.tree) if isinstance(one, ast.Global) for name in one.names}
        while more := _mentions(value for name, value in pure.items() if name in pinned) - pinned:
            pinned |= more
        self.pinned_names = pinned
        return {name: value for name, value in pure.items() if name not in pinned}

    def made_earlier(self) -> list[ast.AST]:
        """Returns the code that has run before any input is tried, and whose results the test may use."""
        if isinstance(self.test, ast.Module):
            return []
        read = _mentions(self.own)
        made = [
            value
            for statement in self._outer_statements()
            for name, value in assignments(statement)
            if name in read and not self._is_pure(value)
        ]
        fixtures = [one for one in self._shared_fixtures() if one.name in {arg.arg for arg in self.test.args.args}]
        return [*made, *fixtures]
