"""Accesses by two programs that nothing orders. runtime/checks/races.h finds them."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triton_san.abi import Operation, Tool
from triton_san.analysis.flow import Graph, accesses
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis import source, verdicts
from triton_san.diagnosis.accesses import Pair, Side, pair_notes, site_of
from triton_san.diagnosis.facts import Fault, LaunchFacts, NoDetails, noun_of
from triton_san.ir.core import Kernel, walk
from triton_san.process import runtime
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.report.recorder import recorder
from triton_san.report.text import place
from triton_san.target import Target

_FRESH_BYTES = 1024  # too many for Python's own allocator, so that they come from TSan's
_NAMES = ("data-race", "same-value-race")


@dataclass(frozen=True)
class _GridFacts:
    axes: list[int]  # those of the grid that an access's address or mask can depend on


@dataclass(frozen=True)
class _Race(Pair):
    weak_link: list[int]  # the sites of two atomics that would have ordered the pair, had they been stronger


def _mark_grid_axes(kernel: Kernel, target: Target) -> None:
    if Tool.TSAN not in target.tool:
        return
    graph = Graph(kernel.body, lambda op: op.inputs)
    ops = list(walk(kernel.body))
    for op in ops:  # what a branch or a loop gives also depends on its condition or bounds
        given = op.results + [value for region in op.regions for block in region for value in block.arguments]
        for value in op.operands[:3] if op.name in ("scf.for", "scf.if") else ():
            graph.outputs[value] += given
    ids = [op for op in ops if op.name == "tile.get_program_id"]
    reached = [graph.downstream(op.result for op in ids if op.attributes["axis"] == axis) for axis in range(3)]
    for access in accesses(kernel.body):
        inputs = {access.named["pointer"], access.named.get("mask")}
        axes = [axis for axis in range(3) if not reached[axis].isdisjoint(inputs)]
        access.attributes.setdefault("facts", {}).update(vars(_GridFacts(axes)))


def _weaknesses(launch: LaunchFacts, fault: Fault[_Race]) -> Iterator[str]:
    """Why the atomics that connect the two programs order nothing."""
    for number, needed in zip(fault.details.weak_link, ("release", "acquire"), strict=False):
        site = launch.kernel.sites[number]
        subject = f"the {noun_of(site)} at {place(source.frames_of(site.stack, launch.kernel.functions)[0])}"
        assert site.access
        if site.access.volatile:
            yield f"{subject} is relaxed, and acquires nothing"
        elif site.access.scope == "cta":
            yield f'{subject} has scope="cta", which orders nothing between programs'
        elif site.access.order not in (needed, "acq_rel"):
            yield f'{subject} has sem="{site.access.order}", and does not {needed}'


def _advice(launch: LaunchFacts, later: Side, earlier: Side) -> str | None:
    positions = zip(launch.position(later.program), launch.position(earlier.program), strict=True)
    differing = [axis for axis, (a, b) in enumerate(positions) if a != b]
    used = {axis for side in (later, earlier) for axis in launch.kernel.sites[side.site].facts_as(_GridFacts).axes}
    if used.isdisjoint(differing):
        return f"the address does not depend on {' or '.join(f'tl.program_id({axis})' for axis in differing)}"
    return None


def _flag_advice(launch: LaunchFacts, sides: Sequence[Side]) -> tuple[str, str] | None:
    """A note and help for a word that one program publishes with a plain store, as look-back scans often do."""
    store, poll = sorted((launch.kernel.sites[side.site] for side in sides), key=lambda site: site.traits.atomic)
    if store.traits.operation != Operation.STORE or not (poll.traits.atomic and poll.traits.observes):
        return None
    if not (poll.traits.waited or (poll.access and poll.access.volatile)):
        return None
    note = (
        f"this is how a look-back scan or a flag passes a word on, but the store is plain, and only the "
        f"{noun_of(poll)} is atomic: PTX calls that a race, though today's GPUs store an aligned word whole"
    )
    return note, (
        'store with tl.atomic_xchg(pointer, value, sem="relaxed"). If the word vouches for other memory, use '
        'sem="release", and poll with tl.atomic_add(pointer, 0, sem="acquire")'
    )


def _note_undecided(launch: LaunchFacts, fault: Fault[NoDetails]) -> None:
    first, second = (place(launch.site(site, fault.program).stack[0]) for site in (fault.site, fault.cause))
    recorder.note_unchecked(
        f"the accesses at {first} and {second} race, and the search gave up on the order of some of them, "
        "so they may race more often than is counted"
    )


def _explain(launch: LaunchFacts, fault: Fault[_Race]) -> Finding:
    later, earlier = sides = fault.details.later, fault.details.earlier
    element = launch.element(later.origin, later.address)
    both_write = all(launch.kernel.sites[side.site].traits.writes for side in sides)
    what = f"two programs write {element}" if both_write else f"one program reads {element} and another writes it"
    what = f"two programs write the same value to {element}" if fault.name == "same-value-race" else what
    weaknesses = list(dict.fromkeys(_weaknesses(launch, fault)))
    help = None if weaknesses else _advice(launch, later, earlier)
    if flag := _flag_advice(launch, sides):
        weaknesses, help = [flag[0]], flag[1]
    return Finding(
        fault.name,
        launch.kernel.name,
        f"{what}, and nothing orders them",
        [site_of(launch, side, f"program {launch.position(side.program)}") for side in sides],
        notes=[
            f"the grid is {launch.grid}",
            *weaknesses,
            *pair_notes(launch, fault.details),
        ],
        help=help,
    )


def _ask_tsan(launch: LaunchFacts, fault: Fault[_Race]) -> str | None:
    def replay(shift: int) -> str | None:
        words = [
            word
            for side in (fault.details.earlier, fault.details.later)
            for word in (side.program, side.node, side.site, side.address + shift, side.pc)
        ]
        sides = runtime.words(words)
        return verdicts.capture(lambda: runtime.call("replay_race", ctypes.addressof(sides)))

    # TSan stops watching a word once it has reported a race there, so a second race is shown elsewhere.
    elsewhere = ctypes.create_string_buffer(_FRESH_BYTES)
    middle = ctypes.addressof(elsewhere) + _FRESH_BYTES // 2
    return replay(0) or replay((middle - fault.details.later.address) // 8 * 8)


def _settle_live_reports(launch: LaunchFacts, faults: Sequence[Fault[object]]) -> None:
    """Under --instrument-all, TSan reports races as they happen. They stand only if we found none ourselves."""
    if launch.kernel.accessors:
        verdicts.settle_launch(is_explained=any(fault.name in _NAMES for fault in faults))


CHECK = Check(
    kinds=[kinds.DATA_RACE, kinds.SAME_VALUE_RACE],
    instrument=_mark_grid_axes,
    explainers={
        "data-race": Explainer(_Race, _explain, confirm=_ask_tsan, is_steady=True),
        "same-value-race": Explainer(_Race, _explain, confirm=_ask_tsan, yields_to="data-race", is_steady=True),
        "undecided-order": Explainer(NoDetails, _note_undecided),
    },
    on_end=_settle_live_reports,
)
