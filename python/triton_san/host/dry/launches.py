"""Takes over each launch that has hollow tensors: judges all its programs, and carries out its effects."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy
import torch

from triton_san import checks
from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.analysis.proof.memory import Tensor
from triton_san.analysis.proof.numbers import Flags
from triton_san.analysis.proof.prover import Doubt, Inputs, prove
from triton_san.analysis.slicing import Argument
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.host.dry import wording
from triton_san.host.dry.allocator import Allocator, holds_floats
from triton_san.host.dry.boxes import Array, Boxes
from triton_san.host.dry.plans import Plan
from triton_san.host.dry.search import Search, Sighting
from triton_san.launch.arguments import as_tensor
from triton_san.launch.events import Launch, Proceed
from triton_san.launch.supervision import Part
from triton_san.process import storages
from triton_san.process.hollow import Contents, contents, holds_nothing, set_contents
from triton_san.report.recorder import recorder

_PLANS = "_triton_san_dry_plans"
_MOST_REMEMBERED = 1 << 12


def _describe(allocator: Allocator, tensors: list[Any]) -> tuple[Argument, ...]:
    """A large tensor that has memory, such as a mapped file's, costs too much to compute with."""
    found: list[Argument] = []
    first: dict[int, int] = {}
    for origin, tensor in enumerate(tensors):
        if tensor is None:
            found.append(Argument(Contents.REAL, False, origin))
            continue
        storage, is_float = tensor.untyped_storage(), holds_floats(tensor.dtype)
        is_costly = is_float and allocator.is_large(tensor.dtype, storage.nbytes())
        state = max(contents(storage), Contents.DERIVED if is_costly else Contents.REAL)
        found.append(Argument(state, is_float, first.setdefault(id(storage), origin)))
    return tuple(found)


def _span(storage: Any) -> range:
    return range(storage.data_ptr(), storage.data_ptr() + (storage.data_ptr() and storage.nbytes()))


class _DryLaunch:
    def __init__(self, launch: Launch, plan: Plan, tensors: list[Any], exposed: list[Any], kinds: Any) -> None:
        self.launch, self.plan, self.tensors = launch, plan, tensors
        described = [
            tensor
            if tensor is None
            else Tensor(
                tensor.data_ptr(),
                _span(tensor.untyped_storage()),
                tuple(tensor.shape),
                tensor.stride(),
                tensor.element_size(),
                not {kind.storage, UNKNOWN_ORIGIN} & plan.changed,
            )
            for tensor, kind in zip(tensors, kinds, strict=True)
        ]
        words = launch.executable.packer.pack(launch.arguments)[0][: len(plan.kernel.parameters)]
        allocations = {*map(_span, exposed), *(tensor.storage for tensor in described if tensor)}
        self.inputs = Inputs(launch.grid, words, described, list(allocations))

    def _sizes(self) -> tuple[object, ...]:
        inputs, types = self.inputs, (parameter.type for parameter in self.plan.kernel.parameters)
        numbers = (word % 64 if type.is_pointer else word for word, type in zip(inputs.words, types, strict=True))
        views = (
            one and (one.data - one.storage.start, len(one.storage), one.shape, one.strides) for one in inputs.tensors
        )
        return inputs.grid, *numbers, *views

    def _prove(self, boxes: Boxes) -> dict[Doubt, Flags]:
        return prove(self.plan.kernel, self.inputs, *boxes.corners())

    def _run(
        self, programs: Array | None, doubts: Collection[Doubt], receive: Callable[[list[Sighting]], bool]
    ) -> bool:
        """All the programs, with their effects, or some without."""
        is_stopped = False

        def take(launch: LaunchFacts, faults: list[Fault[object]], has_ended: bool) -> bool:
            nonlocal is_stopped
            sightings = (Sighting(launch, fault) for fault in faults)
            is_stopped |= receive([one for one in sightings if self.plan.counts(one.doubt)]) and not has_ended
            return is_stopped

        part = Part(take) if programs is None else Part(take, (programs.ctypes.data, len(programs)))
        self.plan.variant(doubts, programs is None).run(self.launch.grid, self.launch.arguments, part)
        return not is_stopped

    def judge(self) -> list[Sighting]:
        plan, whole, sizes = self.plan, Boxes.whole(self.launch.grid), self._sizes()
        is_clean = not self.launch.executable.target.tool or (plan.is_repeatable and sizes in plan.clean_launches)
        doubts = set() if is_clean else set(filter(plan.is_worth_pursuing, self._prove(whole)))
        entangled = {doubt for doubt in doubts if doubt.stack in plan.entangled}
        search = Search(self._prove, self._run, plan.table_axes, doubts - entangled)
        found = search.finish(whole)

        def receive(sightings: list[Sighting]) -> bool:
            found.extend(one for one in sightings if (one.doubt, one.fault.origin) not in search.found)
            return False

        if plan.has_effects:
            self._run(None, entangled, receive)
        if not found and not entangled and len(plan.clean_launches) < _MOST_REMEMBERED:
            plan.clean_launches.add(sizes)
        return found if self.launch.executable.target.tool else []

    def report(self, found: list[Sighting]) -> None:
        graver = {(one.place, one.fault.origin) for one in found if one.fault.name == "out-of-bounds"}
        halts = False
        for one in found:
            if one.fault.name != "outside-view" or (one.place, one.fault.origin) not in graver:
                for finding, ask_sanitizer in checks.explain(one.launch, [one.fault]):
                    notes = wording.notes(one, one.place in self.plan.guessed_accesses)
                    finding = replace(finding, notes=[*finding.notes[:1], *notes, *finding.notes[1:]])
                    halts |= recorder.submit(finding, ask_sanitizer)
        if halts:
            recorder.halt()


def _spoil(storage: Any) -> None:
    """The launch has left out stores to it, so what still looks unwritten may not be."""
    set_contents(storage, Contents.DERIVED)
    if state := storages.find_unwritten(storage):
        memory = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
        words = memory[: len(memory) // 4 * 4].view(numpy.uint32)
        words[numpy.isin(words, numpy.array([state.pattern], numpy.int64).view(numpy.uint32))] = 0


def launch_dry(allocator: Allocator, launch: Launch, proceed: Proceed) -> None:
    executable = launch.executable
    with torch._C.DisableTorchFunction():
        tensors = [as_tensor(parameter.get(launch.arguments)) for parameter in executable.packer.tensors]
        kinds = _describe(allocator, tensors)
        exposed = []
        if executable.description.uses[UNKNOWN_ORIGIN]:
            exposed = storages.with_address_taken()
        if any(map(holds_nothing, exposed)) or any(kind.contents for kind in kinds):
            return _take_over(launch, tensors, kinds, exposed)
    proceed(launch)


def _take_over(launch: Launch, tensors: list[Any], kinds: tuple[Argument, ...], exposed: list[Any]) -> None:
    executable = launch.executable
    if executable.source:
        plans = vars(executable).setdefault(_PLANS, {})
        plan = plans.get(kinds) or plans.setdefault(kinds, Plan(executable, kinds))
        if executable.target.tool:
            recorder.count_launch(executable.label)
            if plan.guessed_accesses:
                recorder.note_unchecked(wording.zeros_only(executable.description.name, plan.guessed_accesses))
        dry = _DryLaunch(launch, plan, tensors, exposed, kinds)
        found, spoiled = dry.judge(), plan.spoiled
    else:
        recorder.note_unchecked(f"{executable.description.name} has hollow tensors, and its language has no dry run")
        spoiled = {origin for origin, use in enumerate(executable.description.uses) if use}
    for origin, tensor in enumerate(tensors):
        if origin in spoiled and tensor is not None and not holds_nothing(tensor.untyped_storage()):
            _spoil(tensor.untyped_storage())
    if executable.source:
        dry.report(found)
