"""Gets the sanitizer runtime's own report of a fault from the log that it writes, and accounts for that log.

The log is in the run's private directory, and stays whole. A report that belongs to one of our findings is *claimed*:
it is copied to a file beside the log. What nobody claims is shown at the end, as a `sanitizer-report`.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from triton_san import settings

_REPORT = re.compile(rb".*?^SUMMARY: [^\n]*\n?", re.MULTILINE | re.DOTALL)
_IN_A_KERNEL = re.compile(rb"kernel-\w+-\d+\.so\b")  # as launch/loader.py names them

_settled: dict[Path, int] = {}


def _logs() -> dict[Path, int]:
    prefix = settings.current().runtime_log
    names = glob.glob(f"{glob.escape(prefix)}*.{os.getpid()}*") if prefix else []
    return {Path(name): os.path.getsize(name) for name in names}


def _read(log: Path, start: int = 0) -> bytes:
    with log.open("rb") as file:
        file.seek(start)
        return file.read().replace(b"\0", b"")


def _claims(log: Path) -> Path:
    return log.with_name(f"claimed-{log.name}")


def _claim(log: Path, texts: Iterable[bytes]) -> None:
    with _claims(log).open("ab") as file:
        file.write(b"".join(text + b"\0" for text in texts))


def capture(ask: Callable[[], object]) -> str | None:
    before = _logs()
    ask()
    texts = {log: _read(log, before.get(log, 0)) for log in _logs()}
    for log, text in texts.items():
        _claim(log, [text])
    return b"".join(texts.values()).decode(errors="replace") or None


def settle_launch(is_explained: bool) -> None:
    """Claims what was reported in the kernel that has just run, if our own findings explain it."""
    sizes = _logs()
    for log in sizes if is_explained else ():
        _claim(log, filter(_IN_A_KERNEL.search, _REPORT.findall(_read(log, _settled.get(log, 0)))))
    _settled.update(sizes)


def unclaimed(log: Path) -> str:
    text = _read(log)
    for claimed in _claims(log).read_bytes().split(b"\0") if _claims(log).exists() else ():
        text = text.replace(claimed, b"", 1)
    return text.decode(errors="replace")
