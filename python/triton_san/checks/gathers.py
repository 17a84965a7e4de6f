"""Indices of `tl.gather` outside their tile, whose lanes reach an address or a stored value."""

from dataclasses import dataclass

from triton_san.abi import Tool
from triton_san.analysis.taint import TaintRule
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.accesses import Tainted, tainted_finding
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.ir.core import Builder, Kernel, Op, Value, constant_of, under_views, walk
from triton_san.report.finding import Finding
from triton_san.target import Target


@dataclass(frozen=True)
class _GatherFacts:
    axis: int
    extent: int


def _facts(gather: Op) -> _GatherFacts:
    axis = gather.attributes["axis"]
    return _GatherFacts(axis, gather.operands[0].type.shape[axis])


def _applies(op: Op, target: Target) -> bool:
    if op.name != "tile.gather" or Tool.ASAN not in target.tool:
        return False
    masking = under_views(op.operands[1]).made_by("arith.andi")
    return not (masking and any(constant_of(mask) in range(_facts(op).extent) for mask in masking.operands))


def _note_extents(kernel: Kernel, target: Target) -> None:
    for op in walk(kernel.body):
        if _applies(op, target):
            op.attributes["source_facts"] = vars(_facts(op))


def _is_inside(builder: Builder, gather: Op) -> Value:
    return builder.compare("ult", builder.cast("arith.extui", gather.operands[1], "i64"), _facts(gather).extent)


def _explain(launch: LaunchFacts, fault: Fault[Tainted]) -> Finding:
    facts = launch.kernel.sites[launch.kernel.sources[fault.cause].site].facts_as(_GatherFacts)
    subject = f"a value that tl.gather took from outside its tile, whose axis {facts.axis} ends at {facts.extent - 1},"
    help = "clamp the index, or select such lanes away: a GPU gives them whatever lies there"
    return tainted_finding("out-of-bounds", launch, fault, subject, [], help)


CHECK = Check(
    kinds=[],
    prepare=_note_extents,
    taints=[TaintRule("gather", _applies, _is_inside, decided_by=lambda op: op.operands[1], drops=True)],
    explainers={"gather": Explainer(Tainted, _explain)},
)
