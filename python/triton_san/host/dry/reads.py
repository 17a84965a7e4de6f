"""Notices when hollow data reaches Python, where it may size a grid or choose a branch.

A float that is only printed or summed decides nothing, so it is handed over as a `HollowFloat`, which tells when it is
compared or made an integer. Any other read counts as a decision at once, unless it is in an `assert` or a `print`.
"""

import ast
import linecache
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

from triton_san import settings
from triton_san.hooks.arguments import storage_of
from triton_san.hooks.calls import Function, Rule
from triton_san.hooks.hollow import is_hollow
from triton_san.isolation import unsaved
from triton_san.process.callers import user_frame
from triton_san.report.recorder import recorder
from triton_san.report.text import place

_DECIDING = {Tensor.item, Tensor.__bool__, Tensor.__int__, Tensor.__index__, Tensor.__contains__, Tensor.is_nonzero}
_DECIDING |= {Tensor.tolist, Tensor.numpy, Tensor.__array__, torch.is_nonzero}
_EXPORTING = {Tensor.__float__, Tensor.__repr__, Tensor.__format__, Tensor.__reduce_ex__, Tensor.__dlpack__}
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_SHOWING_CALLS = ("print", "assert", "debug", "info", "warning", "log", "save", "tofile", "dump", "write")


# Says whether the running code can decide anything about a launch. A test's reference code can't.
decisions_matter: ContextVar[Callable[[], object]] = ContextVar("decisions_matter", default=lambda: True)


@lru_cache(16)
def _passive_lines(source: str) -> set[int]:
    """The lines of the statements that only assert, print or save what they read."""
    lines: set[int] = set()
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            callee = node.value.func if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
            name = getattr(callee, "attr", None) or getattr(callee, "id", "")
            if isinstance(node, ast.stmt) and (isinstance(node, ast.Assert) or name.startswith(_SHOWING_CALLS)):
                lines.update(range(node.lineno, (node.end_lineno or 0) + 1))
    return lines


def note_decision(what: str) -> None:
    """Says that the program's current line takes zeros for hollow data, and acts on them."""
    if (
        decisions_matter.get()()
        and (frame := user_frame())
        and frame.line not in _passive_lines("".join(linecache.getlines(frame.file)))
    ):
        recorder.note_unchecked(
            f"what follows {place(frame)} was judged for zeros only: {what} may decide a size, a grid or a branch"
        )


class HollowFloat(float):
    """A number that was read from hollow data, or computed from one that was."""

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float.__float__(self),)


def _propagating(name: str) -> Callable[..., Any]:
    def compute(*operands: Any) -> Any:
        result = getattr(float, name)(*operands)
        return HollowFloat(result) if type(result) is float else result

    return compute


def _deciding(name: str) -> Callable[..., Any]:
    def decide(*operands: Any) -> Any:
        if name == "__round__" and operands[1:]:
            return HollowFloat(float.__round__(*operands))
        note_decision("a number from hollow data")
        return getattr(float, name)(*operands)

    return decide


for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), "neg", "abs"):
    setattr(HollowFloat, f"__{_name}__", _propagating(f"__{_name}__"))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "bool", "int", "trunc", "floor", "ceil", "round"):
    setattr(HollowFloat, f"__{_name}__", _deciding(f"__{_name}__"))


@cache
def _note_export() -> None:
    unsaved.note_hollow_read(settings.current().run_directory)


def watch(rule: Rule, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Surrounds each of the program's calls into torch."""
    result = rule(function, args, kwargs)
    if (function in _DECIDING or function in _EXPORTING) and is_hollow(storage_of(args[0])):
        _note_export()
        if function is Tensor.item and type(result) is float:
            return HollowFloat(result)
        if function in _DECIDING or function is Tensor.__float__:  # Python wants a plain float of `float()`
            note_decision(f"`{function.__name__.strip('_')}()` of hollow data")
    return result
