"""What a kernel says about its values: assertions and hints.

Hints are checked and never passed on: LLVM would use a false one to delete the check.
"""

from triton_san.abi import Checks
from triton_san.lowering import llvm
from triton_san.lowering.function import Function
from triton_san.lowering.registry import statement
from triton_san.lowering.tracing import rarely
from triton_san.ttir.ir import PREDICATES, Op

_HOST_ALIGNMENT = 64  # of a tensor here; on a GPU it is more, so a larger claim may be true there
_HINTS = ("multiple_of", "max_contiguous", "max_constancy")  # as in runtime/core/claims.cpp


@statement("tt.assert")
def _assert(function: Function, op: Op) -> None:
    if not function.target.assertions:
        return
    holds = op.operands[0]
    site = function.add_site(op.stack, holds.type, facts={"message": op.attributes["message"]})
    function.call("assert", [function.program, site, function.in_memory(holds), holds.type.lanes])


@statement("llvm.intr.assume")
def _assume(function: Function, op: Op) -> None:
    if function.target.checks != Checks.ADDRESS:
        return
    builder, comparison = function.builder, op.operands[0].made_by("arith.cmpi")
    site = function.add_site(
        op.stack, facts={"predicate": PREDICATES[comparison.attributes["predicate"]]} if comparison else {}
    )
    with rarely(function, builder.not_(function.scalar(op.operands[0]))):
        sides = (
            [builder.sext(function.scalar(side), llvm.I64) for side in comparison.operands] if comparison else [0, 0]
        )
        function.call("false_assumption", [function.program, site, *sides])


@statement("san.hint")
def _hint(function: Function, op: Op) -> None:
    if function.target.checks != Checks.ADDRESS:
        return
    value, hint, claims = op.operands[0], op.attributes["hint"], op.attributes["claims"]
    shape = value.type.shape or (1,)
    if hint == "multiple_of" and value.type.is_pointer:
        claims = [min(claim, _HOST_ALIGNMENT) for claim in claims]
    site = function.add_site(op.stack, value.type, facts={"hint": hint, "claims": claims})
    facts = [_HINTS.index(hint), value.type.size, value.type.step, len(claims), *shape[: len(claims)], *claims]
    function.call("hint", [function.program, site, function.in_memory(value), function.constant_data(llvm.I64, facts)])
