"""What a test's launches reached, and how large they were."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

# A measure is (SPAN, kernel, argument), (GRID, kernel, axis), or (BYTES, kernel, the first use of a live storage).
Measure = tuple[str, str, Hashable]
SPAN, GRID, BYTES = "span", "grid", "bytes"


@dataclass
class WrittenHabits:
    """What a test's own code did as written, which says what families of inputs can change anything."""

    arguments: dict[str, Any] = field(default_factory=dict)  # of its function, as plain data
    given_extents: dict[str, set[int]] = field(default_factory=dict)  # of the tensors among its arguments
    shapes: set[tuple[int, ...]] = field(default_factory=set)  # of the tensors that it made
    float_type: str = ""  # of the first floats that it drew, if it drew any
    draws_integers: bool = False
    differentiates: bool = False
    calls: int = 0  # into torch
    files: list[str] = field(default_factory=list)  # of the project's modules that had been loaded by its end


@dataclass
class LaunchProfile:
    """A summary of the launches that the code under test made."""

    launches: int = 0
    lines: set[Hashable] = field(default_factory=set)  # of kernels and of their callers, and masks that were false
    specialisations: set[Hashable] = field(default_factory=set)
    constants: set[tuple[str, str]] = field(default_factory=set)  # the names and values that were compiled in
    blocks: set[int] = field(default_factory=set)  # the extents of tiles
    tiles: dict[str, tuple[int, int]] = field(default_factory=dict)  # each kernel's largest: elements, and long axes
    measures: dict[Measure, int] = field(default_factory=dict)
    moot: set[Measure] = field(default_factory=set)  # reached only by a launch that a GPU refuses, or after one
    is_tuned: bool = False
    extents: set[int] = field(default_factory=set)  # of the tensors that the code under test and its kernels were given
    floats: set[float] = field(default_factory=set)  # that kernels were given, or compare with

    @property
    def kernels(self) -> int:
        return len(self.tiles)

    @property
    def peak_bytes(self) -> int:
        held: Counter[str] = Counter()
        for (what, kernel, _), size in self.measures.items():
            held[kernel] += size * (what == BYTES)
        return max(held.values(), default=0)
