"""Follows values that must not matter: quotients of a division by zero, and what nothing wrote.

Each source gets a bit, and each value on a path from a source to an address or a stored value gets a
companion that holds, for each lane, the bits of the sources that reach it. A path that the masks
provably cut costs nothing, which is the usual case.

It stays silent when unsure: a taint does not pass through a mask, a branch's condition, `dot_scaled`,
a multiplication by a clean zero, or the addition of a minus infinity that a select chose.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from triton_san.abi import Operation
from triton_san.analysis.flow import CONTROL, Companions, Graph, accesses, closure
from triton_san.analysis.masks import Condition, conditions
from triton_san.ttir.ir import Builder, Kernel, Op, Region, Stack, Value, constant_of, under_views
from triton_san.ttir.types import Type
from triton_san.ttir.views import View, compose, identity

DIVISION, MASKED, UNWRITTEN = "division", "masked", "unwritten"

_DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
_MIXES_LANES = ("tt.reduce", "tt.scan", "tt.dot", "tt.gather", "tt.histogram")
_SUMS = ("tt.addptr", "arith.addi", "arith.subi", "arith.extsi", "san.view")
_SINKS = {"pointer": "address_taint", "value": "value_taint"}
_BITS = 64
_PATHS_TRIED = 8  # to one value, before the masks that are known to hold are forgotten


@dataclass(frozen=True)
class Source:
    cause: str
    stack: Stack
    origins: frozenset[int]
    bit: int


def _operands(op: Op) -> list[Value]:
    if op.name == "san.access":
        return [op.named["other"]] if "other" in op.named else []
    return op.operands[2:3] if op.name == "tt.dot_scaled" else op.operands


def _candidates(region: Region, unwritten: frozenset[int]) -> Iterator[tuple[Op, str]]:
    for block in region:
        for op in block.ops:
            if op.name in CONTROL:
                for inner in op.regions:
                    yield from _candidates(inner, unwritten)
            elif op.name in _DIVISIONS and not constant_of(op.operands[1]):
                yield op, DIVISION
            elif op.name == "san.access" and op.attributes["operation"] in (Operation.LOAD, Operation.ATOMIC_LOAD):
                if "other" not in op.named and conditions(op.named.get("mask"), identity(op.result.type.lanes)):
                    yield op, MASKED
                if op.attributes["origins"] & unwritten:
                    yield op, UNWRITTEN


def _trace_back(kernel: Kernel, graph: Graph, tainted: set[Value]) -> tuple[set[Value], set[Value]]:
    """The values that reach an active lane, and the loads among them whose masked-off lanes might."""
    State = tuple[Value, View, frozenset[Condition]]
    pending: list[State] = []
    for access in accesses(kernel.body):
        view = identity(access.named["pointer"].type.lanes)
        known = frozenset(conditions(access.named.get("mask"), view))
        pending += [(access.named[role], view, known) for role in _SINKS if role in access.named]

    def afresh(value: Value) -> State:
        return value, identity(value.type.lanes), frozenset()

    seen: set[State] = set()
    visits: Counter[Value] = Counter()
    leaking = set()
    while pending:
        state = pending.pop()
        value, view, known = state = afresh(state[0]) if visits[state[0]] >= _PATHS_TRIED else state
        if value not in tainted or state in seen:
            continue
        seen.add(state)
        visits[value] += 1
        op = value.op
        if op is None or op.name in CONTROL or op.name in _MIXES_LANES:
            pending += map(afresh, graph.inputs[value])
        elif op.name == "san.view":
            pending.append((op.operands[0], compose(op.attributes["bits"], view), known))
        elif op.name == "arith.select":
            condition, yes, no = op.operands
            pending += [
                (condition, view, known),
                (no, view, known),
                (yes, view, known.union(conditions(condition, view))),
            ]
        else:
            pending += [(operand, view, known) for operand in _operands(op)]
            if op.name == "san.access" and not known.issuperset(conditions(op.named.get("mask"), view)):
                leaking.add(value)
    return set(visits), leaking


class _Taints(Companions):
    def __init__(self, wanted: set[Value], varying: set[Value], bits: dict[tuple[Op, str], int]) -> None:
        super().__init__(wanted)
        self.varying = varying  # their lanes may differ in taint
        self.bits = bits
        self.element = next(f"i{width}" for width in (8, 16, 32, 64) if max(bits.values()) < width)

    def type_for(self, value: Value) -> Type:
        return value.type.of(self.element)

    def get(self, builder: Builder, value: Value) -> Value:
        return self.found[value] if value in self.found else builder.constant(self.type_for(value), 0)

    def before(self, builder: Builder, op: Op) -> None:
        for role, name in _SINKS.items():
            if op.named.get(role) in self.found:
                op.named[name] = self.found[op.named[role]]

    def after(self, builder: Builder, op: Op) -> None:
        taints = [taint for taint in [*self._inherited(builder, op), *self._own(builder, op)] if taint]
        merged = self._union(builder, taints) or builder.constant(self.type_for(op.result), 0)
        self.found.update((result, merged) for result in op.results if result in self.wanted)

    @staticmethod
    def _union(builder: Builder, taints: list[Value]) -> Value | None:
        return reduce(lambda a, b: builder.apply("arith.ori", a, b), dict.fromkeys(taints)) if taints else None

    @staticmethod
    def _unless(builder: Builder, condition: Value, taint: Value) -> Value:
        return builder.select(condition, builder.constant(taint.type, 0), taint)

    def _own(self, builder: Builder, op: Op) -> Iterator[Value]:
        for cause in (DIVISION, MASKED, UNWRITTEN):
            if (op, cause) not in self.bits:
                continue
            if cause == DIVISION:
                is_fine = builder.compare("ne", op.operands[1], 0)
            elif cause == MASKED:
                is_fine = op.named["mask"]
            else:
                is_fine = builder.compare("eq", op.add_result(op.result.type.of("i1")), 0)
            yield self._unless(builder, is_fine, builder.constant(self.type_for(op.result), 1 << self.bits[op, cause]))

    def _inherited(self, builder: Builder, op: Op) -> list[Value | None]:
        type = self.type_for(op.result)
        known = [self.found[value] for value in _operands(op) if value in self.found]
        if not known:
            return []
        if op.name == "arith.select":
            condition, yes, no = op.operands
            if yes not in self.found and no not in self.found:
                return [*known]
            return [self.found.get(condition), builder.select(condition, self.get(builder, yes), self.get(builder, no))]
        if op.name == "tt.gather":
            source, indices = op.operands
            return [
                builder.value(op.name, [self.get(builder, source), indices], type, **op.attributes),
                self.found.get(indices),
            ]
        if op.name == "tt.dot":
            return [self._through_product(builder, op), self.found.get(op.operands[2])]

        taint = self._union(builder, known)
        assert taint
        if op.name == "san.view":
            return [builder.value(op.name, [taint], type, **op.attributes)]
        if op.name in ("tt.reduce", "tt.scan"):
            return [builder.fold(op.name, "arith.ori", taint, type, **op.attributes)]
        if op.name == "tt.histogram":
            counted = (
                builder.select(op.operands[1], taint, builder.constant(taint.type, 0)) if op.operands[1:] else taint
            )
            return [builder.splat(builder.reduce_all("arith.ori", counted), type.shape)]
        if op.name == "san.access":
            return [self._unless(builder, op.named["mask"], taint)]
        for operand in op.operands:
            if (absorbing := self._absorbing(op, operand)) is not None:
                decides = builder.compare("oeq" if operand.type.is_float else "eq", operand, absorbing)
                if operand in self.found:
                    decides = builder.apply("arith.andi", decides, builder.compare("eq", self.found[operand], 0))
                taint = self._unless(builder, decides, taint)
        return [taint]

    def _absorbing(self, op: Op, operand: Value) -> float | None:
        """The value of this operand that makes the other irrelevant, if that is worth testing."""
        if constant_of(operand) is not None or not any(
            other in self.found for other in op.operands if other is not operand
        ):
            return None
        if op.result.type.bits == 1:
            return {"arith.andi": 0, "arith.ori": 1}.get(op.name)
        # A taint that all lanes share is a scalar, and would not stay one.
        is_flag = under_views(operand).made_by("arith.extui", "arith.uitofp", "arith.select") is not None
        if op.name in ("arith.mulf", "arith.muli", "arith.andi") and (op.result in self.varying or is_flag):
            return 0
        if op.name == "arith.addf" and under_views(operand).made_by("arith.select"):
            return -math.inf  # as attention masks its scores
        return None

    def _through_product(self, builder: Builder, op: Op) -> Value | None:
        factors = op.operands[:2]
        if not any(factor in self.found for factor in factors):
            return None
        counts = [builder.compare("une" if factor.type.is_float else "ne", factor, 0) for factor in factors]
        return builder.value(
            "san.taint_dot", [*(self.get(builder, factor) for factor in factors), *counts], self.type_for(op.result)
        )


def _varies(op: Op, cause: str) -> bool:
    return bool((under_views(op.operands[1]) if cause == DIVISION else op.result).type.shape)


def _mark_shifted_accesses(kernel: Kernel, divided: set[Value]) -> None:
    """Gives the attribute `only_shifted` where a quotient moves all lanes alike, and leaves the mask alone."""

    def is_varying(value: Value) -> bool:
        return value in divided and bool(under_views(value).type.shape)

    def summands(value: Value) -> list[Value]:
        op = value.made_by(*_SUMS)
        return list(filter(is_varying, op.operands)) if op else []

    for access in accesses(kernel.body):
        pointer = access.named["pointer"]
        if is_varying(pointer) and access.named.get("mask") not in divided:
            access.attributes["only_shifted"] = all(part.made_by(*_SUMS) for part in closure([pointer], summands))


def track_taints(kernel: Kernel, unwritten: frozenset[int]) -> list[Source]:
    """Gives accesses the operands `address_taint` and `value_taint` where they need them."""
    candidates = list(_candidates(kernel.body, unwritten))
    if not candidates:
        return []
    graph = Graph(kernel.body, _operands)
    reaching, leaking = _trace_back(kernel, graph, graph.downstream(op.result for op, _ in candidates))
    live = [(op, cause) for op, cause in candidates if op.result in (leaking if cause == MASKED else reaching)]
    if not live:
        return []

    # Unrolled copies of a line share a bit. Past 64 lines, the later loads go unwatched.
    sources: dict[tuple[str, Stack, frozenset[int]], Source] = {}
    bits = {}
    for op, cause in sorted(live, key=lambda candidate: candidate[1] != DIVISION):
        key = cause, op.stack, op.attributes.get("origins", frozenset())
        if key in sources or len(sources) < _BITS:
            bits[op, cause] = sources.setdefault(key, Source(*key, len(sources))).bit
    wanted = graph.downstream(op.result for op, _ in bits) & reaching
    varying = graph.downstream(op.result for op, cause in bits if _varies(op, cause))
    _mark_shifted_accesses(kernel, graph.downstream(op.result for op, cause in bits if cause == DIVISION))
    _Taints(wanted, varying, bits).add_to(kernel.body)
    return list(sources.values())
