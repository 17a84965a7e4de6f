"""Tells the report which lines, masks and configs of the project's functions have run; see report/coverage.py.

Kernels and the runtime set a flag for each site. After a launch, one comparison shows whether any is new.
"""

from __future__ import annotations

import ctypes
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from triton_san.abi import Seen
from triton_san.description import Description
from triton_san.process.state import resettable
from triton_san.report.recorder import recorder

Line = tuple[str, int]  # a file and a line in it
SourcePosition = tuple[str, int, int]  # and a column


@dataclass(frozen=True)
class Definition:
    file: str
    line: int
    name: str


@dataclass
class Reached:
    lines: set[Line] = field(default_factory=set)
    masks: set[SourcePosition] = field(default_factory=set)  # the masked accesses that ran
    false_masks: set[SourcePosition] = field(default_factory=set)  # those of them that had a lane masked off


@dataclass(frozen=True)
class _Block:
    lines: tuple[Line, ...] = ()


_owners: dict[Line, Definition] = {}  # of each line of the project's functions
_recorded: set[tuple[Definition, str, Any]] = set()
_watchers: list[Reached] = resettable([])
_kernels: WeakSet[KernelCoverage] = WeakSet()


def record(definition: Definition, **facts: Any) -> None:
    """Each fact is a field of `report.coverage.FunctionCoverage`: a flag that is set, or items to add to a list."""
    news = {}
    for name, value in facts.items():
        items = value if isinstance(value, list) else [value] * bool(value)
        if fresh := [item for item in items if (definition, name, item) not in _recorded]:
            _recorded.update((definition, name, item) for item in fresh)
            news[name] = fresh if isinstance(value, list) else value
    if news:
        file = os.path.normpath(definition.file)  # a script that is also imported may be spelled in two ways
        recorder.add_fact("coverage", [vars(definition) | {"file": file} | news])


def define(definition: Definition, last_line: int, **facts: Any) -> None:
    _owners.update({(definition.file, line): definition for line in range(definition.line, last_line + 1)})
    record(definition, **facts)


@contextmanager
def watching() -> Iterator[Reached]:
    """Gathers all that launches reach inside the block, whether or not earlier ones had reached it."""
    for kernel in list(_kernels):
        kernel.forget()
    _watchers.append(reached := Reached())
    try:
        yield reached
    finally:
        _watchers[:] = [watcher for watcher in _watchers if watcher is not reached]


class KernelCoverage:
    def __init__(self, description: Description, flags: ctypes.Array[ctypes.c_char], is_checked: bool) -> None:
        self._description, self._flags, self._is_checked = description, flags, is_checked
        self._collected: bytes | None = None
        _kernels.add(self)

    def forget(self) -> None:
        self._flags.raw, self._collected = bytes(len(self._flags)), None

    def collect(self) -> None:
        if self._flags.raw != self._collected and self._is_checked:
            self._collected = self._flags.raw
            self._tell(self._read())

    def _read(self) -> Reached:
        reached = Reached()
        for site, seen in zip(self._description.sites, self._flags.raw, strict=False):
            if not seen:
                continue
            reached.lines.update(site.facts_as(_Block).lines)
            frame = next((frame for frame in site.stack if (frame.file, frame.line) in _owners), None)
            if frame and site.access and site.access.masked:
                reached.masks.add((frame.file, frame.line, frame.column))
                if seen & Seen.MASKED_OFF:
                    reached.false_masks.add((frame.file, frame.line, frame.column))
        return reached

    def _tell(self, reached: Reached) -> None:
        facts: dict[Definition, dict[str, Any]] = defaultdict(lambda: defaultdict(list))
        for kernel in self._description.functions[-1:]:
            if owner := _owners.get((kernel.file, kernel.line)):
                facts[owner]["launched"] = True
        for file, line in reached.lines & _owners.keys():
            facts[_owners[file, line]]["lines_run"].append(line)
        for name in ("masks", "false_masks"):
            for file, line, column in getattr(reached, name):
                facts[_owners[file, line]][name].append((line, column))
        for owner, found in facts.items():
            record(owner, **found)
        for watcher in _watchers:
            for name, items in vars(reached).items():
                getattr(watcher, name).update(items)
