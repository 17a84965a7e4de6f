"""Finds the lines of the user's own Python code that are running."""

import linecache
import sys
import traceback
from collections.abc import Collection, Iterator
from functools import cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from itertools import islice
from types import CodeType, FrameType

from triton_san.report.finding import Frame, Site

_LIBRARIES = {"triton", "tilelang", "triton_san", "torch", "helion", "weakref", "contextlib", "functools"}
# What lies beyond these only started the code.
_RUNNERS = {"runpy", "_pytest", "pluggy", "unittest", "threading", "IPython"}
_DEEPEST = 8
_TAKES_ANYTHING = CO_VARARGS | CO_VARKEYWORDS


@cache
def _top_level(module: object) -> str:
    return str(module).partition(".")[0]


def _package(frame: FrameType) -> str:
    """Torch's graphs and launchers are made from text, and have no module."""
    module = frame.f_globals.get("__name__")
    return _top_level(module) if module or frame.f_code.co_filename.endswith(".py") else "torch"


def _forwards_launch(frame: FrameType | None) -> bool:
    """A library's own tuner, or its wrapper around Triton's, only passes on the arguments of `kernel[grid](...)`."""
    while frame and frame.f_code.co_flags & _TAKES_ANYTHING == _TAKES_ANYTHING:
        if frame.f_globals.get("__name__") == "triton.runtime.jit":
            return True
        frame = frame.f_back
    return False


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame and (_package(frame) in _LIBRARIES or _forwards_launch(frame)):
        frame = frame.f_back
    if frame:
        yield frame
    while frame and (frame := frame.f_back) and (package := _package(frame)) not in _RUNNERS:
        if package not in _LIBRARIES:
            yield frame


def running_user_frame() -> FrameType | None:
    return next(_user_frames(), None)


def user_frame() -> Frame | None:
    frame = running_user_frame()
    return Frame(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno) if frame else None


def user_stack() -> list[Frame]:
    """Innermost first, with the text of each line."""
    places = ((frame.f_code, frame.f_lineno) for frame in islice(_user_frames(), _DEEPEST))
    return [
        Frame(code.co_name, code.co_filename, line, source=linecache.getline(code.co_filename, line).rstrip())
        for code, line in places
    ]


def host_site(label: str = "", argument: str | None = None, access: str | None = None) -> Site:
    """The site of a finding in host code. It belongs to no program."""
    return Site(access, argument, [], user_stack(), label=label)


def innermost_line_in(code: Collection[CodeType]) -> tuple[str, int] | None:
    """The function and line at which some of this code is running, if it is."""
    frames = traceback.walk_stack(sys._getframe(1))
    return next(((frame.f_code.co_name, line) for frame, line in frames if frame.f_code in code), None)
