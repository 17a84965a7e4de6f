"""Finds the text and the extent of the expression at a place in a kernel."""

import ast
import linecache
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import dropwhile

from triton_san.ir import core
from triton_san.report.finding import Frame, Site

Wanted = Callable[[ast.AST], bool]


def operation(*operators: type[ast.AST]) -> Wanted:
    return lambda node: isinstance(getattr(node, "op", None), operators)


@lru_cache(64)
def _nodes_by_place(text: str) -> dict[tuple[int, int], list[ast.expr | ast.stmt]]:
    """Outermost first, by where frontends/triton/generator.py places them."""
    nodes: dict[tuple[int, int], list[ast.expr | ast.stmt]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.BinOp) and isinstance(node.left, ast.BinOp):
            nodes.setdefault((node.left.end_lineno or 0, node.left.end_col_offset or 0), []).append(node)
        elif isinstance(node, ast.expr | ast.stmt):
            nodes.setdefault((node.lineno, node.col_offset), []).append(node)
    return nodes


def _frame(place: core.Location, functions: Sequence[core.SourceFunction], wanted: Wanted | None) -> Frame:
    name, file, line, column = place.function, place.file, place.line, place.column
    candidates = [one for one in functions if (one.name, one.file) == (name, file) and one.line <= line]
    if not candidates:
        return Frame(name, file, line, column, source=linecache.getline(file, line).rstrip())
    function = max(candidates, key=lambda one: one.line)
    indent = function.indent
    row, start = line - function.line + 1, max(column - 1 - indent, 0)

    nodes = _nodes_by_place(function.text).get((row, start), [])
    # In `tl.load(p).to(t)` both calls start here, and the inner one is the access.
    calls = [node for node in reversed(nodes) if isinstance(node, ast.Call)]
    node = next(iter([*filter(wanted or (lambda _: False), reversed(nodes)), *calls, *nodes]), None)
    row, start = (node.lineno, node.col_offset) if node else (row, start)
    end = node.end_col_offset if node and node.end_lineno == row else None
    text = function.text.split("\n")[row - 1].rstrip()

    def to_column(offset: int | None) -> int:  # Python counts bytes
        return indent + len(text.encode()[:offset].decode(errors="ignore")) + 1

    code = ast.unparse(node) if node and end is None and not hasattr(node, "body") else ""
    return Frame(name, file, function.line + row - 1, to_column(start), to_column(end), " " * indent + text, code)


def frames_of(stack: core.Stack, functions: Sequence[core.SourceFunction], wanted: Wanted | None = None) -> list[Frame]:
    return [_frame(place, functions, None if depth else wanted) for depth, place in enumerate(stack)]


def without_library(site: Site) -> Site:
    """The site at the kernel's own call, if it lies inside a function such as `tl.sum`."""
    stack = list(dropwhile(lambda frame: "/triton/language/" in frame.file, site.stack))
    return replace(site, stack=stack or site.stack)


def text_of(frame: Frame) -> str:
    return frame.source[frame.column - 1 : frame.end_column - 1]
