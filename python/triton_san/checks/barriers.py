"""Lanes of one program that share memory with no barrier between. runtime/checks/barriers.h finds them.

runtime/checks/pipelines.h finds the loads that overtake a write, as a pipelined loop issues them early.
"""

from dataclasses import dataclass

from triton_san.abi import Tool
from triton_san.analysis.flow import accesses
from triton_san.analysis.threads import find_leads, find_shared_loads
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.accesses import Pair, Side, pair_notes, site_of
from triton_san.diagnosis.facts import Fault, LaunchFacts, lane_name
from triton_san.ir.core import Builder, Kernel, Op
from triton_san.ir.rewrite import rewrite
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.report.text import counted
from triton_san.target import Target


@dataclass(frozen=True)
class _Overtaking(Pair):
    distance: int  # in steps of the loop


def _watch_pipeline(builder: Builder, loop: Op) -> None:
    writes = [access for access in accesses(loop.regions[0]) if access.attributes["operation"].writes]
    leads = find_leads(loop) if writes else {}
    if leads:
        for access, lead in (leads | dict.fromkeys(writes, max(leads.values()))).items():
            access.attributes.setdefault("traits", {})["lead"] = lead
        builder.notify("begin_pipeline", [])
        opening = Builder([], loop.stack)
        opening.notify("begin_pipeline_step", [])
        loop.regions[0][0].ops[:0] = opening.ops


def _instrument(kernel: Kernel, target: Target) -> None:
    if Tool.TSAN in target.tool:
        for load in find_shared_loads(kernel):
            load.attributes.setdefault("traits", {})["shared"] = 1
        rewrite(kernel.body, {"scf.for": _watch_pipeline})


def _lanes(launch: LaunchFacts, side: Side) -> str:
    site = launch.kernel.sites[side.site]
    return "every lane" if site.traits.shared else f"lane {lane_name(side.lane, site.shape)}"


def _causes(launch: LaunchFacts, pair: Pair) -> list[str]:
    traits = [launch.kernel.sites[side.site].traits for side in (pair.later, pair.earlier)]
    causes = {
        "each thread loads a scalar for itself, and one thread stores it": any(one.shared for one in traits),
        "an atomic on a tile orders only its own thread's accesses": any(one.orders_lanes for one in traits),
    }
    return [cause for cause, applies in causes.items() if applies]


def _explain(launch: LaunchFacts, fault: Fault[Pair]) -> Finding:
    later, earlier = sides = fault.details.later, fault.details.earlier
    lanes = [_lanes(launch, side) for side in sides]
    return Finding(
        "missing-barrier",
        launch.kernel.name,
        f"two lanes of one program share {launch.element(later.origin, later.address)} with no barrier between",
        [site_of(launch, later, f"then {lanes[0]}"), site_of(launch, earlier, f"first {lanes[1]}")],
        notes=[launch.where(fault), *_causes(launch, fault.details), *pair_notes(launch, fault.details)],
        help="lanes may run in different warps: put tl.debug_barrier() between the two accesses",
    )


def _explain_overtaking(launch: LaunchFacts, fault: Fault[_Overtaking]) -> Finding:
    later, earlier, distance = fault.details.later, fault.details.earlier, fault.details.distance
    lead = counted(launch.kernel.sites[later.site].traits.lead, "step")
    return Finding(
        "missing-barrier",
        launch.kernel.name,
        f"a pipelined loop loads {launch.element(later.origin, later.address)} before it has written it",
        [
            site_of(launch, later, f"issued {lead} early, this"),
            site_of(launch, earlier, f"only {counted(distance, 'step')} before, this" if distance else "first this"),
        ],
        notes=[launch.where(fault), *pair_notes(launch, fault.details)],
        help="give this tl.range num_stages=1, or carry the value in a variable",
    )


CHECK = Check(
    kinds=[kinds.MISSING_BARRIER],
    instrument=_instrument,
    explainers={
        "missing-barrier": Explainer(Pair, _explain, yields_to="early-load"),
        "early-load": Explainer(_Overtaking, _explain_overtaking),
    },
)
