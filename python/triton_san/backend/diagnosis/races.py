"""Explains accesses that nothing orders, and waits that never end."""

import ctypes
from collections.abc import Iterator
from typing import Any

from triton_san.abi import Operation
from triton_san.backend import runtime
from triton_san.backend.diagnosis.facts import Fault, Launch, lane_name, noun_of
from triton_san.backend.diagnosis.source import frames_of
from triton_san.backend.diagnosis.tensors import show_value
from triton_san.backend.diagnosis.verdicts import capture
from triton_san.report.finding import Finding, Site
from triton_san.report.text import counted, place

Side = dict[str, Any]  # see Record::describe in the runtime

_WAITERS_NAMED = 4
_FRESH_BYTES = 1024  # too many for Python's own allocator, so that they come from TSan's


def _sides(fault: Fault) -> tuple[Side, Side]:
    return fault.details["later"], fault.details["earlier"]


def _value(launch: Launch, site: int, origin: int, bits: int) -> str:
    tensor = launch.tensor(origin)
    return show_value(bits, launch.kernel.sites[site].element, bool(tensor and tensor.dtype.startswith("uint")))


def _site(launch: Launch, side: Side, actor: str) -> Site:
    operation = Operation(launch.kernel.sites[side["site"]].operation)
    if "value" in side:
        action = f"writes {_value(launch, side['site'], side['origin'], side['value'])} to"
    else:
        action = "updates" if operation.writes else "reads"
    label = f"{actor} {'atomically ' * operation.atomic}{action} {launch.element(side['origin'], side['address'])}"
    return launch.site(side["site"], side["program"], side["origin"], [[side["lane"]] * 2], label)


def _aliasing(launch: Launch, later: Side, earlier: Side) -> list[str]:
    names = [tensor.name for side in (later, earlier) if (tensor := launch.tensor(side["origin"]))]
    return [f"{names[0]} and {names[1]} share this memory"] if len(set(names)) == 2 else []


def _weaknesses(launch: Launch, fault: Fault) -> Iterator[str]:
    """Why the atomics that connect the two programs order nothing."""
    for number, needed in zip(fault.details["weak_link"], ("release", "acquire"), strict=False):
        site = launch.kernel.sites[number]
        subject = f"the {noun_of(site)} at {place(frames_of(site.stack, launch.kernel.functions)[0])}"
        if site.facts["volatile"]:
            yield f"{subject} is relaxed, and acquires nothing"
        elif site.facts["scope"] == "cta":
            yield f'{subject} has scope="cta", which orders nothing between programs'
        elif site.facts["order"] not in (needed, "acq_rel"):
            yield f'{subject} has sem="{site.facts["order"]}", and does not {needed}'


def _advice(launch: Launch, later: Side, earlier: Side) -> str | None:
    positions = zip(launch.position(later["program"]), launch.position(earlier["program"]), strict=True)
    differing = [axis for axis, (a, b) in enumerate(positions) if a != b]
    used = {axis for side in (later, earlier) for axis in launch.kernel.sites[side["site"]].facts["axes"]}
    if used.isdisjoint(differing):
        return f"the address does not depend on {' or '.join(f'tl.program_id({axis})' for axis in differing)}"
    return None


def race(launch: Launch, fault: Fault) -> Finding:
    later, earlier = sides = _sides(fault)
    element = launch.element(later["origin"], later["address"])
    both_write = all(Operation(launch.kernel.sites[side["site"]].operation).writes for side in sides)
    what = f"two programs write {element}" if both_write else f"one program reads {element} and another writes it"
    what = f"two programs write the same value to {element}" if fault.kind == "same-value-race" else what
    weaknesses = list(dict.fromkeys(_weaknesses(launch, fault)))
    return Finding(
        fault.kind,
        launch.kernel.name,
        f"{what}, and nothing orders them",
        [_site(launch, side, f"program {launch.position(side['program'])}") for side in sides],
        notes=[
            f"the grid is {launch.grid}",
            *weaknesses,
            *_aliasing(launch, later, earlier),
            *launch.tensor_notes(later["origin"], earlier["origin"]),
        ],
        help=None if weaknesses else _advice(launch, later, earlier),
    )


def ask_tsan(launch: Launch, fault: Fault) -> str | None:
    def replay(shift: int) -> str | None:
        words: list[int] = []
        for side in reversed(_sides(fault)):
            site = launch.kernel.sites[side["site"]]
            words += [
                side["program"],
                side["node"],
                side["address"] + shift,
                site.size,
                Operation(site.operation).writes,
                side["pc"],
            ]
        return capture(lambda: runtime.library().replay_race(runtime.words(words)))

    # TSan stops watching a word once it has reported a race there, so a second race is shown elsewhere.
    elsewhere = ctypes.create_string_buffer(_FRESH_BYTES)
    middle = ctypes.addressof(elsewhere) + _FRESH_BYTES // 2
    return replay(0) or replay((middle - fault.details["later"]["address"]) // 8 * 8)


def missing_barrier(launch: Launch, fault: Fault) -> Finding:
    later, earlier = sides = _sides(fault)
    lanes = [f"lane {lane_name(side['lane'], launch.kernel.sites[side['site']].shape)}" for side in sides]
    return Finding(
        "missing-barrier",
        launch.kernel.name,
        f"two lanes of one program share {launch.element(later['origin'], later['address'])} with no barrier between",
        [_site(launch, later, f"then {lanes[0]}"), _site(launch, earlier, f"first {lanes[1]}")],
        notes=[
            launch.where(fault),
            *_aliasing(launch, later, earlier),
            *launch.tensor_notes(later["origin"], earlier["origin"]),
        ],
        help="lanes may run in different warps: put tl.debug_barrier() between the two accesses",
    )


def lane_conflict(launch: Launch, fault: Fault) -> Finding:
    pair, shape = fault.details["pair"], launch.kernel.sites[fault.site].shape
    writes = (
        f"lane {lane_name(lane, shape)} writes {_value(launch, fault.site, fault.origin, bits)}"
        for lane, bits in zip(pair, fault.details["values"], strict=True)
    )
    return Finding(
        "lane-conflict",
        launch.kernel.name,
        f"two lanes of one store write different values to {launch.element(fault.origin, fault.details['address'])}",
        [launch.site(fault.site, fault.program, fault.origin, [[lane, lane] for lane in pair])],
        notes=[f"{launch.where(fault)}: {', and '.join(writes)}", *launch.tensor_notes(fault.origin)],
        help="a GPU keeps either one; to combine them, use an atomic",
    )


def deadlock(launch: Launch, fault: Fault) -> Finding:
    details, count = fault.details, fault.details["waiting_count"]
    named = [str(launch.position(program)) for program in details["waiting"][:_WAITERS_NAMED]]
    element = launch.element(fault.origin, details["address"])
    value = _value(launch, fault.site, fault.origin, details["value"])
    others = f" and {count - len(named)} more" if count > len(named) else ""
    notes = [f"waiting, of {launch.grid}: {', '.join(named)}{others}"]
    notes += [f"{counted(details['unstarted'], 'program')} never started"] * bool(details["unstarted"])
    return Finding(
        "deadlock",
        launch.kernel.name,
        f"{counted(count, 'program')} {'waits' if count == 1 else 'wait'} for ever on {element}, which stays {value}",
        [launch.access(fault)],
        notes=notes + launch.tensor_notes(fault.origin),
    )
