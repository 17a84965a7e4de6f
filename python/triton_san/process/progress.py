"""A line on the terminal that shows a long launch or compile to be alive."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from triton_san.report.text import printable

_QUIET_SECONDS = 2
_TICK_SECONDS = 0.5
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
            line = printable(f"triton-san: {self.subject}: {state} ({seconds:.0f} s)")
            with suppress(OSError):  # the terminal may have gone
                columns = os.get_terminal_size(_STANDARD_ERROR).columns or 80
                os.write(_STANDARD_ERROR, f"\r{line[: columns - 1]}\x1b[K".encode(errors="replace"))
            self.shown = True

    def __exit__(self, *_: object) -> None:
        if self.shown:
            with suppress(OSError):
                os.write(_STANDARD_ERROR, b"\r\x1b[K")


@contextmanager
def ticking(subject: str, state: str) -> Iterator[None]:
    """Shows progress for work that can't stop to do so itself. Only the main thread's, as there is one line."""
    if threading.current_thread() is not threading.main_thread() or not os.isatty(_STANDARD_ERROR):
        yield
        return
    done = threading.Event()

    def tick() -> None:
        with Progress(subject) as progress:
            while not done.wait(_TICK_SECONDS):
                progress.show(state)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
