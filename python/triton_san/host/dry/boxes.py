"""The programs of a launch that are not yet known to be free of faults, as boxes in the order of their first."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy

from triton_san.launch.events import Grid

Array = Any


@dataclass(frozen=True)
class Boxes:
    grid: Grid
    first: Array  # a row of three coordinates for each box
    last: Array

    @classmethod
    def whole(cls, grid: Grid) -> Boxes:
        return cls(grid, numpy.zeros((1, 3), numpy.int64), numpy.array([grid], numpy.int64) - 1)

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: Any) -> Boxes:
        return Boxes(self.grid, self.first[chosen], self.last[chosen])

    def __add__(self, other: Boxes) -> Boxes:
        both = Boxes(self.grid, numpy.vstack([self.first, other.first]), numpy.vstack([self.last, other.last]))
        return both[numpy.argsort(both.programs, kind="stable")]

    @property
    def programs(self) -> Array:
        """The number of each box's first."""
        x, y, _ = self.grid
        return self.first @ numpy.array([1, x, x * y])

    @property
    def is_single(self) -> Array:
        return (self.first == self.last).all(1)

    def corners(self) -> list[list[Any]]:
        """As the prover takes them."""
        return [
            [float(axis[0]) if (axis == axis[0]).all() else axis.astype(float) for axis in corner.T]
            for corner in (self.first, self.last)
        ]

    def split(self, pieces: int, preferred: Collection[int]) -> Boxes:
        """Cuts each box into about so many, along the preferred axes for as long as they can be cut."""
        extents = self.last - self.first + 1
        is_cut = (extents > 1) & [axis in preferred for axis in range(3)]
        is_cut = numpy.where(is_cut.any(1, keepdims=True), is_cut, extents > 1)
        parts, left = numpy.ones_like(extents), numpy.full(len(self), float(pieces))
        rows = numpy.arange(len(self))
        for turn, axis in enumerate(numpy.argsort(numpy.where(is_cut, extents, 0), 1).T):  # the shortest first
            share = numpy.ceil(left ** (1 / (3 - turn))).clip(2, None)
            parts[rows, axis] = numpy.where(is_cut[rows, axis], numpy.minimum(extents[rows, axis], share), 1)
            left /= parts[rows, axis]

        counts = parts.prod(1)
        parent = numpy.repeat(rows, counts)
        number = numpy.arange(len(parent)) - numpy.repeat(counts.cumsum() - counts, counts)
        parts, extents, first = parts[parent], extents[parent], self.first[parent]
        index = number[:, None] // (parts.cumprod(1) // parts) % parts
        return Boxes(self.grid, first + extents * index // parts, first + extents * (index + 1) // parts - 1)
