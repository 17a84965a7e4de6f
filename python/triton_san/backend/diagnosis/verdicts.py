"""Gets the sanitizer runtime's own report of a fault, from the log that it writes."""

import glob
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from triton_san import settings
from triton_san.backend.diagnosis.facts import Launch

_RACES = ("data-race", "same-value-race")


def _logs() -> dict[Path, int]:
    prefix = settings.current().runtime_log
    names = glob.glob(f"{glob.escape(prefix)}*.{os.getpid()}*") if prefix else []
    return {Path(name): os.path.getsize(name) for name in names}


def _claim(path: Path, size: int) -> None:
    """What stays in our own log is shown at the end as a fault outside the kernels. A user's log is left whole."""
    if path.is_relative_to(settings.current().run_directory):
        os.truncate(path, size)


def capture(ask: Callable[[], None]) -> str | None:
    before = _logs()
    ask()
    text = b""
    for path in _logs():
        with path.open("rb") as file:
            file.seek(before.get(path, 0))
            text += file.read().replace(b"\0", b"")
        _claim(path, before.get(path, 0))
    return text.decode(errors="replace") or None


def settle_live_reports(launch: Launch, faults: Sequence[dict[str, Any]]) -> None:
    """Under --instrument-all, TSan reports races as they happen. They stand only if we found none ourselves."""
    if launch.kernel.accessors and any(fault["kind"] in _RACES for fault in faults):
        for path in _logs():
            _claim(path, 0)
