"""Finds the integers that may differ from what 64-bit arithmetic gives.

A signed `+`, `-` or `*` of fewer than 64 bits may wrap, and the difference lives on through further
arithmetic, widening, selects and control flow. Every other operation starts afresh. The lowering proves
at each access that nothing wrapped (see lowering/tracing.py). To reach back across control flow, such
a value gets a companion: null if it is right, or else the runtime's trace of it.
"""

from dataclasses import dataclass

from triton_san.analysis.flow import Companions, Graph, accesses
from triton_san.ttir.ir import Builder, Kernel, Op, Value, walk
from triton_san.ttir.normalize import UNSIGNED_ATTRIBUTE
from triton_san.ttir.types import I64, Type

WRAPPING = ("arith.addi", "arith.subi", "arith.muli")
_PASSING = (*WRAPPING, "tt.addptr", "arith.extsi", "arith.divsi", "arith.minsi", "arith.maxsi", "san.view")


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
    return op.operands if op.name in _PASSING or (op.name == "tt.bitcast" and op.result.type.is_pointer) else []


class _Traces(Companions):
    def type_for(self, value: Value) -> Type:
        return I64

    def get(self, builder: Builder, value: Value) -> Value:
        return builder.value("san.trace", [value], I64)


def track_wraps(kernel: Kernel) -> Wraps:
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
