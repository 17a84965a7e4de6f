"""Finds the line of the user's own Python code that is running."""

import sys
from types import FrameType

from triton_san.report.finding import Frame

_LIBRARIES = ("triton", "triton_san", "torch", "weakref", "contextlib", "functools")


def user_frame() -> Frame | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return Frame(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno) if frame else None
