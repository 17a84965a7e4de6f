"""Real Python frames for a native program, so that any Python debugger can stop in it and step through it.

A kernel's function gets a *stand-in*: code with the function's file, name, lines, loops and branches, in which every
statement only asks what the native program did there. The answers come from the tape. The frame's locals are a plain
dict, which takes the program's values as they change.

A debugger must not step into the code that answers. Python runs audit hooks with tracing off, so that code runs in one,
and a stand-in reaches it through functions that are all written in C.
"""

from __future__ import annotations

import ast
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import repeat, starmap
from operator import itemgetter, methodcaller
from types import CodeType
from typing import Any, Protocol

from triton_san.ir.core import SourceFunction
from triton_san.launch.tape.reading import Record

Action = Callable[[], Any]

_AUDIT_EVENT = "triton_san.untraced"
_FRAME = "the frame"  # a constant that `ProgramFrame` takes the place of
_STATEMENT = "{0!r}.drain({0!r}.map({0!r}.call, {0!r}.iter({0!r}.next_action, None)), 0)".format(_FRAME)  # noqa: UP032
_BOUNDARIES = ("line", "leave", "end")


@cache
def _install_hook() -> None:
    def run(event: str, arguments: tuple[Any, ...]) -> None:
        if event == _AUDIT_EVENT:
            arguments[0].append(arguments[1]())

    sys.addaudithook(run)


def untraced(action: Action) -> Action:
    """Returns a function that calls `action` where no debugger sees it."""
    _install_hook()
    results: list[Any] = []
    calls = starmap(sys.audit, repeat((_AUDIT_EVENT, results, action)))
    return map(itemgetter(1), zip(calls, map(list.pop, repeat(results)), strict=False)).__next__


def _at(line: int, text: str) -> Any:
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return statement


def _mirror(statements: list[ast.stmt], first_line: int) -> Iterator[ast.stmt]:
    for statement in statements:
        line = first_line + statement.lineno - 1
        if isinstance(statement, ast.If | ast.With | ast.For | ast.While):
            keyword = "while" if isinstance(statement, ast.For | ast.While) else "if"
            mirrored = _at(line, f"{keyword} {_STATEMENT} or {_FRAME!r}.enters_body: pass")
            mirrored.body = list(_mirror(statement.body, first_line))
            mirrored.orelse = list(_mirror(statement.orelse if isinstance(statement, ast.If) else [], first_line))
            yield mirrored
        else:
            yield _at(line, _STATEMENT)
        if isinstance(statement, ast.Return):
            yield _at(line, "return")


@lru_cache(256)
def _stand_in(function: SourceFunction) -> CodeType:
    definition = _at(function.line, f"def {function.name}(): pass")
    definition.body = list(_mirror(ast.parse(function.text).body[0].body, function.line))  # type: ignore[attr-defined]
    module = compile(ast.Module([definition], []), function.file, "exec")
    code = next(constant for constant in module.co_consts if isinstance(constant, CodeType))
    return code.replace(co_flags=code.co_flags & ~(inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS))


class RunningProgram(Protocol):
    """What a frame needs of the launch that it stands for."""

    def peek(self) -> Record | None:
        """Returns the program's next record, and runs the launch until there is one. None if there is no more."""

    def take(self) -> Record: ...

    def variables(self, record: Record) -> dict[str, Any]: ...

    def action(self, record: Record) -> Action: ...

    def function(self, record: Record) -> tuple[SourceFunction, dict[str, Any]]:
        """Returns the function that a record enters, and its globals."""


class ProgramFrame:
    """One call of a kernel's function in one program. Its stand-in reads the public attributes."""

    drain, map, iter, call = deque, map, iter, methodcaller("__call__")

    def __init__(self, program: RunningProgram, entry: Record) -> None:
        self._program, self._locals = program, program.variables(entry)
        self.enters_body = False  # of the `if` or the loop that has just been tested
        self.next_action = untraced(self._actions().__next__)
        function, scope = program.function(entry)
        code = _stand_in(function)
        code = code.replace(co_consts=tuple(self if constant == _FRAME else constant for constant in code.co_consts))
        self.run = partial(exec, code, scope, self._locals)

    def _next_event(self) -> str:
        record = self._program.peek()
        return record.marker["event"] if record else "end"

    def _actions(self) -> Iterator[Action | None]:
        """Yields the calls that each statement makes in turn, with a None at the end of each."""
        program = self._program
        while True:
            body = program.take().marker["body"] if self._next_event() == "line" else None
            while (event := self._next_event()) not in _BOUNDARIES:
                record = program.take()
                if event == "set":
                    self._locals.update(program.variables(record))
                elif event == "enter":
                    yield ProgramFrame(program, record).run
                    if self._next_event() == "leave":
                        program.take()
                else:
                    yield program.action(record)
            following = program.peek()
            self.enters_body = bool(body and following and following.marker.get("at") == body)
            yield None
