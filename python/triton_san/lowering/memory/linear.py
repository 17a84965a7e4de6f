"""Takes an integer or pointer tile apart into a sum of scaled smaller tiles, in 64-bit arithmetic.

The sum equals the tile wherever no narrow arithmetic wrapped, which `tracing` checks.
"""

from __future__ import annotations

from dataclasses import dataclass

from triton_san.analysis.wraps import SAME_NUMBER, carried_operands
from triton_san.ir.core import Value, constant_of
from triton_san.ir.views import View, compose, identity
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.numbers import Number, add, multiply


@dataclass(frozen=True)
class Term:
    scale: Number
    tile: Value | None  # None stands for the lane's number
    view: View


@dataclass(frozen=True)
class Sum:
    constant: Number
    terms: tuple[Term, ...] = ()

    def seen_through(self, view: View) -> Sum:
        return Sum(self.constant, tuple(Term(term.scale, term.tile, compose(term.view, view)) for term in self.terms))

    def times(self, builder: llvm.VectorBuilder, factor: Number) -> Sum:
        terms = (Term(multiply(builder, term.scale, factor), term.tile, term.view) for term in self.terms)
        return Sum(multiply(builder, self.constant, factor), tuple(terms))

    def plus(self, builder: llvm.VectorBuilder, other: Sum) -> Sum:
        scales = {(term.tile, term.view): term.scale for term in self.terms}
        for term in other.terms:
            scales[term.tile, term.view] = add(builder, scales.get((term.tile, term.view), 0), term.scale)
        return Sum(
            add(builder, self.constant, other.constant), tuple(Term(scale, *key) for key, scale in scales.items())
        )


def as_sum(function: Function, value: Value) -> Sum:
    if (Sum, value) not in function.facts:
        function.facts[Sum, value] = _take_apart(function, value)
    return function.facts[Sum, value]


def _take_apart(function: Function, value: Value) -> Sum:
    builder, op = function.builder, value.op
    if (known := constant_of(value)) is not None and value.type.bits > 1:
        return Sum(known)
    if (scalar := function.uniform(value)) is not None:
        return Sum(builder.sext(scalar, llvm.I64))
    whole = Sum(0, (Term(1, value, identity(value.type.lanes)),))
    if op and op.name == "tile.make_range":
        return Sum(op.attributes["start"], (Term(1, None, identity(value.type.lanes)),))
    if not op or not carried_operands(op):
        return whole
    if op.name == "san.view":
        return as_sum(function, op.operands[0]).seen_through(op.attributes["bits"])
    if op.name in SAME_NUMBER:
        return as_sum(function, op.operands[0])
    if op.name in ("arith.addi", "arith.subi", "tile.addptr"):
        left, right = (as_sum(function, operand) for operand in op.operands)
        return left.plus(builder, right.times(builder, -1 if op.name == "arith.subi" else value.type.step))
    if op.name == "arith.muli":
        left, right = sorted((as_sum(function, operand) for operand in op.operands), key=lambda side: len(side.terms))
        return whole if left.terms else right.times(builder, left.constant)
    return whole
