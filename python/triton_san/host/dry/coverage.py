"""Counts as run whatever a proof could not rule out, since all of that has been judged."""

import ctypes
from collections.abc import Iterator
from typing import Any

from triton_san.abi import Seen
from triton_san.analysis.proof.prover import Proof
from triton_san.description import Description
from triton_san.ir.core import Block, Kernel, Region
from triton_san.launch.coverage import KernelCoverage


def _key(lines: Any) -> tuple[object, ...]:
    return tuple(map(tuple, lines))


def _lines_in(region: Region, outer: tuple[Block, ...] = ()) -> Iterator[tuple[object, tuple[Block, ...]]]:
    """The lines of each block, with that block and those around it."""
    for block in region:
        for op in block.ops:
            if op.name == "san.lines":
                yield _key(op.attributes["lines"]), (block, *outer)
            for inner in op.regions:
                yield from _lines_in(inner, (block, *outer))


class Coverage:
    def __init__(self, description: Description, kernel: Kernel) -> None:
        """The kernel is the one that will be sliced for the prover."""
        self._sites, self._lines = description.sites, list(_lines_in(kernel.body))
        self._flags = ctypes.create_string_buffer(len(self._sites) + 1)
        self._coverage = KernelCoverage(description, self._flags, True)

    def add(self, proof: Proof) -> None:
        reached = {key for key, blocks in self._lines if proof.unreached.isdisjoint(blocks)}
        for number, site in enumerate(self._sites):
            if site.access:
                self._flags[number] = bytes([proof.accesses.get(site.stack, 0)])
            elif "lines" in site.facts:
                self._flags[number] = bytes([Seen.REACHED * (_key(site.facts["lines"]) in reached)])
        self._coverage.collect()
