"""`tl.device_assert`. asan runs every one; elsewhere they run only in a kernel that asks for it, as on a GPU."""

from dataclasses import dataclass

from triton_san.abi import Tool
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.facts import Fault, LaunchFacts, NoDetails
from triton_san.ir.core import Builder, Kernel, Op, Value
from triton_san.ir.rewrite import rewrite
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.target import Target


@dataclass(frozen=True)
class _AssertionFacts:
    message: str


def _instrument(kernel: Kernel, target: Target) -> None:
    def test(builder: Builder, op: Op) -> list[Value]:
        builder.notify("assert", op.operands, [op.operands[0].type.lanes], message=op.attributes["message"])
        return []

    if target.debug or Tool.ASAN in target.tool:
        rewrite(kernel.body, {"tile.assert": test})


def _explain(launch: LaunchFacts, fault: Fault[NoDetails]) -> Finding:
    text = launch.kernel.sites[fault.site].facts_as(_AssertionFacts).message
    site = launch.site(fault.site, fault.program, lanes=fault.lanes)
    return Finding(
        "assertion",
        launch.kernel.name,
        f"assertion failed{f': {text}' if text else ''}",
        [site],
        notes=[launch.where(fault)],
    )


CHECK = Check(
    kinds=[kinds.ASSERTION],
    instrument=_instrument,
    explainers={"assertion": Explainer(NoDetails, _explain)},
)
