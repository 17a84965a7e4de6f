"""Phrases for the faulty lanes of one access, for a value that reaches one, and for a pair that share an address."""

from dataclasses import dataclass

from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.diagnosis import lane_map
from triton_san.diagnosis.facts import Fault, LaunchFacts, Reach, noun_of
from triton_san.diagnosis.source import Wanted
from triton_san.diagnosis.tensors import show_value
from triton_san.report.finding import Finding, Site


def stray_finding(
    kind: str,
    launch: LaunchFacts,
    fault: Fault[Reach],
    message: str,
    notes: list[str],
    help: str | None,
    mark: str = "outside",
) -> Finding:
    """For lanes that go where they must not. `mark` names them in the picture of the tile."""
    site, tensor, details = launch.kernel.sites[fault.site], launch.tensor(fault.origin), fault.details
    is_known = tensor and tensor.shape is not None
    reach = (
        tensor.elements(details.lowest, details.highest)
        if tensor and is_known
        else f"address {details.address % 2**64:#x}"
    )
    return Finding(
        kind,
        launch.kernel.name,
        f"{noun_of(site)} {message}",
        [launch.access(fault)],
        notes=[f"{launch.where(fault)}: {reach}", *notes, *launch.tensor_notes(fault.origin)],
        lane_map=lane_map.draw(site.shape, details.active, fault.lanes, mark),
        help=help,
        picture=lane_map.picture(site.shape, details.active, fault.lanes, mark, launch.position(fault.program)),
    )


@dataclass(frozen=True)
class Tainted(Reach):
    """The details of a `TaintRule`'s fault, whose cause is an index into the kernel's sources."""

    in_address: int


def source_origin(launch: LaunchFacts, fault: Fault[Tainted]) -> int:
    """The tensor that a tainted value was loaded from, if there is just one."""
    origins = launch.kernel.sources[fault.cause].origins
    return origins[0] if len(origins) == 1 else UNKNOWN_ORIGIN


def tainted_finding(
    kind: str,
    launch: LaunchFacts,
    fault: Fault[Tainted],
    subject: str,
    notes: list[str],
    help: str | None,
    wanted: Wanted | None = None,
) -> Finding:
    """Says that `subject` reaches an address or a store, and shows both places."""
    in_address, origin = fault.details.in_address, source_origin(launch, fault)
    use = f"the {'address' if in_address else 'value'} of this {noun_of(launch.kernel.sites[fault.site])}"
    sink = "an address" if in_address else f"a value stored through {launch.target(fault.origin)}"
    site = launch.site(launch.kernel.sources[fault.cause].site, fault.program, origin, wanted=wanted)
    return Finding(
        kind,
        launch.kernel.name,
        f"{subject} reaches {sink}",
        [site, launch.access(fault, f"it reaches {use}")],
        notes=[launch.where(fault), *notes, *launch.tensor_notes(origin)],
        help=help,
    )


@dataclass(frozen=True)
class Side:
    """One of two accesses to an element; see Record::describe in the runtime."""

    site: int
    origin: int
    program: int
    node: int
    address: int
    lane: int
    value: int | None = None  # what a plain store wrote
    pc: int = 0


@dataclass(frozen=True)
class Pair:
    later: Side
    earlier: Side


def value_at(launch: LaunchFacts, site: int, origin: int, bits: int) -> str:
    tensor = launch.tensor(origin)
    return show_value(bits, launch.kernel.sites[site].element, bool(tensor and tensor.dtype.startswith("uint")))


def site_of(launch: LaunchFacts, side: Side, actor: str) -> Site:
    traits = launch.kernel.sites[side.site].traits
    if side.value is not None:
        action = f"writes {value_at(launch, side.site, side.origin, side.value)} to"
    else:
        action = "updates" if traits.writes else "reads"
    label = f"{actor} {'atomically ' * traits.atomic}{action} {launch.element(side.origin, side.address)}"
    return launch.site(side.site, side.program, side.origin, [[side.lane] * 2], label)


def pair_notes(launch: LaunchFacts, pair: Pair) -> list[str]:
    origins = pair.later.origin, pair.earlier.origin
    names = [tensor.name for origin in origins if (tensor := launch.tensor(origin))]
    aliasing = [f"{names[0]} and {names[1]} share this memory"] if len(set(names)) == 2 else []
    return aliasing + launch.tensor_notes(*origins)
