"""Tells a crash of the code under test from its refusal of an input, and says where it happened."""

from __future__ import annotations

import ast
import dis
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any

from triton_san.explore.engine.variant import KEYWORDS, TYPES, Variant
from triton_san.explore.oracles import blame
from triton_san.report import kinds
from triton_san.report.finding import Finding, Frame, Site

_DEEPEST = 8
_LONGEST_MESSAGE = 160
_NOT_THE_USERS = {"triton", "triton_san", "torch", "tilelang", "_pytest", "pluggy", *sys.stdlib_module_names}
_SLIPS = (NameError, AttributeError, ArithmeticError, TypeError, RecursionError)
_ARITHMETIC = re.compile(r"math domain|must not be zero|empty sequence|negative shift|cannot convert float")
# Triton's ways of saying that a tile can't have these extents
_ABOUT_TILES = re.compile(
    r"power of (2|two)|shape|dimension|numel|greater than|must be >=|should have|compatible|must fit"
)
_ABOUT_TYPES = re.compile(r"same (d?type|scalar type)|expected (scalar type|m1 and m2)|mismatch|found dtype", re.I)


def _is_compile_error(error: BaseException | None) -> bool:
    return any(base.__name__ == "CompilationError" for base in type(error).__mro__)


def _compile_errors(error: BaseException) -> list[Any]:
    """One for each function of the kernel that was being compiled, outermost first."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link and link not in chain:
        chain.append(link)
        link = getattr(link, "inner_exception", None) or link.__cause__
    return list(filter(_is_compile_error, chain))


def _last(trace: TracebackType) -> TracebackType:
    return _last(trace.tb_next) if trace.tb_next else trace


def _frame(function: str, file: str, line: int) -> Frame:
    return Frame(function, file, line, source=linecache.getline(file, line).rstrip())


def _kernel_frames(errors: list[Any]) -> Iterator[Frame]:
    """Innermost first. Only Triton's code generator knows where in its file a function starts."""
    for error in reversed(errors):
        generators = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
        known: list[Any] = [one for one in generators if hasattr(one, "begin_line") and hasattr(one, "jit_fn")]
        if known and hasattr(error.node, "lineno") and not known[-1].jit_fn.__module__.startswith("triton."):
            yield _frame(known[-1].jit_fn.__name__, known[-1].file_name, known[-1].begin_line + error.node.lineno)


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return frame.f_code.co_filename.endswith(".py") and (package == "test" or package not in _NOT_THE_USERS)


def _host_frames(error: BaseException) -> list[Frame]:
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__) if _is_users(frame)]
    return [_frame(code.co_name, code.co_filename, line) for code, line in reversed(frames[-_DEEPEST:])]


def _is_deliberate(error: BaseException) -> bool:
    trace = _last(error.__traceback__) if error.__traceback__ else None
    return not trace or dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"


def _lacks_a_companion(text: str, variant: Variant) -> bool:
    """Whether an invented option needs something that the test has no reason to pass."""
    options = [value for value in variant.values_of(KEYWORDS) if value != "None"]
    return bool(options and "NoneType" in text) or bool(variant.values_of(TYPES) and _ABOUT_TYPES.search(text))


def _shorten(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= _LONGEST_MESSAGE else line[: _LONGEST_MESSAGE - 3] + "..."


def _in_kernel(error: BaseException, errors: list[Any], variant: Variant) -> Finding | None:
    cause = errors[-1].__cause__ or errors[-1].__context__
    text = f"{type(cause).__name__}: {cause}" if cause else str(errors[-1].error_message)
    is_asserted = any("AssertionFailure" in type(one).__name__ for one in errors)
    is_asserted |= isinstance(errors[-1].node, ast.Assert)
    if is_asserted or (cause and blame.is_ours(cause)) or _lacks_a_companion(text, variant):
        return None
    if (_ABOUT_TILES.search(text) and not isinstance(cause, AttributeError)) or not (
        frames := [*_kernel_frames(errors)]
    ):
        return None
    return Finding(
        kinds.CRASH.name,
        frames[-1].function,
        f"`{frames[-1].function}` fails to compile: {_shorten(text)}",
        [Site(None, None, [], frames)],
        launched_at=next(iter(_host_frames(error)), None),
        help="mend the kernel, or refuse this input before the launch, with a message that says why",
    )


def _is_slip(error: BaseException, variant: Variant) -> bool:
    """Whether no author would have chosen it as an answer. A table with no entry for an option is such a choice."""
    text = str(error)
    if isinstance(error, KeyError):
        return not any(isinstance(value, str) for value in variant.values.values())
    if isinstance(error, RuntimeError) and "autocast" in variant.values.values():
        return bool(_ABOUT_TYPES.search(text))
    return isinstance(error, _SLIPS) or (isinstance(error, ValueError) and bool(_ARITHMETIC.search(text)))


def as_crash(error: BaseException, variant: Variant) -> Finding | None:
    """Returns the finding for an exception from the code under test, or None if that is a refusal."""
    if not isinstance(error, Exception) or blame.is_ours(error):
        return None
    if errors := _compile_errors(error):
        return _in_kernel(error, errors, variant)
    # Hollow data reads as zeros, which the host may well divide by.
    if variant.dry or _is_deliberate(error) or not _is_slip(error, variant) or _lacks_a_companion(str(error), variant):
        return None
    if not (frames := _host_frames(error)):
        return None
    return Finding(
        kinds.CRASH.name,
        frames[0].function,
        f"`{frames[0].function}` raises {type(error).__name__}: {_shorten(str(error))}",
        [Site(None, None, [], frames)],
        help="handle this input, or refuse it with a message that says why",
    )
