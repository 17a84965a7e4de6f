"""What a test's launches reached, and how large they were."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

# A measure is (SPAN, kernel, argument), (GRID, kernel, axis), or (BYTES, kernel, the first use of a live storage).
Measure = tuple[str, str, Hashable]
SPAN, GRID, BYTES = "span", "grid", "bytes"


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

    @property
    def kernels(self) -> int:
        return len(self.tiles)

    @property
    def peak_bytes(self) -> int:
        held: Counter[str] = Counter()
        for (what, kernel, _), size in self.measures.items():
            held[kernel] += size * (what == BYTES)
        return max(held.values(), default=0)
