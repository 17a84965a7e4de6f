"""Follows values that must not matter, such as the quotient of a division by zero. Checks say which those are.

Each source gets a bit, and each value on a path from a source to an address or a stored value gets a
companion that holds, for each lane, the bits of the sources that reach it. A path that the masks
provably cut costs nothing, which is the usual case.

It stays silent when unsure: a taint does not pass through a mask, a branch's condition, a test for NaN or
`dot_scaled`. Unless its value may be a NaN, it also ends at a multiplication by a clean zero, and at the addition
of a minus infinity that a select chose.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from triton_san.analysis.flow import Companions, Graph, accesses
from triton_san.analysis.masks import Condition, conditions
from triton_san.ir.core import Builder, Kernel, Op, Region, Stack, Value, constant_of, under_views, walk
from triton_san.ir.traits import CONTROL, Role, names_of
from triton_san.ir.types import Type
from triton_san.ir.views import View, compose, identity
from triton_san.target import Target

_MIXES_LANES = names_of(Role.MIXING)
_SINKS = {"pointer": "address_taint", "value": "value_taint"}
_BITS = 64
_PATHS_TRIED = 8  # to one value, before the masks that are known to hold are forgotten


@dataclass(frozen=True)
class TaintRule:
    """A way in which an operation can give lanes that must reach no address and no stored value."""

    name: str
    applies: Callable[[Op, Target], object]
    is_fine: Callable[[Builder, Op], Value]  # builds a flag for each lane, just after the operation
    decided_by: Callable[[Op], Value] = lambda op: op.result  # if its lanes are all alike, so are the flags
    masked_lanes_only: bool = False  # it taints just what its load's mask turns off, which a later mask may cut
    drops: bool = False  # a lane whose address it reaches doesn't run
    any_bits: bool = False  # a GPU may have anything there, so a float may be a NaN
    on_reach: Callable[[Kernel, set[Value]], None] = lambda kernel, values: None  # learns all that it may flow into


@dataclass(frozen=True)
class TaintOrigin:
    rule: TaintRule
    stack: Stack
    origins: frozenset[int]
    bit: int
    facts: dict[str, object]  # its operation's `source_facts`, for the report


def _operands(op: Op) -> list[Value]:
    if op.name == "san.access":
        return [op.named["other"]] if "other" in op.named else []
    if _tests_for_nan(op):
        return []
    return op.operands[2:3] if op.name == "tile.dot_scaled" else op.operands


def _tests_for_nan(op: Op) -> bool:
    """A program may fill a buffer with NaN to mean "no value yet"."""
    return op.operands[0] is op.operands[1] if op.name == "arith.cmpf" else "isnan" in op.attributes.get("symbol", "")


def _counter_inputs(loop: Op) -> list[Value]:
    start, _, step = loop.operands[:3]
    return [start, step]


def _flow(kernel: Kernel) -> Graph:
    graph = Graph(kernel.body, _operands)
    for op in walk(kernel.body):
        if op.name == "scf.for":
            graph.connect(op.regions[0][0].arguments[0], _counter_inputs(op))
    return graph


def _outside_combiners(region: Region) -> Iterator[Op]:
    for block in region:
        for op in block.ops:
            if op.name in CONTROL:
                for inner in op.regions:
                    yield from _outside_combiners(inner)
            else:
                yield op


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
    def __init__(self, wanted: set[Value], varying: set[Value], bits: dict[Op, dict[TaintRule, int]]) -> None:
        super().__init__(wanted)
        self.varying = varying  # their lanes may differ in taint
        self.bits = bits
        highest = max(bit for own in bits.values() for bit in own.values())
        self.element = next(f"i{width}" for width in (8, 16, 32, 64) if highest < width)
        floats = (own for op, own in bits.items() if op.result.type.is_float)
        self.maybe_nan = sum({1 << bit for own in floats for rule, bit in own.items() if rule.any_bits})

    def type_for(self, value: Value) -> Type:
        return value.type.of(self.element)

    def get(self, builder: Builder, value: Value) -> Value:
        return self.found[value] if value in self.found else builder.constant(self.type_for(value), 0)

    def before(self, builder: Builder, op: Op) -> None:
        for role, name in _SINKS.items():
            if op.named.get(role) in self.found:
                op.named[name] = self.found[op.named[role]]
        if op.name == "scf.for" and (counter := op.regions[0][0].arguments[0]) in self.wanted:
            self.found[counter] = builder.apply("arith.ori", *(self.get(builder, one) for one in _counter_inputs(op)))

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
        for rule, bit in self.bits.get(op, {}).items():
            yield self._unless(builder, rule.is_fine(builder, op), builder.constant(self.type_for(op.result), 1 << bit))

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
        if op.name == "tile.gather":
            source, indices = op.operands
            return [
                builder.value(op.name, [self.get(builder, source), indices], type, **op.attributes),
                self.found.get(indices),
            ]
        if op.name == "tile.dot":
            return [*self._through_product(builder, op), self.found.get(op.operands[2])]

        taint = self._union(builder, known)
        assert taint
        if op.name == "san.view":
            return [builder.value(op.name, [taint], type, **op.attributes)]
        if op.name in ("tile.reduce", "tile.scan"):
            return [builder.fold(op.name, "arith.ori", taint, type, **op.attributes)]
        if op.name == "tile.histogram":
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
                survives = self.maybe_nan and operand.type.is_float
                left = self._only_maybe_nan(builder, taint) if survives else builder.constant(type, 0)
                taint = builder.select(decides, left, taint)
        return [taint]

    def _only_maybe_nan(self, builder: Builder, taint: Value) -> Value:
        return builder.apply("arith.andi", taint, builder.constant(taint.type, self.maybe_nan))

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

    def _through_product(self, builder: Builder, op: Op) -> Iterator[Value]:
        factors, type = op.operands[:2], self.type_for(op.result)
        if not any(factor in self.found for factor in factors):
            return
        taints = [self.get(builder, factor) for factor in factors]
        counts = [builder.compare("une" if factor.type.is_float else "ne", factor, 0) for factor in factors]
        yield builder.value("san.taint_dot", [*taints, *counts], type)
        if self.maybe_nan and op.result.type.is_float:
            all_count = [builder.constant(count.type, 1) for count in counts]
            nans = [self._only_maybe_nan(builder, taint) for taint in taints]
            yield builder.value("san.taint_dot", [*nans, *all_count], type)


def _results(ops: Iterable[Op]) -> list[Value]:
    return [result for op in ops for result in op.results]


def track_taints(kernel: Kernel, target: Target, rules: Sequence[TaintRule]) -> list[TaintOrigin]:
    """Gives accesses the operands `address_taint` and `value_taint` where they need them."""
    candidates = [(op, rule) for op in _outside_combiners(kernel.body) for rule in rules if rule.applies(op, target)]
    if not candidates:
        return []
    graph = _flow(kernel)
    reaching, leaking = _trace_back(kernel, graph, graph.downstream(_results(op for op, _ in candidates)))
    live = [
        (op, rule)
        for op, rule in candidates
        if not (leaking if rule.masked_lanes_only else reaching).isdisjoint(op.results)
    ]
    if not live:
        return []

    # Unrolled copies of a line share a bit. Past 64 lines the rest go unwatched, so those that drop lanes come first.
    sources: dict[tuple[TaintRule, Stack, frozenset[int], str], TaintOrigin] = {}
    bits: dict[Op, dict[TaintRule, int]] = {}
    unwatched = set()
    for op, rule in sorted(live, key=lambda candidate: not candidate[1].drops):
        facts = op.attributes.get("source_facts", {})
        key = rule, op.stack, op.attributes.get("origins", frozenset()), repr(facts)
        if key in sources or len(sources) < _BITS:
            bits.setdefault(op, {})[rule] = sources.setdefault(key, TaintOrigin(*key[:3], len(sources), facts)).bit
        else:
            unwatched.add(key)
    if unwatched:
        kernel.unchecked.append(
            f"`{kernel.name}` has {_BITS + len(unwatched)} operations whose result may be undefined, such as loads "
            f"with no `other`, and only {_BITS} were followed"
        )
    wanted = graph.downstream(_results(bits)) & reaching
    varying = graph.downstream(
        op.result for op, own in bits.items() if any(under_views(rule.decided_by(op)).type.shape for rule in own)
    )
    for rule in rules:
        rule.on_reach(kernel, graph.downstream(op.result for op, own in bits.items() if rule in own))
    _Taints(wanted, varying, bits).add_to(kernel.body)
    return list(sources.values())
