"""Progress for work that can't report its own."""

import os
import pty

from triton_san.process import progress


def test_long_compile_shows_on_a_terminal_and_is_wiped(monkeypatch):
    terminal, inner = pty.openpty()
    monkeypatch.setattr(progress, "_STANDARD_ERROR", inner)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.ticking("kernel", "compiling"):
        shown = os.read(terminal, 100)
    assert shown.startswith(b"\rtriton-san: kernel: compiling (")
    assert os.read(terminal, 4096).endswith(b"\r\x1b[K")
    os.close(terminal)
    os.close(inner)
