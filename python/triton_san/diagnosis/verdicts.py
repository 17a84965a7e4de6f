"""Gets the sanitizer runtime's own report of a fault, from the log that it writes."""

import glob
import os
from collections.abc import Callable
from pathlib import Path

from triton_san import settings


def _logs() -> dict[Path, int]:
    prefix = settings.current().runtime_log
    names = glob.glob(f"{glob.escape(prefix)}*.{os.getpid()}*") if prefix else []
    return {Path(name): os.path.getsize(name) for name in names}


def _claim(path: Path, size: int) -> None:
    """What stays in our own log is shown at the end as a fault outside the kernels. A user's log is left whole."""
    if path.is_relative_to(settings.current().run_directory):
        os.truncate(path, size)


def capture(ask: Callable[[], object]) -> str | None:
    before = _logs()
    ask()
    text = b""
    for path in _logs():
        with path.open("rb") as file:
            file.seek(before.get(path, 0))
            text += file.read().replace(b"\0", b"")
        _claim(path, before.get(path, 0))
    return text.decode(errors="replace") or None


def discard_reports() -> None:
    for path in _logs():
        _claim(path, 0)
