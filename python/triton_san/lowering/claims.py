"""What a kernel says about its values: assertions, hints and prints.

Hints are checked and never passed on: LLVM would use a false one to delete the check.
"""

from triton_san.abi import Checks
from triton_san.lowering import llvm
from triton_san.lowering.floats import widen
from triton_san.lowering.function import Function
from triton_san.lowering.registry import expansion, statement
from triton_san.lowering.target import Target
from triton_san.lowering.tracing import rarely
from triton_san.ttir.ir import PREDICATES, Builder, Op, Value

_HOST_ALIGNMENT = 64  # of a tensor here; on a GPU it is more, so a larger claim may be true there
_HINTS = ("multiple_of", "max_contiguous", "max_constancy")  # as in runtime/core/claims.cpp
_NOTHING, _SIGNED, _UNSIGNED, _HEXADECIMAL, _DOUBLE, _POINTER = range(6)  # as in runtime/core/print.cpp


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


@expansion("tt.print")
def _print_each(builder: Builder, op: Op, target: Target) -> list[Value]:
    prefix = op.attributes["prefix"]
    if not op.operands:
        builder.op("san.print", prefix=prefix, style=_NOTHING)
    for index, (value, signed) in enumerate(zip(op.operands, op.attributes["isSigned"], strict=True)):
        style = (
            _POINTER
            if value.type.is_pointer
            else _HEXADECIMAL
            if op.attributes["hex"]
            else _SIGNED
            if signed
            else _UNSIGNED
        )
        if value.type.is_float and style != _HEXADECIMAL:
            value, style = builder.cast("arith.extf", widen(builder, value), "f64"), _DOUBLE
        builder.op("san.print", [value], prefix=prefix + f"(operand {index}) " * (len(op.operands) > 1), style=style)
    return []


@statement("san.print")
def _print(function: Function, op: Op) -> None:
    value = op.operands[0] if op.operands else None
    layout = [value.type.size, len(value.type.shape), *value.type.shape] if value else [0, 0]
    prefix = function.constant_data(llvm.I8, op.attributes["prefix"].encode(errors="surrogateescape") + b"\0")
    facts = function.constant_data(llvm.I64, [op.attributes["style"], *layout])
    function.call("print", [function.program, prefix, value and function.in_memory(value), facts])
