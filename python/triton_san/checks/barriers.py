"""Lanes of one program that share memory with no barrier between. runtime/checks/barriers.h finds them."""

from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.accesses import Pair, pair_notes, site_of
from triton_san.diagnosis.facts import Fault, LaunchFacts, lane_name
from triton_san.report.finding import Finding
from triton_san.report.kinds import TSAN, WARNING, Kind


def _explain(launch: LaunchFacts, fault: Fault[Pair]) -> Finding:
    later, earlier = sides = fault.details.later, fault.details.earlier
    lanes = [f"lane {lane_name(side.lane, launch.kernel.sites[side.site].shape)}" for side in sides]
    return Finding(
        "missing-barrier",
        launch.kernel.name,
        f"two lanes of one program share {launch.element(later.origin, later.address)} with no barrier between",
        [site_of(launch, later, f"then {lanes[0]}"), site_of(launch, earlier, f"first {lanes[1]}")],
        notes=[launch.where(fault), *pair_notes(launch, fault.details)],
        help="lanes may run in different warps: put tl.debug_barrier() between the two accesses",
    )


CHECK = Check(
    kinds=[
        Kind(
            "missing-barrier",
            WARNING,
            "Lanes of one program share memory with no barrier between.",
            TSAN,
            two_sided=True,
        )
    ],
    explainers={"missing-barrier": Explainer(Pair, _explain)},
)
