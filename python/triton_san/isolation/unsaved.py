"""Decides what becomes of the files that a dry run wrote in its sandbox."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from triton_san.isolation.sandbox import Sandbox

_MARK = "hollow-data-was-read"
_LARGEST_TEXT = 64 << 20


def note_hollow_read(run_directory: str) -> None:
    """Says that hollow data has reached Python, so that any file written from now on may hold it."""
    with suppress(OSError), open(os.path.join(run_directory, _MARK), "x"):
        pass


def _is_harmless(path: str, contents: Path, run_directory: Path) -> bool:
    """Whether it is a new text file, such as a log, that was finished before the program read hollow data."""
    mark, status = run_directory / _MARK, contents.stat()
    is_suspect = mark.exists() and status.st_mtime_ns >= mark.stat().st_mtime_ns
    is_new = not os.path.lexists(path) and contents.is_relative_to(run_directory)
    return is_new and not is_suspect and status.st_size <= _LARGEST_TEXT and b"\0" not in contents.read_bytes()


def _save(path: str, contents: str) -> bool:
    with suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(contents, "rb") as source, open(path, "xb") as file:
            shutil.copyfileobj(source, file)
        shutil.copymode(contents, path)
        return True
    return False


def settle(sandbox: Sandbox) -> Iterator[dict[str, str]]:
    """Saves the harmless files, and yields the report's entry for each other change. Call it from outside."""
    for path, contents in list(sandbox.overlay.changes()):
        if "__pycache__" in path:
            continue
        if not (contents and _is_harmless(path, Path(contents), sandbox.folder.parent) and _save(path, contents)):
            yield {
                "file": path,
                "change": "removed" if not contents else "changed" if os.path.lexists(path) else "made",
            }
