"""The files of Triton's cache, kept so that a read-only, full or corrupt cache costs only time.

A file's name starts with a digest of its contents. So damage shows, and processes that compile one kernel
at once never mix their files.
"""

import atexit
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from triton import knobs
from triton.runtime.cache import CacheManager

from triton_san import settings

_DIGITS = 16
_LONGEST_NAME = 150  # in bytes


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


def _name(data: bytes, filename: str) -> str:
    return f"{_digest(data)}-{filename.encode()[-_LONGEST_NAME:].decode(errors='ignore')}"


@cache
def _spare_root() -> Path:
    """Takes what the cache can't, until the run ends."""
    if settings.current().is_gathered:
        return Path(settings.current().run_directory, "cache")
    root, owner = Path(tempfile.mkdtemp(prefix="triton-san-")), os.getpid()
    atexit.register(lambda: shutil.rmtree(root, ignore_errors=True) if os.getpid() == owner else None)
    return root


def _write(path: Path, data: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"tmp.{uuid.uuid4()}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
    return path


def _read_group(index: Path) -> dict[str, str] | None:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        document = json.loads(index.read_bytes())
        names = document["files"]
        if document["digest"] == _digest(json.dumps(names).encode()):
            paths = {filename: index.parent / name for filename, name in names.items()}
            if all(path.name.startswith(_digest(path.read_bytes())) for path in paths.values()):
                return {filename: str(path) for filename, path in paths.items()}
    return None


class Store(CacheManager):
    def __init__(self, key: str) -> None:
        self.key = key
        self._folder = Path(knobs.cache.dir, key) if knobs.cache.dir else _spare_root() / key
        self._files: dict[str, str] = {}

    def _save(self, name: str, data: bytes) -> str:
        try:
            return str(_write(self._folder / name, data))
        except OSError:
            self._folder = _spare_root() / self.key
            return str(_write(self._folder / name, data))

    def put(self, data: Any, filename: str, binary: bool = True) -> str:
        contents = data if isinstance(data, bytes) else str(data).encode()
        self._files[filename] = self._save(_name(contents, filename), contents)
        return self._files[filename]

    def get_file(self, filename: str) -> str | None:
        return self._files.get(filename)

    def put_group(self, filename: str, group: dict[str, str]) -> str:
        # Names are relative, so that a cache can be moved, as CI services do.
        names = {name: os.path.relpath(path, self._folder) for name, path in group.items()}
        document = {"files": names, "digest": _digest(json.dumps(names).encode())}
        return self._save(self._index(filename), json.dumps(document).encode())

    def get_group(self, filename: str) -> dict[str, str] | None:
        found = _read_group(self._folder / self._index(filename))
        if not found and settings.current().run_directory:
            return _read_group(_spare_root() / self.key / self._index(filename))
        return found

    @staticmethod
    def _index(filename: str) -> str:
        return f"{_digest(filename.encode())}.index"
