"""Keeps each test's `Memory` between runs of the command, beside the compiled kernels.

The inputs that showed findings are kept through any edit, since they only run again. How far the search got is kept
under a digest of all that could change an outcome, so after an edit the search starts afresh.
"""

from __future__ import annotations

import hashlib
import json
import os
import pickle
import re
import sys
import sysconfig
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from triton_san import settings
from triton_san.compile.keys import digest, toolchain_key
from triton_san.compile.store import Store
from triton_san.explore.engine import variant
from triton_san.explore.engine.memory import SearchMemory

_GROUP, _INPUTS, _OUTCOMES = "explored", "inputs.json", "outcomes.pickle"
_OF_ONE_RUN = {"run_directory": "", "runtime_log": "", "explore_budget": None, "halt": False, "strict": False}


def _installed() -> tuple[str, ...]:
    return tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib", "purelib", "platlib")})


def project_files() -> list[str]:
    """Returns the files of the loaded modules that no version number stands for."""
    files = (
        getattr(module, "__dict__", {}).get("__file__")
        for name, module in list(sys.modules.items())
        if not name.startswith("triton_san")
    )
    installed = _installed()
    return sorted({file for file in files if isinstance(file, str) and not file.startswith(installed)})


@cache
def _read(file: str) -> tuple[str, frozenset[str]]:
    """A file's digest, and the words in it that may name environment variables."""
    with suppress(OSError):
        data = Path(file).read_bytes()
        names = re.findall(rb"[\"']([A-Z][A-Z0-9_]+)[\"']", data) if file.endswith(".py") else ()
        return hashlib.sha256(data).hexdigest(), frozenset(name.decode() for name in names)
    return "", frozenset()


@cache
def _versions() -> list[str]:
    return sorted(path.name for folder in _installed() for path in Path(folder).glob("*.dist-info"))


def _stamp(files: Collection[str], facts: object) -> str:
    read = [_read(file) for file in sorted(files)]
    named = sorted({name for _, names in read for name in names} & os.environ.keys() - {settings.VARIABLE})
    return digest(
        toolchain_key(),
        _versions(),
        [contents for contents, _ in read],
        [(name, os.environ[name]) for name in named],
        replace(settings.current(), **_OF_ONE_RUN),  # type: ignore[arg-type]
        facts,
    )


class Recall:
    """One test's place in the cache. `facts` is whatever else decides its outcomes, as text that repeats."""

    def __init__(self, test: Iterable[str], files: Collection[str], facts: object) -> None:
        self._store = Store(digest(_GROUP, *test, settings.current().subcommand))
        self._stamp = _stamp(files, facts)

    def load(self) -> SearchMemory:
        if not (files := self._store.get_group(_GROUP)):
            return SearchMemory()
        try:
            kept = json.loads(Path(files[_INPUTS]).read_bytes())
            memory = SearchMemory(
                [replace(variant.parse(text), all_configs=tunes) for text, tunes in kept["witnesses"]]
            )
            if kept["stamp"] == self._stamp:
                memory.outcomes = pickle.loads(zlib.decompress(Path(files[_OUTCOMES]).read_bytes()))
        except (OSError, ValueError, LookupError):  # another release wrote it, or another process has replaced it
            return SearchMemory()
        return memory

    def save(self, memory: SearchMemory) -> None:
        old = self._store.get_group(_GROUP) or {}
        inputs = {"stamp": self._stamp, "witnesses": [(str(one), one.all_configs) for one in memory.witnesses]}
        new = {
            _INPUTS: self._store.put(json.dumps(inputs), _INPUTS),
            _OUTCOMES: self._store.put(zlib.compress(pickle.dumps(memory.outcomes), 1), _OUTCOMES),
        }
        self._store.put_group(_GROUP, new)
        for path in set(old.values()) - set(new.values()):
            with suppress(OSError):
                os.unlink(path)
