"""A line on the terminal that shows a long launch or compile to be alive."""

from __future__ import annotations

import os
import time

_QUIET_SECONDS = 2
_STANDARD_ERROR = 2


class Progress:
    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.start = time.monotonic()
        self.shown = False

    def __enter__(self) -> Progress:
        return self

    def show(self, state: str) -> None:
        seconds = time.monotonic() - self.start
        if seconds >= _QUIET_SECONDS and os.isatty(_STANDARD_ERROR):
            line = f"triton-san: {self.subject}: {state} ({seconds:.0f} s)"
            columns = os.get_terminal_size(_STANDARD_ERROR).columns or 80
            os.write(_STANDARD_ERROR, f"\r{line[: columns - 1]}\x1b[K".encode(errors="replace"))
            self.shown = True

    def __exit__(self, *_: object) -> None:
        if self.shown:
            os.write(_STANDARD_ERROR, b"\r\x1b[K")
