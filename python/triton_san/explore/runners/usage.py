"""Reads from a test's source what it does with its numbers: which shape tensors, select, divide or fill tables."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from triton_san.explore.runners.source import Function, callee_name

_TAKES_SHAPE = re.compile(
    r"(new_)?(empty|zeros|ones|full)(_strided)?|randn?|randint|randperm|arange|eye|linspace|normal|uniform|"
    r"standard_normal|view|reshape|expand|repeat|Size"
)
_BUILDS = re.compile(r"^[A-Z]|(^|_)(make|create|gen|generate|random|rand|build|prepare|init|inputs?)(_|$)")
_PASSES_NUMBERS_ON = re.compile(r"min|max|int|sum|len|tuple|list|range|zip|enumerate|c?div|ceil|prod|product|item")
_FILLS = ("tensor", "as_tensor", "LongTensor", "IntTensor", "array", "new_tensor")


def shape_arguments(call: ast.Call) -> list[ast.expr]:
    """Returns the arguments of a call that are sizes of its result, or bounds of the integers that it draws."""
    name = callee_name(call)
    if not _TAKES_SHAPE.fullmatch(name):
        return []
    positional = (
        call.args[:1] if name.endswith("full") else call.args[2:] if name in ("linspace", "normal") else call.args
    )
    return [*positional, *(one.value for one in call.keywords if one.arg in ("size", "shape", "high", "steps"))]


def _names(node: ast.AST) -> Iterator[str]:
    """The variables and fields that a number is computed from. A tensor's shape is the end of the trail."""
    if (
        isinstance(node, ast.Attribute)
        and node.attr == "shape"
        and getattr(node.value, "id", "") not in ("self", "cls")
    ):
        return
    if isinstance(node, ast.Call) and not _PASSES_NUMBERS_ON.fullmatch(callee_name(node)):
        return
    if isinstance(node, (ast.Name, ast.Attribute)):
        yield node.id if isinstance(node, ast.Name) else node.attr
    for child in ast.iter_child_nodes(node):
        yield from _names(child)


def _all_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in nodes for name in _names(node)} - {"self", "cls", "torch"}


def passed_to(helper: Function, call: ast.Call) -> dict[str, ast.expr]:
    """Returns what a call gives each of a helper's parameters."""
    names = [one.arg for one in helper.args.args if one.arg not in ("self", "cls")]
    return dict(zip(names, call.args, strict=False)) | {one.arg or "**": one.value for one in call.keywords}


def _literal_integers(node: ast.AST) -> tuple[int, ...]:
    if isinstance(node, (ast.List, ast.Tuple)):
        return tuple(number for element in node.elts for number in _literal_integers(element))
    return (node.value,) if isinstance(node, ast.Constant) and type(node.value) is int else ()


class SourceUsage:
    """The uses of names in some statements. A name is one thing in all functions, as it mostly is in one test."""

    def __init__(self, nodes: Sequence[ast.AST], helpers: Mapping[str, Function]) -> None:
        self._nodes, self._helpers = nodes, helpers
        self._calls = [node for node in nodes if isinstance(node, ast.Call)]

    def _flows(self) -> Iterator[tuple[set[str], set[str]]]:
        """Yields the names that are assigned, and those that they are computed from."""
        for node in self._nodes:
            if isinstance(node, ast.Assign):
                yield _all_names(node.targets), _all_names([node.value])
            elif isinstance(node, (ast.AnnAssign, ast.AugAssign, ast.NamedExpr)) and node.value:
                yield _all_names([node.target]), _all_names([node.value])
            elif isinstance(node, (ast.For, ast.comprehension)):
                yield _all_names([node.target]), _all_names([node.iter])
            elif isinstance(node, ast.Call) and (helper := self._helpers.get(callee_name(node))):
                yield from (({name}, _all_names([value])) for name, value in passed_to(helper, node).items())

    def shaping(self) -> set[str]:
        found = _all_names(argument for call in self._calls for argument in shape_arguments(call))
        for call in self._calls:
            if _BUILDS.search(name := callee_name(call)) and name not in (*self._helpers, *_FILLS):
                found |= _all_names([*call.args, *(one.value for one in call.keywords)])
        flows = list(self._flows())
        while more := {name for targets, sources in flows if targets & found for name in sources} - found:
            found |= more
        return found

    def selecting(self) -> set[str]:
        found: list[ast.expr] = []
        for node in self._nodes:
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Eq, ast.NotEq, ast.In, ast.NotIn)):
                found += [node.left] if _literal_integers(node.comparators[0]) else []
            elif isinstance(node, ast.Subscript) and isinstance(node.value, (ast.List, ast.Tuple, ast.Dict)):
                found.append(node.slice)
            elif isinstance(node, ast.Match):
                found.append(node.subject)
        return {node.id for node in found if isinstance(node, ast.Name)}

    def quotients(self) -> list[tuple[str, str]]:
        return [
            (node.left.id, node.right.id)
            for node in self._nodes
            if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.FloorDiv, ast.Mod))
            if isinstance(node.left, ast.Name) and isinstance(node.right, ast.Name)
        ]

    def literal_divisors(self) -> dict[str, int]:
        """The largest literal by which each name is divided in the shape of a new tensor."""
        extents = (node for call in self._calls for argument in shape_arguments(call) for node in ast.walk(argument))
        pairs = (
            (node.left.id, divisor)
            for node in extents
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv) and isinstance(node.left, ast.Name)
            for divisor in _literal_integers(node.right)
        )
        return dict(sorted(pairs))

    def contents(self) -> list[ast.expr]:
        """The expressions that fill a tensor."""
        lists = [call.args[0] for call in self._calls if callee_name(call) in _FILLS and call.args]
        return lists + [call.args[1] for call in self._calls if callee_name(call).endswith("full") and call.args[1:]]

    def tabled(self) -> set[str]:
        return {node.id for node in self.contents() if isinstance(node, ast.Name)}

    def tables(self) -> list[tuple[int, ...]]:
        return [table for table in map(_literal_integers, self.contents()) if table and max(table) > 0]

    def draw_limits(self) -> set[ast.Constant]:
        """The literal upper bounds of random integers that may be indices or lengths."""
        found = set()
        for call in (call for call in self._calls if callee_name(call) == "randint"):
            bounds = [one for one in call.args if not isinstance(one, (ast.Tuple, ast.List))]
            is_data = any(isinstance(one, ast.UnaryOp) for one in bounds) or re.search(r"int8|float", ast.unparse(call))
            if bounds and not is_data and isinstance(bounds[-1], ast.Constant) and _literal_integers(bounds[-1]) > (2,):
                found.add(bounds[-1])
        return found
