"""Shifts by a negative amount, or by the type's width or more, whose results reach an address or a stored value.

PTX shifts every bit out, but to the compiler such a result is poison, and it may fold the shift to anything.
"""

import ast
import itertools
import operator
from collections.abc import Callable

from triton_san.analysis.taint import TaintRule
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis import source
from triton_san.diagnosis.accesses import Tainted, tainted_finding
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.ir.core import Builder, Op, Value, constant_of, under_views
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.target import Target

_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui")
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": min,
    "arith.maxsi": max,
}
_DEEPEST = 8


def _limits(value: Value, depth: int = 0) -> tuple[int, int]:
    """The least and the most that a lane can be, as a signed number."""
    value, half = under_views(value), 1 << value.type.bits - 1
    found = _limits_by_operands(value.op, depth + 1) if value.op and depth < _DEEPEST else None
    return found if found and -half <= found[0] and found[1] < half else (-half, half - 1)


def _limits_by_operands(op: Op, depth: int) -> tuple[int, int] | None:
    """Kernels that unpack narrow integers shift by amounts such as `(tl.arange(0, N) % 8) * 4`."""
    if (known := constant_of(op.result)) is not None:
        return known, known
    if op.name == "tile.make_range":
        return op.attributes["start"], op.attributes["end"] - 1
    if op.name not in (*_MONOTONIC, "arith.andi", "arith.remsi", "arith.extsi", "arith.trunci"):
        return None
    limits = [_limits(operand, depth) for operand in op.operands]
    if op.name in _MONOTONIC:
        corners = list(itertools.starmap(_MONOTONIC[op.name], itertools.product(*limits)))
        return min(corners), max(corners)
    if op.name == "arith.andi":
        return min(((0, most) for least, most in limits if least >= 0), default=None)
    if op.name == "arith.remsi":
        return (0, limits[1][1] - 1) if limits[0][0] >= 0 and limits[1][0] > 0 else None
    return limits[0]


def _may_be_out_of_range(op: Op, target: Target) -> bool:
    if op.name not in _SHIFTS:
        return False
    least, most = _limits(op.operands[1])
    return least < 0 or most >= op.result.type.bits


def _is_in_range(builder: Builder, op: Op) -> Value:
    return builder.compare("ult", op.operands[1], op.result.type.bits)


def _explain(launch: LaunchFacts, fault: Fault[Tainted]) -> Finding:
    subject = "the result of a shift by a negative amount, or by its type's width or more,"
    help = "keep the amount from 0 to the width less one, or widen the value before the shift"
    wanted = source.operation(ast.LShift, ast.RShift)
    return tainted_finding("shift-out-of-range", launch, fault, subject, [], help, wanted)


CHECK = Check(
    kinds=[kinds.SHIFT_OUT_OF_RANGE],
    taints=[TaintRule("shift", _may_be_out_of_range, _is_in_range, decided_by=lambda op: op.operands[1])],
    explainers={"shift": Explainer(Tainted, _explain, spans_operations=True)},
)
