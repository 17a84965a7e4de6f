"""Sets of bytes, as sorted stretches that don't touch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Extents:
    begin: int
    end: int
    stretches: Any = None  # an array with a row of begin and end for each; None if there is no gap

    @classmethod
    def of(cls, rows: Any) -> Extents:
        """From one or more stretches in any order, which may overlap."""
        if len(rows) > 1:
            rows = rows[np.argsort(rows[:, 0], kind="stable")]
            reach = np.maximum.accumulate(rows[:, 1])
            gaps = np.flatnonzero(rows[1:, 0] > reach[:-1])
            rows = np.stack([rows[np.append(0, gaps + 1), 0], reach[np.append(gaps, -1)]], axis=1)
        return cls.of_sorted(rows)

    @classmethod
    def of_sorted(cls, rows: Any) -> Extents:
        """From one or more stretches that rise and don't touch."""
        return cls(int(rows[0, 0]), int(rows[-1, 1]), rows if len(rows) > 1 else None)

    @property
    def rows(self) -> Any:
        return np.array([[self.begin, self.end]], np.int64) if self.stretches is None else self.stretches

    def holds(self, other: Extents) -> bool:
        """Quick, and may say no to a set that it does hold."""
        is_within = self.begin <= other.begin and other.end <= self.end
        return is_within and (self.stretches is None or np.array_equal(self.stretches, other.stretches))

    def union(self, other: Extents) -> Extents:
        if self.holds(other):
            return self
        if self.stretches is other.stretches is None and self.begin <= other.end and other.begin <= self.end:
            return Extents(min(self.begin, other.begin), max(self.end, other.end))
        return Extents.of(np.concatenate([self.rows, other.rows]))

    def first_shared(self, other: Extents) -> int | None:
        if self.end <= other.begin or other.end <= self.begin:
            return None
        mine, theirs = self.rows, other.rows
        following = np.minimum(np.searchsorted(theirs[:, 1], mine[:, 0], side="right"), len(theirs) - 1)
        starts = np.maximum(mine[:, 0], theirs[following, 0])
        shared = starts[starts < np.minimum(mine[:, 1], theirs[following, 1])]
        return int(shared[0]) if len(shared) else None


def of_elements(addresses: Any, size: int) -> Extents:
    return Extents.of(np.stack([addresses, addresses + size], axis=1))


@lru_cache(maxsize=16)
def of_view(data: int, size: int, shape: Sequence[int], strides: Sequence[int]) -> Extents:
    """Of a view with at least one element, whose strides count elements of `size` bytes."""
    run, starts = size, np.array([data], np.int64)
    for stride, extent in sorted(zip(strides, shape, strict=True)):
        if len(starts) == 1 and stride * size <= run:
            run += (extent - 1) * stride * size
        else:
            starts = (np.arange(extent)[:, None] * (stride * size) + starts).ravel()
    return of_elements(starts, run)
