"""Where each statement comes from.

TileLang gives a statement one file and line, which inside a macro may be its own library's. So host/tilelang/ has each
span end in a column that numbers the whole chain of calls. TileLang uses that column for nothing but "far right".
"""

import ast
import itertools
import linecache
import os
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from triton_san.ir.core import Location, SourceFunction, Stack

Chain = tuple[tuple[str, int], ...]  # files and lines, innermost first

_free_columns = itertools.count((1 << 20) + 1)
_columns: dict[Chain, int] = {}
_chains: dict[int, Chain] = {}
asserted: dict[Any, Chain] = {}  # by their conditions, since an assertion gets the line of the block around it


def column_for(chain: Chain) -> int:
    column = _columns.get(chain) or _columns.setdefault(chain, next(_free_columns))
    _chains[column] = chain
    return column


def chain_of(node: Any) -> Chain:
    if type(node).__name__ == "AssertStmt" and node.condition in asserted:
        return asserted[node.condition]
    span = sys.modules["tilelang.ir"].get_stmt_span(node)
    if span is None:
        return ()
    return _chains.get(span.end_column, ((str(span.source_name.name), span.line),))


@lru_cache(16)
def _definitions(text: str) -> list[ast.FunctionDef]:
    """Outermost first."""
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    except SyntaxError:  # the file has changed since it was imported
        return []


def _function_at(file: str, line: int) -> SourceFunction | None:
    lines = linecache.getlines(file)
    for node in reversed(_definitions("".join(lines))):
        if node.lineno <= line <= (node.end_lineno or 0):
            own, indent = lines[node.lineno - 1 : node.end_lineno], node.col_offset
            text = "".join(one[min(indent, len(one) - len(one.lstrip(" \t"))) :] for one in own)
            return SourceFunction(node.name, file, node.lineno, indent, text)
    return None


class Sources:
    """The stacks of one kernel, and the functions that they pass through."""

    def __init__(self) -> None:
        self._library = os.path.dirname(str(sys.modules["tilelang"].__file__)) + os.sep
        self._functions: dict[tuple[str, int], SourceFunction | None] = {}

    def _frame(self, file: str, line: int) -> Location:
        if (file, line) not in self._functions:
            self._functions[file, line] = _function_at(file, line)
        function, text = self._functions[file, line], linecache.getline(file, line)
        return Location(function.name if function else "<unknown>", file, line, len(text) - len(text.lstrip()) + 1)

    def stack(self, chain: Iterable[tuple[str, int]]) -> Stack:
        return tuple(self._frame(file, line) for file, line in chain if not file.startswith(self._library))

    def functions(self, root: Stack) -> list[SourceFunction]:
        """The kernel's own comes last."""
        own = self._functions[root[-1].file, root[-1].line] if root else None
        known = dict.fromkeys(one for one in self._functions.values() if one and one != own)
        return [*known, own] if own else list(known)
