"""Tells whether an exception comes from a given comparison, by where each of them stood in the program."""

import ast
import linecache
import sys
import traceback
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FrameType
from typing import NamedTuple

_MACHINERY = {"torch", "triton", "triton_san", "numpy", "_pytest", "pluggy", "pytest", *sys.stdlib_module_names}
_FORWARDERS = ("torch.overrides", "torch._tensor", "torch.nn.functional", "torch.utils._device")
_CHECKERS = ("torch.testing", "numpy.testing", "triton.testing", "_pytest.outcomes", "unittest")


class Position(NamedTuple):
    file: str
    function: str
    line: int
    module: str


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _of_program(frames: Iterable[tuple[FrameType, int]]) -> list[Position]:
    return [
        Position(frame.f_code.co_filename, frame.f_code.co_name, line, _module(frame))
        for frame, line in frames
        if _module(frame).partition(".")[0] not in _MACHINERY or _module(frame).startswith("test")
        if not frame.f_code.co_name.startswith("pytest_")  # an exception passes through a plugin's wrappers too
    ]


def positions() -> list[Position]:
    """Returns where the program's own code stands now, the outermost first."""
    return _of_program(traceback.walk_stack(sys._getframe(1)))[::-1]


def direct_caller() -> Position | None:
    """Returns where the program stands, if it made the current call into torch itself."""
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        if not (_module(frame).startswith("triton_san.") or _module(frame) in _FORWARDERS):
            return next(iter(_of_program([(frame, line)])), None)
    return None


def _chain(error: BaseException) -> list[BaseException]:
    found = [error]
    while (cause := found[-1].__cause__ or found[-1].__context__) and cause not in found:
        found.append(cause)
    return found


def may_be_a_failed_comparison(error: BaseException) -> bool:
    """Whether the program raised it on purpose, itself or through a library for tests."""
    frames = list(traceback.walk_tb(error.__traceback__))
    if not frames or type(error).__name__ in ("Skipped", "XFailed", "SkipTest", "KeyboardInterrupt", "SystemExit"):
        return False
    frame, line = frames[-1]
    if _module(frame).startswith(_CHECKERS):
        return True
    statement = _of_program(frames[-1:]) and _statement_at(frame.f_code.co_filename, line)[0]
    return isinstance(statement, (ast.Assert, ast.Raise)) or (statement is None and isinstance(error, AssertionError))


def failure_position(error: BaseException) -> Position | None:
    return next(iter(_of_program(traceback.walk_tb(error.__traceback__))[-1:]), None)


@lru_cache(32)
def _tree(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _statement_at(file: str, line: int) -> tuple[ast.stmt | None, list[ast.AST]]:
    """Returns the innermost statement on a line, and the nodes around it, the outermost first."""
    path: list[ast.AST] = [_tree(file)]
    while inner := [
        node
        for node in ast.iter_child_nodes(path[-1])
        if isinstance(node, (ast.stmt, ast.ExceptHandler)) and node.lineno <= line <= (node.end_lineno or 0)
    ]:
        path.append(inner[0])
    return (path[-1] if isinstance(path[-1], ast.stmt) else None), path[:-1]


def _names(nodes: Iterable[ast.AST], context: type) -> set[str]:
    return {
        one.id for node in nodes for one in ast.walk(node) if isinstance(one, ast.Name) and type(one.ctx) is context
    }


def _lines(node: ast.expr | ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _deciding_lines(file: str, line: int) -> Iterator[int]:
    """Yields the lines of a function whose values decide whether its statement on `line` raises."""
    statement, around = _statement_at(file, line)
    yield line
    if statement is None:
        return
    scope = max(index for index, node in enumerate(around) if isinstance(node, (ast.Module, ast.FunctionDef)))
    deciders: list[ast.expr | ast.stmt] = [node.test for node in around[scope:] if isinstance(node, ast.If)]
    if not isinstance(statement, ast.Raise):
        deciders.append(getattr(statement, "test", statement))
    wanted = _names(deciders, ast.Load)
    assignments = [
        one for one in ast.walk(around[scope]) if isinstance(one, (ast.Assign, ast.AnnAssign, ast.AugAssign))
    ]
    for assignment in sorted((one for one in assignments if one.lineno < line), key=lambda one: -one.lineno):
        if assigned := _names([assignment], ast.Store) & wanted:
            wanted -= set() if isinstance(assignment, ast.AugAssign) else assigned
            wanted |= _names([assignment], ast.Load)
            deciders.append(assignment)
    yield from (number for node in deciders for number in _lines(node))


def _follows(raised: list[Position], compared: list[Position]) -> bool:
    """Goes down both stacks to where they part. There the comparison must be among what decided to raise."""
    starts = [index for index, one in enumerate(compared) if raised and one[:2] == raised[0][:2]]
    for failed, made in zip(raised, compared[starts[0] :] if starts else (), strict=False):
        if failed[:2] != made[:2]:
            break  # one statement made both calls
        if failed.line != made.line:
            return made.line in _deciding_lines(failed.file, failed.line)
    return bool(starts)


def comes_from(error: BaseException, compared: list[Position]) -> bool:
    return any(_follows(_of_program(traceback.walk_tb(one.__traceback__)), compared) for one in _chain(error))
