"""Integer divisions by zero whose results reach an address or a stored value."""

import ast
from dataclasses import dataclass

from triton_san.analysis.flow import accesses, closure
from triton_san.analysis.taint import TaintRule
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis import source
from triton_san.diagnosis.accesses import (
    Tainted,
    stray_finding,
    tainted_finding,
)
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.ir.core import Kernel, Value, constant_of, under_views
from triton_san.ir.traits import Trait, names_of
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.report.text import counted

_DIVISIONS = names_of(Trait.DIVIDES)
_SUMS = ("tile.addptr", "arith.addi", "arith.subi", "arith.extsi", "san.view")


@dataclass(frozen=True)
class _ShiftFacts:
    only_shifted: bool = False  # a quotient moves all lanes of the access alike, and leaves its mask alone


def _mark_shifted_accesses(kernel: Kernel, divided: set[Value]) -> None:
    def is_varying(value: Value) -> bool:
        return value in divided and bool(under_views(value).type.shape)

    def summands(value: Value) -> list[Value]:
        op = value.made_by(*_SUMS)
        return list(filter(is_varying, op.operands)) if op else []

    for access in accesses(kernel.body):
        pointer = access.named["pointer"]
        if is_varying(pointer) and access.named.get("mask") not in divided:
            only_shifted = all(part.made_by(*_SUMS) for part in closure([pointer], summands))
            access.attributes.setdefault("facts", {}).update(vars(_ShiftFacts(only_shifted)))


def _explain(launch: LaunchFacts, fault: Fault[Tainted]) -> Finding:
    subject, wanted = "the result of an integer division by zero", source.operation(ast.FloorDiv, ast.Mod)
    return tainted_finding("division-by-zero", launch, fault, subject, [], None, wanted)


def _too_wide(launch: LaunchFacts, fault: Fault[Tainted]) -> Finding | None:
    """For an access that would leave its tensor with any other quotient too."""
    site, tensor = launch.kernel.sites[fault.site], launch.tensor(fault.origin)
    span = fault.details.highest - fault.details.lowest + site.traits.size
    if not (
        fault.details.in_address
        and site.facts_as(_ShiftFacts).only_shifted
        and tensor
        and 0 < len(tensor.storage) < span
    ):
        return None
    spanned, held = span // tensor.size, len(tensor.storage) // tensor.size
    message = f"spans {counted(spanned, 'element')}, and the storage of `{tensor.name}` has only {held}"
    note = "a division by zero also shifts this access, but no quotient would bring it inside"
    return stray_finding("out-of-bounds", launch, fault, message, [note], None)


CHECK = Check(
    kinds=[kinds.DIVISION_BY_ZERO],
    taints=[
        TaintRule(
            "division",
            applies=lambda op, target: op.name in _DIVISIONS and not constant_of(op.operands[1]),
            is_fine=lambda builder, op: builder.compare("ne", op.operands[1], 0),
            decided_by=lambda op: op.operands[1],
            drops=True,
            on_reach=_mark_shifted_accesses,
        )
    ],
    explainers={"division": Explainer(Tainted, _explain, implies=_too_wide, derails=True, spans_operations=True)},
)
