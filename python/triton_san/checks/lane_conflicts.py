"""Lanes of one store that disagree about an element. runtime/checks/lane_conflicts.h finds them."""

from dataclasses import dataclass

from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.accesses import value_at
from triton_san.diagnosis.facts import Fault, LaunchFacts, lane_name
from triton_san.report import kinds
from triton_san.report.finding import Finding


@dataclass(frozen=True)
class _Conflict:
    address: int
    pair: list[int]
    values: list[int]


def _explain(launch: LaunchFacts, fault: Fault[_Conflict]) -> Finding:
    pair, shape = fault.details.pair, launch.kernel.sites[fault.site].shape
    writes = (
        f"lane {lane_name(lane, shape)} writes {value_at(launch, fault.site, fault.origin, bits)}"
        for lane, bits in zip(pair, fault.details.values, strict=True)
    )
    return Finding(
        "lane-conflict",
        launch.kernel.name,
        f"two lanes of one store write different values to {launch.element(fault.origin, fault.details.address)}",
        [launch.site(fault.site, fault.program, fault.origin, [[lane, lane] for lane in pair])],
        notes=[f"{launch.where(fault)}: {', and '.join(writes)}", *launch.tensor_notes(fault.origin)],
        help="a GPU keeps either one; to combine them, use an atomic",
    )


CHECK = Check(
    kinds=[kinds.LANE_CONFLICT],
    explainers={"lane-conflict": Explainer(_Conflict, _explain, is_steady=True)},
)
