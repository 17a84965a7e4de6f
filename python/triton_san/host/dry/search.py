"""Judges every program of a launch: by proof where it can, and by running those that are left, lowest first.

Once a fault has been found, the doubt that it answers is not pursued further, so a million faulty programs cost no
more than one. Other doubts about the same access mostly follow from that fault, and get only a few programs more.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy

from triton_san import checks
from triton_san.analysis.proof.numbers import Flags
from triton_san.analysis.proof.prover import Doubt
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.host.dry.boxes import Array, Boxes
from triton_san.ir.core import Stack
from triton_san.process.progress import Progress

_MOST_BOXES = 1 << 16  # proved at once
_FEWEST_PIECES, _MOST_PIECES = 32, 512  # of one box
_GROWTH = 8
_PATIENCE = 512  # programs that are run for an access that has an error


@dataclass(frozen=True)
class Sighting:
    launch: LaunchFacts
    fault: Fault[object]
    is_first: bool = True  # no lower program has the fault

    @property
    def place(self) -> Stack:
        return self.launch.kernel.sites[self.fault.site].stack

    @property
    def doubt(self) -> Doubt:
        fault, kernel = self.fault, self.launch.kernel
        if checks.fault_facts(fault.name).blames_cause:
            return Doubt(fault.name, self.place, kernel.sites[fault.cause].stack)
        is_taint = any(source.cause == fault.name for source in kernel.sources)
        return Doubt(fault.name, kernel.sites[kernel.sources[fault.cause].site].stack if is_taint else self.place)

    @property
    def key(self) -> tuple[Doubt, int]:
        return self.doubt, self.fault.origin

    @property
    def is_error(self) -> bool:
        return checks.fault_facts(self.fault.name).derails


Sightings = dict[tuple[Doubt, int], Sighting]
Prove = Callable[[Boxes], dict[Doubt, Flags]]
# Runs some programs far enough to settle some doubts. It stops at a pause if told so, and returns whether it finished.
Run = Callable[[Array, Collection[Doubt], Callable[[list[Sighting]], bool]], bool]


@dataclass
class ProgramSearch:
    prove: Prove
    run: Run
    table_axes: Collection[int]
    idle_axes: Callable[[Doubt], list[int]]
    doubts: set[Doubt]
    found: Sightings = field(default_factory=dict)
    _hurt: set[Stack] = field(default_factory=set)
    _patience: int = _PATIENCE
    _breadth: int = 1  # boxes that are split at once
    _batch: int = 1  # programs that are run at once

    def _in_doubt(self, boxes: Boxes) -> Boxes:
        flags = numpy.zeros(len(boxes), bool)
        for start in range(0, len(boxes) * bool(self.doubts), _MOST_BOXES):
            some = boxes[start : start + _MOST_BOXES]
            for doubt, where in self.prove(some).items():
                if doubt in self.doubts:
                    flags[start : start + _MOST_BOXES] |= where & ~some.first[:, self.idle_axes(doubt)].any(1)
        return boxes[flags]

    def _has_hurt_doubts(self) -> bool:
        return any(doubt.stack in self._hurt for doubt in self.doubts)

    def _try(self, programs: Array) -> int:
        """Runs some programs, or only the first few if a fault makes that slow. Returns how many are done with."""
        new: Sightings = {}

        def receive(sightings: list[Sighting]) -> bool:
            for one in sightings:
                if one.key not in self.found and one.fault.program <= new.get(one.key, one).fault.program:
                    new[one.key] = one
            return bool(new) or (self._has_hurt_doubts() and any(one.place in self._hurt for one in sightings))

        if self.run(programs, self.doubts, receive):
            self._accept(new)
            self._patience -= len(programs) * bool(self._hurt)
            return len(programs)
        if not new:
            self._patience = 0
            return 0
        lowest = min(one.fault.program for one in new.values())
        if earlier := int(numpy.searchsorted(programs, lowest)):
            return self._try(programs[:earlier])
        self._accept({key: one for key, one in new.items() if one.fault.program == lowest})
        return 0

    def _accept(self, new: Sightings) -> None:
        self.found |= new
        self.doubts -= {doubt for doubt, _ in new}
        self._hurt |= {one.place for one in new.values() if one.is_error}

    def _descend(self, boxes: Boxes) -> Boxes:
        """Splits the lowest boxes. While doubts prove false, it takes more at a time."""
        is_split = ~boxes.is_single
        is_split &= numpy.cumsum(is_split) <= self._breadth
        count = int(is_split.sum())
        pieces = max(min(_MOST_PIECES, _MOST_BOXES // count), _FEWEST_PIECES)
        doubtful = self._in_doubt(boxes[is_split].split(pieces, self.table_axes))
        left = boxes[~is_split] + doubtful
        if len(doubtful) < count or (len(doubtful) and left.programs[0] != doubtful.programs[0]):
            self._breadth = min(self._breadth * _GROWTH, _MOST_BOXES // _FEWEST_PIECES)
        return left

    def _run_lowest(self, boxes: Boxes) -> Boxes:
        """Runs the single programs that come first. While they are clean, it takes more at a time."""
        is_single, count = boxes.is_single, len(self.doubts)
        ready = len(boxes) if is_single.all() else int(is_single.argmin())
        boxes = boxes[self._try(boxes[: min(self._batch, ready)].programs) :]
        if self._patience <= 0:
            self.doubts, self._patience = {one for one in self.doubts if one.stack not in self._hurt}, _PATIENCE
        if len(self.doubts) < count:
            self._batch = 1
            return self._in_doubt(boxes)
        self._batch = min(self._batch * _GROWTH, _MOST_BOXES)
        self._breadth = min(self._breadth * 2, _MOST_BOXES // _FEWEST_PIECES)
        return boxes

    def finish(self, boxes: Boxes, progress: Progress) -> Sightings:
        """`boxes` are in doubt."""
        while self.doubts and len(boxes):
            progress.show(f"{boxes[:1].programs[0]} of {math.prod(boxes.grid)} programs judged")
            boxes = self._run_lowest(boxes) if boxes[:1].is_single[0] else self._descend(boxes)
        return self.found
