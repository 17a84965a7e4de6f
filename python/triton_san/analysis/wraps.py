"""Finds the integers that may differ from what 64-bit arithmetic gives.

A signed `+`, `-`, `*` or `<<` of fewer than 64 bits may wrap, in a reduction or a scan too. The difference lives on
through further arithmetic, widening, selects, gathers and control flow. Every other operation starts afresh. The
lowering proves at each access that nothing wrapped (see lowering/memory/tracing.py). To reach back across control flow,
or across lanes, such a value gets a companion: null if it is right, or else the runtime's trace of it.
"""

from dataclasses import dataclass

from triton_san.analysis.flow import Companions, Graph, accesses
from triton_san.ir.core import UNSIGNED_ATTRIBUTE, Builder, Kernel, Op, Value, substitute, walk
from triton_san.ir.traits import Trait, names_of
from triton_san.ir.types import I64, Type

WRAPPING = names_of(Trait.WRAPS)
SAME_NUMBER = names_of(Trait.SAME_NUMBER)
_PASSING = names_of(Trait.PASSES_WRAP)
_COMBINERS = ("arith.addi", "arith.muli", "arith.minsi", "arith.maxsi")


@dataclass(frozen=True)
class Wraps:
    suspects: set[Value]
    traces: dict[Value, Value]


def carried_operands(op: Op) -> list[Value]:
    """The operands whose wrapping would show in the same lane of the result."""
    if not op.results or UNSIGNED_ATTRIBUTE in op.attributes or op.result.type.bits == 1:
        return []
    if op.name == "arith.select":
        return op.operands[1:]
    return op.operands if op.name in _PASSING or (op.name in SAME_NUMBER and not _touches_floats(op)) else []


def _touches_floats(op: Op) -> bool:
    return op.result.type.is_float or op.operands[0].type.is_float


def combiner_of(op: Op) -> str | None:
    """The one operation by which a reduction or a scan combines, if a wrap can be followed through it."""
    if op.name not in ("tile.reduce", "tile.scan") or len(op.operands) > 1 or len(op.regions[0][0].ops) != 2:
        return None
    block = op.regions[0][0]
    step = block.ops[0]
    return step.name if step.name in _COMBINERS and set(carried_operands(step)) == set(block.arguments) else None


def _mixes_lanes(op: Op) -> bool:
    return bool(combiner_of(op)) or (op.name == "tile.gather" and not op.result.type.is_float)


def _feeds(op: Op) -> list[Value]:
    return op.operands[:1] if _mixes_lanes(op) else carried_operands(op)


def _find_narrow(kernel: Kernel) -> list[Value]:
    """The results that may wrap by themselves."""
    ops = (op for op in walk(kernel.body) if (combiner_of(op) or op.name) in WRAPPING and _feeds(op))
    return [op.result for op in ops if op.result.type.bits < 64]


def _find_addresses(kernel: Kernel, graph: Graph) -> set[Value]:
    return graph.upstream(access.named["pointer"] for access in accesses(kernel.body))


def _count_from_start(loop: Op) -> Value:
    """Writes a loop's counter as its start plus the way gone, so that a start that wrapped shows in it."""
    body, start, opening = loop.regions[0][0], loop.operands[0], Builder([], loop.stack)
    gone = opening.apply("arith.subi", body.arguments[0], start, **{UNSIGNED_ATTRIBUTE: True})
    counter = opening.apply("arith.addi", start, gone)
    body.ops[:0] = opening.ops
    return counter


def _count_by_steps(loop: Op) -> Value:
    """Has a loop carry its counter, so that a step that wrapped shows in it too."""
    body, (start, _, step), closing = loop.regions[0][0], loop.operands[:3], Builder([], loop.stack)
    body.arguments.append(counter := Value(start.type))
    loop.operands.append(start)
    loop.add_result(start.type)
    body.ops[-1].operands.append(closing.apply("arith.addi", counter, step))
    body.ops[-1:-1] = closing.ops
    return counter


def _tie_counters_to_their_loops(kernel: Kernel) -> None:
    loops = [op for op in walk(kernel.body) if op.name == "scf.for" and not op.attributes.get("unsignedCmp")]
    if not loops:
        return
    graph, replacements = Graph(kernel.body, _feeds), {}
    for loop in loops:
        for value in loop.operands[0], loop.operands[2]:
            graph.outputs[value].append(loop.regions[0][0].arguments[0])
            graph.inputs[loop.regions[0][0].arguments[0]].append(value)
    suspects = graph.downstream(_find_narrow(kernel)) & _find_addresses(kernel, graph)
    for loop in loops:
        (start, _, step), arguments = loop.operands[:3], loop.regions[0][0].arguments
        if arguments[0] in suspects:
            counter, arguments[0] = arguments[0], Value(start.type)
            replacements[counter] = _count_by_steps(loop) if step in suspects else _count_from_start(loop)
            replacements[counter].name = counter.name
    substitute(kernel.body, replacements)


class _Traces(Companions):
    def type_for(self, value: Value) -> Type:
        return I64

    def get(self, builder: Builder, value: Value) -> Value:
        return builder.value("san.trace", [value], I64)

    def after(self, builder: Builder, op: Op) -> None:
        if _mixes_lanes(op):
            self.found[op.result] = builder.value("san.trace_across", op.operands, I64, original=op)


def track_wraps(kernel: Kernel) -> Wraps:
    _tie_counters_to_their_loops(kernel)
    graph, narrow = Graph(kernel.body, _feeds), _find_narrow(kernel)
    traces = _Traces(graph.downstream(narrow) & _find_addresses(kernel, graph))
    traces.add_to(kernel.body)
    # Past control flow or a mixing of lanes, a value that leads to no address is taken as it comes.
    mixed = {op.result for op in walk(kernel.body) if _mixes_lanes(op)}
    for value in (graph.senders.keys() | mixed) - traces.found.keys():
        for sent in graph.inputs[value]:
            graph.outputs[sent].remove(value)
    return Wraps(graph.downstream([*(set(narrow) - mixed), *traces.found]), traces.found)
