"""A process's findings on disk, written as they happen, so that no way of ending loses one.

`NAME.jsonl` has a line for each new fact. `NAME.counts` has the number of launches and then each
finding's count, eight bytes apiece, which are overwritten in place. The process holds a lock on it.
"""

import fcntl
import json
import mmap
import os
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from triton_san.report import sections
from triton_san.report.finding import Finding, Report, merge_findings

HALT_FILE = "halt"  # its presence asks the command line to end the command
LAUNCHES = 0  # the slot that counts them

_COUNT = struct.Struct("<q")
_SLOTS_MAPPED = 64  # these are written without a system call
_POLL_SECONDS = 0.05
_OUTLIVED = "a process outlived the command, and what it finds from now on goes only to its own standard error"


class Journal:
    def __init__(self, directory: str) -> None:
        stem = os.path.join(directory, f"{time.time_ns()}-{os.getpid()}")
        self._lines = os.open(f"{stem}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._counts = os.open(f"{stem}.counts", os.O_RDWR | os.O_CREAT, 0o600)
        os.write(self._counts, bytes(_SLOTS_MAPPED * _COUNT.size))
        self._mapped = memoryview(mmap.mmap(self._counts, 0)).cast("q")
        self._is_locked = False

    def add(self, **fact: Any) -> None:
        data = (json.dumps(fact) + "\n").encode()
        while data:
            data = data[os.write(self._lines, data) :]

    def set_count(self, slot: int, count: int) -> None:
        if not self._is_locked:  # a process that has only defined kernels is not waited for
            self._is_locked = True
            with suppress(OSError):  # some file systems have no locks
                fcntl.lockf(self._counts, fcntl.LOCK_EX)
        if slot < _SLOTS_MAPPED:
            self._mapped[slot] = count
        else:
            os.pwrite(self._counts, _COUNT.pack(count), slot * _COUNT.size)


def _is_being_written(counts: Path) -> bool:
    with counts.open("rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, (BlockingIOError, PermissionError))
    return False


def _writers_end(directory: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while any(map(_is_being_written, directory.glob("*.counts"))):
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _read_counts(path: Path) -> dict[int, int]:
    data = path.read_bytes() if path.exists() else b""
    whole = data[: len(data) - len(data) % _COUNT.size]
    return dict(enumerate(count for (count,) in _COUNT.iter_unpack(whole)))


def _read_fact(line: bytes) -> dict[str, Any]:
    try:
        return json.loads(line)
    except ValueError:
        return {"unchecked": "a finding may be lost: a process was killed, or the disk was full, as it wrote one"}


def gather(directory: Path, tool: str, patience: float = 0) -> Report:
    """Waits up to `patience` seconds for processes that have launched a kernel and are still running."""
    launches, kernels = 0, set()
    unchecked: dict[str, None] = {} if _writers_end(directory, patience) else {_OUTLIVED: None}
    if_idle: dict[str, None] = {}  # what may explain a run in which no kernel was launched
    kept: list[Finding] = []
    silenced, parts = {}, []
    for path in sorted(directory.glob("*.jsonl")):
        counts = _read_counts(path.with_suffix(".counts"))
        launches += counts.get(LAUNCHES, 0)
        slots: dict[int, tuple[Finding, bool]] = {}
        for fact in map(_read_fact, path.read_bytes().splitlines()):
            if "kernel" in fact:
                kernels.add(fact["kernel"])
            elif "unchecked" in fact:
                unchecked[fact["unchecked"]] = None
            elif "section" in fact:
                parts.append({fact["section"]: fact["fact"]})
            elif "if_idle" in fact:
                if_idle[fact["if_idle"]] = None
            else:
                slots[fact["slot"]] = Finding.from_json(fact["finding"]), fact["suppressed"]
        for slot, (finding, is_suppressed) in slots.items():
            if is_suppressed:
                silenced[finding.identity] = finding
            else:
                kept.append(replace(finding, count=counts.get(slot) or finding.count))
    reasons = list(unchecked if launches else unchecked | if_idle)
    findings, joined = merge_findings(kept), sections.join(parts)
    return Report(tool, launches, sorted(kernels), findings, len(silenced), reasons, joined, list(silenced.values()))


class Follower:
    """Reads the journals of a run while they grow."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._read: dict[Path, int] = {}

    def news(self) -> Iterator[Finding]:
        """The findings written since the last call, but for the suppressed ones. Some come more than once."""
        for path in sorted(self._directory.glob("*.jsonl")):
            if path.stat().st_size > self._read.setdefault(path, 0):
                with path.open("rb") as file:
                    file.seek(self._read[path])
                    *lines, unfinished = file.read().split(b"\n")
                    self._read[path] = file.tell() - len(unfinished)
                for fact in map(_read_fact, lines):
                    if "finding" in fact and not fact["suppressed"]:
                        yield Finding.from_json(fact["finding"])
