"""Tells whose fault an exception is, when an invented input ends with one."""

import dis
import linecache
import re
import sys
import traceback
from collections.abc import Collection
from types import CodeType, FrameType

from triton_san.installation import InstallationError
from triton_san.ir.core import UnsupportedError

_LONGEST_REASON = 100
_ABOUT_SIZES = re.compile(r"shape|size|dimension|out of (range|bounds)|divisible|length", re.IGNORECASE)
_VISITS = re.compile(r"super\(\)\.(visit|call_)|\.visit\(")
_LACKS_ROOM = re.compile(r"memory|overflow|allocate", re.IGNORECASE)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__ and type(error).__name__ == "CompilationError":
        error = error.__cause__
    return error


def describe(error: BaseException) -> str:
    """Returns one short line."""
    error = _root_cause(error)
    lines = str(getattr(error, "error_message", None) or error).strip().splitlines()
    text = ": ".join([type(error).__name__, *lines[:1]])
    return text if len(text) <= _LONGEST_REASON else text[: _LONGEST_REASON - 3] + "..."


def is_ours(error: BaseException) -> bool:
    """Whether triton-san failed. It also raises on purpose where a GPU would, and passes on what torch raises."""
    error, innermost = _root_cause(error), None
    if any(isinstance(one, (UnsupportedError, InstallationError)) for one in (error, error.__context__)):
        return True
    trace = error.__traceback__
    while trace:
        innermost = innermost if _package(trace.tb_frame) in sys.stdlib_module_names else trace
        trace = trace.tb_next
    if not innermost or _package(innermost.tb_frame) != "triton_san":
        return False
    # Triton takes its code generator's frames out of a traceback, which then ends where ours passed a node on.
    if _VISITS.search(linecache.getline(innermost.tb_frame.f_code.co_filename, innermost.tb_lineno)):
        return False
    instruction = dis.opname[innermost.tb_frame.f_code.co_code[innermost.tb_lasti]]
    if instruction == "RAISE_VARARGS":
        is_compilers = innermost.tb_frame.f_globals["__name__"].startswith("triton_san.compile.toolchain")
        return is_compilers or isinstance(error, NotImplementedError)
    return instruction != "CALL_FUNCTION_EX"  # as in `function(*args, **kwargs)`


def passed_through(error: BaseException, code: Collection[CodeType]) -> bool:
    """Whether it came through this code, or through a backward pass of the same files that launched nothing."""
    files = {one.co_filename for one in code}
    passed = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(one in code or (one.co_name == "backward" and one.co_filename in files) for one in passed)


def is_about_sizes(error: BaseException) -> bool:
    """Whether it complains that shapes or indices disagree, which says that the input is none to pass."""
    return bool(_ABOUT_SIZES.search(str(error))) and not _LACKS_ROOM.search(str(error))


def _is_named(error: BaseException, *names: str) -> bool:
    return any(base.__name__ in names for base in type(error).__mro__)


def is_skip(error: BaseException) -> bool:
    """Whether it skips the test, in pytest or unittest."""
    return _is_named(error, "Skipped", "XFailed", "SkipTest")


def is_failed_check(error: BaseException) -> bool:
    """Whether it comes from an `assert` or from `pytest.fail`."""
    return _is_named(error, "AssertionError", "Failed") and not is_skip(error) and not is_ours(error)
