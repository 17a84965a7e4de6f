"""One dry launch: judges all its programs, carries out its effects, and reports."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy

from triton_san import checks
from triton_san.analysis.batching import BATCH
from triton_san.analysis.proof.memory import TensorBounds
from triton_san.analysis.proof.numbers import Flags
from triton_san.analysis.proof.prover import Doubt, Inputs, Proof, prove
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.host.dry import wording
from triton_san.host.dry.boxes import Array, Boxes
from triton_san.host.dry.plans import DryPlan
from triton_san.host.dry.search import ProgramSearch, Sighting
from triton_san.launch.events import Launch
from triton_san.launch.supervision import PartialRun
from triton_san.launch.trials import Snapshot
from triton_san.process.progress import Progress
from triton_san.report.recorder import recorder

_MOST_REMEMBERED = 1 << 12  # launches of one kernel
_WIDEST_ALIGNMENT = 64  # that a proof can depend on


def _span(storage: Any) -> range:
    return range(storage.data_ptr(), storage.data_ptr() + (storage.data_ptr() and storage.nbytes()))


class DryLaunch:
    def __init__(self, launch: Launch, plan: DryPlan, tensors: list[Any], exposed: list[Any]) -> None:
        self._launch, self._plan, self._tensors = launch, plan, tensors
        described = [
            None
            if one is None
            else TensorBounds(
                one.data_ptr(), _span(one.untyped_storage()), one.shape, one.stride(), one.itemsize, change
            )
            for one, change in zip(tensors, plan.changes, strict=True)
        ]
        words = launch.executable.packer.pack(launch.arguments)[0][: len(plan.kernel.parameters)]
        allocations = {*map(_span, exposed), *(tensor.storage for tensor in described if tensor)}
        self._inputs = Inputs(launch.grid, words, described, list(allocations))

    def _sizes(self) -> tuple[object, ...]:
        """All that a proof depends on, if it reads no table."""
        inputs = self._inputs
        pairs = zip(inputs.words, self._plan.kernel.parameters, strict=True)
        numbers = (word % _WIDEST_ALIGNMENT if one.type.is_pointer else word for word, one in pairs)
        views = (
            (one.data - one.storage.start, len(one.storage), one.shape, one.strides) for one in inputs.tensors if one
        )
        return inputs.grid, *numbers, *views

    def _prove(self, boxes: Boxes) -> Proof:
        return prove(self._plan.kernel, self._inputs, *boxes.corners())

    def _doubt(self, boxes: Boxes) -> dict[Doubt, Flags]:
        return self._prove(boxes).doubts

    def _run(
        self, programs: Array | None, doubts: Collection[Doubt], receive: Callable[[list[Sighting]], bool]
    ) -> bool:
        """Some programs without their effects, or all with them. Returns whether it ran to the end."""
        is_stopped = False

        def take(launch: LaunchFacts, faults: list[Fault[object]], has_ended: bool) -> bool:
            nonlocal is_stopped
            sightings = (Sighting(launch, fault) for fault in faults)
            is_stopped |= receive([one for one in sightings if self._plan.counts(one.doubt)]) and not has_ended
            return is_stopped

        part = PartialRun(take) if programs is None else PartialRun(take, (programs.ctypes.data, len(programs)))
        self._plan.variant(doubts, programs is None).run(self._launch.grid, self._launch.arguments, part)
        return not is_stopped

    def _run_effects(self, doubts: set[Doubt]) -> list[Sighting]:
        """Also judges the accesses that depend on them. It starts again without each of those that has an error."""
        found: list[Sighting] = []
        if batched := self._plan.batched:
            programs = numpy.arange(0, math.prod(self._launch.grid), BATCH)
            part = PartialRun(lambda *_: False, (programs.ctypes.data, len(programs)))
            batched.run(self._launch.grid, self._launch.arguments, part)
            return found
        changed = (one for one, change in zip(self._tensors, self._plan.changes, strict=True) if change)
        snapshot = Snapshot(changed if doubts else ())

        def hurt() -> set[Doubt]:
            places = {one.place for one in found if one.is_error}
            return {doubt for doubt in doubts if doubt.stack in places}

        def receive(sightings: list[Sighting]) -> bool:
            found.extend(sightings)
            return bool(hurt()) and self._plan.can_be_undone

        while not self._run(None, doubts, receive):
            doubts = doubts - hurt()
            snapshot.restore()
        return found

    def _judge(self) -> list[Sighting]:
        plan, sizes, whole = self._plan, self._sizes(), Boxes.whole(self._launch.grid)
        proof = plan.proofs.get(sizes) or self._prove(whole)
        plan.coverage.add(proof)
        doubts = set(filter(plan.is_worth_pursuing, proof.doubts))
        entangled = {doubt for doubt in doubts if doubt.stack in plan.entangled}
        with Progress(plan.kernel.name) as progress:
            search = ProgramSearch(self._doubt, self._run, plan.table_axes, plan.idle_axes, doubts - entangled)
            first = search.finish(whole, progress)
        others = self._run_effects(entangled) if plan.has_effects else []
        if plan.is_repeatable and not (first or entangled) and len(plan.proofs) < _MOST_REMEMBERED:
            plan.proofs[sizes] = replace(proof, doubts={})
        return [*first.values(), *(replace(one, is_first=False) for one in others if one.key not in first)]

    def run(self) -> None:
        executable, guessed = self._launch.executable, self._plan.guessed_accesses
        if not executable.target.tool:
            if self._plan.has_effects:
                self._run_effects(set())
            return
        recorder.count_launch(executable.label)
        if guessed:
            recorder.note_unchecked(wording.zeros_only(executable.description.name, guessed))
        if self._plan.is_asynchronous:
            recorder.note_unchecked(
                f"the asynchronous operations of {executable.description.name}: a dry run can't judge async-race"
            )
        found, halts = self._judge(), False
        names = {(one.fault.name, one.place, one.fault.origin) for one in found}
        for one in found:
            if (checks.fault_facts(one.fault.name).yields_to, one.place, one.fault.origin) not in names:
                for finding, ask_sanitizer in checks.explain(one.launch, [one.fault]):
                    notes = [*finding.notes[:1], *wording.notes(one, one.place in guessed), *finding.notes[1:]]
                    halts |= recorder.submit(replace(finding, notes=notes), ask_sanitizer)
        if halts:
            recorder.halt()
