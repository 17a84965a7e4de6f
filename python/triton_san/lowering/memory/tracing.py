"""Proves cheaply that an integer did not wrap, and hands the runtime the expression when the proof fails.

The proof is a bound on magnitudes, one scalar operation for each of the kernel's own. Bounds are at
least 1, so they only grow along `+` and `*`, and it is enough to test the last.
"""

import math
from collections.abc import Sequence
from functools import reduce

from llvmlite import ir

from triton_san.abi import Opcode, Step
from triton_san.analysis.masks import Condition
from triton_san.analysis.wraps import SAME_NUMBER, WRAPPING, carried_operands, combiner_of
from triton_san.ir.core import PREDICATES, Op, Value, constant_of
from triton_san.ir.views import View
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.registry import statement

_INFINITY = llvm.DOUBLE(float("inf"))
_WIDEST_SHIFT = 63


def may_have_wrapped(function: Function, values: Sequence[Value]) -> ir.Value | None:
    """A flag, or None if none of the values can wrap."""
    flags = [flag for value in values if (flag := _risk(function, value)) is not None]
    return reduce(function.builder.or_, dict.fromkeys(flags)) if flags else None


def _risk(function: Function, value: Value) -> ir.Value | None:
    if value not in function.wraps.suspects:
        return None
    if (_risk, value) not in function.facts:
        builder, op = function.builder, value.op
        if value in function.wraps.traces:
            risk = builder.icmp_unsigned("!=", function.scalar(function.wraps.traces[value]), llvm.i64(0))
        elif op and op.name in WRAPPING and value.type.bits < 64:
            risk = builder.fcmp_ordered(">=", _bound(function, value), llvm.DOUBLE(2.0 ** (value.type.bits - 1)))
        else:
            risk = may_have_wrapped(function, carried_operands(op)) if op else None
        function.facts[_risk, value] = risk
    return function.facts[_risk, value]


def _bound(function: Function, value: Value) -> ir.Value:
    """At least the magnitude of every lane in 64-bit arithmetic."""
    if (_bound, value) not in function.facts:
        builder, op = function.builder, value.op
        if op and op.name == "san.view":
            bound = _bound(function, op.operands[0])
        elif op and op.name == "arith.shli" and carried_operands(op):
            bound = builder.fmul(_bound(function, op.operands[0]), _largest_factor(function, op.operands[1]))
        elif op and op.name in WRAPPING and carried_operands(op):
            bound = (builder.fmul if op.name == "arith.muli" else builder.fadd)(
                *(_bound(function, operand) for operand in op.operands)
            )
        else:
            bound, risk = _measure(function, value), _risk(function, value)
            bound = bound if risk is None else builder.select(risk, _INFINITY, bound)
        function.facts[_bound, value] = bound
    return function.facts[_bound, value]


def _largest_factor(function: Function, amount: Value) -> ir.Value:
    """By which a left shift may multiply."""
    builder = function.builder
    if (known := constant_of(amount)) is not None:
        return llvm.DOUBLE(2.0 ** min(abs(known), _WIDEST_SHIFT))
    most = builder.intrinsic("minnum", _measure(function, amount), llvm.DOUBLE(_WIDEST_SHIFT))
    return builder.uitofp(builder.shl(llvm.i64(1), builder.fptoui(most, llvm.I64)), llvm.DOUBLE)


def _measure(function: Function, value: Value) -> ir.Value:
    """A bound for a value that can't itself wrap. The operations by which kernels split an index need no scan."""
    builder, op = function.builder, value.op
    if (known := constant_of(value)) is not None:
        return llvm.DOUBLE(max(abs(known), 1))
    if (scalar := function.uniform(value)) is not None:
        odd = builder.or_(builder.intrinsic("abs", scalar, llvm.I1(0)), scalar.type(1))
        return builder.uitofp(odd, llvm.DOUBLE)
    if op and op.name == "tile.make_range":
        return llvm.DOUBLE(max(abs(op.attributes["start"]), abs(op.attributes["end"])))
    if op and op.name in ("arith.remsi", "arith.andi") and (constant_of(op.operands[1]) or 0) > 0:
        return _measure(function, op.operands[1])
    if op and op.name == "arith.remsi" and function.uniform(op.operands[1]) is not None:
        return _measure(function, op.operands[1])
    if op and op.name == "arith.divsi" and (divisor := constant_of(op.operands[1])):
        return builder.fadd(builder.fdiv(_bound(function, op.operands[0]), llvm.DOUBLE(abs(divisor))), llvm.DOUBLE(1))
    if op and op.name in ("arith.extsi", "arith.extui"):
        return llvm.DOUBLE(2.0 ** op.operands[0].type.bits)
    largest = function.call("magnitude", [function.in_memory(value), value.type.lanes, value.type.size], llvm.I64)
    return builder.sitofp(largest, llvm.DOUBLE)


_SIGNS = {"arith.addi": "+", "arith.subi": "-", "arith.muli": "*", "arith.shli": "<<"}
_OPCODES = {
    "arith.addi": Opcode.ADD,
    "arith.subi": Opcode.SUBTRACT,
    "arith.muli": Opcode.MULTIPLY,
    "arith.shli": Opcode.SHIFT_LEFT,
    "math.absi": Opcode.ABSOLUTE,
    "tile.addptr": Opcode.ADVANCE,
    "arith.divsi": Opcode.DIVIDE,
    "arith.minsi": Opcode.MINIMUM,
    "arith.maxsi": Opcode.MAXIMUM,
    "arith.select": Opcode.SELECT,
    **dict.fromkeys(SAME_NUMBER, Opcode.SIGN_EXTEND),
}


class Expression:
    """Steps for the runtime to take, and the values that the kernel gives it to start from."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.steps: list[Step] = []
        self.leaves: list[ir.Value] = []
        self.numbers: dict[Value, int] = {}

    def _step(self, opcode: Opcode, bits: int, lanes: int, operands: Sequence[int] = (), detail: int = 0) -> int:
        a, b, c, *_ = *operands, -1, -1, -1
        self.steps.append(Step(opcode, bits, lanes, a, b, c, detail))
        return len(self.steps) - 1

    def _leaf(self, value: ir.Value) -> int:
        self.leaves.append(value if value.type == llvm.POINTER else self.function.builder.sext(value, llvm.I64))
        return len(self.leaves) - 1

    def _view(self, step: int, bits: View, lanes: int) -> int:
        self.function.traces += bits
        return self._step(Opcode.VIEW, 64, lanes, [step], len(self.function.traces) - len(bits))

    def add(self, value: Value) -> int:
        if value not in self.numbers:
            self.numbers[value] = self._describe(value)
        return self.numbers[value]

    def _describe(self, value: Value) -> int:
        function, op, bits, lanes = self.function, value.op, value.type.bits, value.type.lanes
        if (known := constant_of(value)) is not None:
            return self._step(Opcode.CONSTANT, bits, 1, detail=known)
        if op and op.name == "tile.make_range":
            return self._step(Opcode.RANGE, bits, lanes, detail=op.attributes["start"])
        if op and op.name == "san.view":
            return self._view(self.add(op.operands[0]), op.attributes["bits"], lanes)
        if op and carried_operands(op) and (value in function.wraps.suspects or value not in function.values):
            blames = op.name in WRAPPING and bits < 64
            detail = self._site_of(op) if blames else value.type.step
            return self._step(_OPCODES[op.name], bits, lanes, list(map(self.add, op.operands)), detail)
        scalar, trace = function.uniform(value), function.wraps.traces.get(value)
        operands = [self._leaf(function.in_memory(value).pointer if scalar is None else scalar)]
        operands += [self._leaf(function.scalar(trace))] if trace else []
        return self._step(Opcode.TILE if scalar is None else Opcode.SCALAR, bits, lanes, operands, value.type.size)

    def _site_of(self, op: Op) -> int:
        sites, combiner = self.function.facts.maps[-1], combiner_of(op)
        if op not in sites:
            facts = {"operator": _SIGNS[combiner or op.name], "folds": bool(combiner), **op.attributes.get("facts", {})}
            sites[op] = self.function.add_site(op.stack, op.result.type, facts=facts)
        return sites[op]

    def add_across(self, op: Op, operands: Sequence[Value]) -> None:
        """A reduction, a scan or a gather."""
        steps, type, axis = list(map(self.add, operands)), op.result.type, op.attributes["axis"]
        shape, table, combiner = operands[0].type.shape, len(self.function.traces), combiner_of(op)
        own = int(op.attributes.get("reverse", False)) if combiner else type.shape[axis]
        self.function.traces += [shape[axis], math.prod(shape[axis + 1 :]), own]
        if not combiner:
            self._step(Opcode.GATHER, type.bits, type.lanes, [*steps, table])
            return
        site = self._site_of(op) if combiner in WRAPPING and type.bits < 64 else 0
        opcode = Opcode.SCAN if op.name == "tile.scan" else Opcode.REDUCE
        self._step(opcode, type.bits, type.lanes, [*steps, _OPCODES[combiner], table], site)

    def add_conditions(self, conditions: Sequence[Condition], lanes: int) -> None:
        """Each is a scalar or an ordering of signed integers."""

        def describe(value: Value, view: View) -> int:
            if self.function.uniform(value) is not None or value.op is None:
                return self.add(value)
            predicate = PREDICATES[value.op.attributes["predicate"]]
            operands = [self.add(operand) for operand in value.op.operands][:: 1 if predicate[1] == "l" else -1]
            opcode = Opcode.LESS if predicate[2] == "t" else Opcode.LESS_OR_EQUAL
            return self._view(self._step(opcode, 1, value.type.lanes, operands, -1), view, lanes)

        reduce(
            lambda a, b: self._step(Opcode.AND, 1, lanes, [a, b], -1),
            [describe(*condition) for condition in conditions],
        )

    def trace(self, entry: str = "trace") -> ir.Value:
        """Has the runtime work out the last step."""
        function = self.function
        leaves = function.local(ir.ArrayType(llvm.I64, len(self.leaves)))
        for index, leaf in enumerate(self.leaves):
            function.builder.write(function.builder.offset(leaves, llvm.I64, index), leaf)
        position = len(function.traces)
        function.traces += [len(self.steps), *(int(word) for step in self.steps for word in step)]
        return function.call(entry, [function.worker, position, leaves], llvm.I64)


def _risk_across(function: Function, op: Op, source: Value) -> ir.Value | None:
    builder, combiner = function.builder, combiner_of(op)
    if combiner not in WRAPPING or source.type.bits == 64:
        return may_have_wrapped(function, [source])
    if combiner == "arith.muli":
        return llvm.I1(1)
    most = 2.0 ** (source.type.bits - 1) / source.type.shape[op.attributes["axis"]]
    return builder.fcmp_ordered(">=", _bound(function, source), llvm.DOUBLE(most))


@statement("san.trace", "san.trace_across")
def _trace(function: Function, op: Op) -> None:
    builder, value, original = function.builder, op.operands[0], op.attributes.get("original")
    risk = _risk_across(function, original, value) if original else may_have_wrapped(function, [value])
    if risk is None:
        function.values[op.result] = llvm.i64(0)
        return
    slot = function.local(llvm.I64)
    builder.store(llvm.i64(0), slot)
    with function.rarely(risk):
        expression = Expression(function)
        if original:
            expression.add_across(original, op.operands)
        else:
            expression.add(value)
        builder.store(expression.trace("trace_wraps"), slot)
    function.values[op.result] = builder.load(slot, typ=llvm.I64)
