"""Finds the integers that may differ from what 64-bit arithmetic gives.

A signed `+`, `-` or `*` of fewer than 64 bits may wrap, and the difference lives on through further
arithmetic, widening, selects and control flow. Every other operation starts afresh. The lowering proves
at each access that nothing wrapped (see lowering/memory/tracing.py). To reach back across control flow, such
a value gets a companion: null if it is right, or else the runtime's trace of it.
"""

from dataclasses import dataclass

from triton_san.analysis.flow import Companions, Graph, accesses
from triton_san.ir.core import UNSIGNED_ATTRIBUTE, Builder, Kernel, Op, Value, substitute, walk
from triton_san.ir.traits import Trait, names_of
from triton_san.ir.types import I64, Type

WRAPPING = names_of(Trait.WRAPS)
SAME_NUMBER = names_of(Trait.SAME_NUMBER)
_PASSING = names_of(Trait.PASSES_WRAP)


@dataclass(frozen=True)
class Wraps:
    suspects: set[Value]
    traces: dict[Value, Value]


def carried_operands(op: Op) -> list[Value]:
    """The operands whose wrapping would show in the result."""
    if not op.results or UNSIGNED_ATTRIBUTE in op.attributes or op.result.type.bits == 1:
        return []
    if op.name == "arith.select":
        return op.operands[1:]
    return op.operands if op.name in _PASSING or (op.name in SAME_NUMBER and not _touches_floats(op)) else []


def _touches_floats(op: Op) -> bool:
    return op.result.type.is_float or op.operands[0].type.is_float


def _tie_counters_to_their_starts(kernel: Kernel) -> None:
    """Writes a loop's counter as its start plus the way gone, so that a start that wrapped shows in it."""
    replacements = {}
    loops = [op for op in walk(kernel.body) if op.name == "scf.for" and op.operands[0].made_by(*WRAPPING)]
    for loop in loops:
        body, start, opening = loop.regions[0][0], loop.operands[0], Builder([], loop.stack)
        counter, body.arguments[0] = body.arguments[0], Value(start.type)
        gone = opening.apply("arith.subi", body.arguments[0], start, **{UNSIGNED_ATTRIBUTE: True})
        replacements[counter] = opening.apply("arith.addi", start, gone)
        replacements[counter].name = counter.name
        body.ops[:0] = opening.ops
    substitute(kernel.body, replacements)


class _Traces(Companions):
    def type_for(self, value: Value) -> Type:
        return I64

    def get(self, builder: Builder, value: Value) -> Value:
        return builder.value("san.trace", [value], I64)


def track_wraps(kernel: Kernel) -> Wraps:
    _tie_counters_to_their_starts(kernel)
    graph = Graph(kernel.body, carried_operands)
    narrow = [
        op.result
        for op in walk(kernel.body)
        if op.name in WRAPPING and carried_operands(op) and op.result.type.bits < 64
    ]
    addresses = graph.upstream(access.named["pointer"] for access in accesses(kernel.body))
    traces = _Traces(graph.downstream(narrow) & addresses)
    traces.add_to(kernel.body)
    # Past control flow, a value that leads to no address is taken as it comes.
    for value in graph.senders.keys() - traces.found.keys():
        for sent in graph.senders[value]:
            graph.outputs[sent].remove(value)
    return Wraps(graph.downstream([*narrow, *traces.found]), traces.found)
