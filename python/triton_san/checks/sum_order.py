"""Floats that several programs add to one address. There is no race, but the last bits differ from run to run."""

from dataclasses import dataclass

from triton_san.abi import Tool
from triton_san.analysis.flow import accesses
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.ir.core import Kernel
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.target import Target

_KIND = kinds.ORDER_DEPENDENT_ATOMIC.name


@dataclass(frozen=True)
class _Shared:
    address: int
    other: int  # the program that added to it first


def _instrument(kernel: Kernel, target: Target) -> None:
    for access in accesses(kernel.body) if Tool.TSAN in target.tool and _KIND in target.enabled else ():
        if access.attributes["operation"].adds_floats:
            access.attributes.setdefault("traits", {})["sums_floats"] = 1


def _explain(launch: LaunchFacts, fault: Fault[_Shared]) -> Finding:
    element = launch.element(fault.origin, fault.details.address)
    return Finding(
        _KIND,
        launch.kernel.name,
        f"several programs add floats to {element}, so its value depends on their order",
        [launch.access(fault)],
        notes=[
            f"{launch.where(fault)}: program {launch.position(fault.details.other)} adds there too",
            *launch.tensor_notes(fault.origin),
        ],
        help="for the same bits in every run, store each program's part and add the parts up afterwards",
    )


CHECK = Check(
    kinds=[kinds.ORDER_DEPENDENT_ATOMIC],
    instrument=_instrument,
    explainers={"sum-order": Explainer(_Shared, _explain)},
)
