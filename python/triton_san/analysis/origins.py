"""Finds the tensor that each pointer comes from.

Mostly that is known before the kernel runs. Where a select or a branch decides, the pointer gets a
companion that holds the answer for each lane. Each access is left with the attribute `origins`, the set
of possible answers, and the operand `origin`.
"""

from collections import defaultdict

from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.analysis.flow import Companions, Graph
from triton_san.ir.core import Builder, Kernel, Op, Value
from triton_san.ir.traits import Trait, names_of
from triton_san.ir.types import Type

_KEEPS_ORIGIN = names_of(Trait.KEEPS_ORIGIN)
_MOVES_LANES = names_of(Trait.MOVES_LANES)


def _pointer_operands(op: Op) -> list[Value]:
    return [value for value in op.operands if value.type.is_pointer] if op.name in _KEEPS_ORIGIN + _MOVES_LANES else []


class _Origins(Companions):
    def __init__(self, possible: dict[Value, set[int]]) -> None:
        super().__init__({value for value, origins in possible.items() if len(origins) > 1})
        self.possible = possible

    def type_for(self, value: Value) -> Type:
        return value.type.of("i16")

    def get(self, builder: Builder, value: Value) -> Value:
        if value in self.found:
            return self.found[value]
        return builder.constant(self.type_for(value), min(self.possible[value], default=UNKNOWN_ORIGIN))

    def before(self, builder: Builder, op: Op) -> None:
        if op.name == "san.access":
            op.attributes["origins"] = frozenset(self.possible[op.named["pointer"]] or {UNKNOWN_ORIGIN})
            op.named["origin"] = self.get(builder, op.named["pointer"])

    def after(self, builder: Builder, op: Op) -> None:
        operands = [self.get(builder, value) if value.type.is_pointer else value for value in op.operands]
        if op.name in _KEEPS_ORIGIN:
            self.found[op.result] = operands[0]
        else:
            self.found[op.result] = builder.value(op.name, operands, self.type_for(op.result), **op.attributes)


def possible_origins(kernel: Kernel) -> dict[Value, set[int]]:
    graph = Graph(kernel.body, _pointer_operands)
    tensors = kernel.tensors
    strangers = [
        value
        for value in {*graph.inputs, *graph.outputs}
        if value.type.is_pointer
        and not graph.inputs.get(value)
        and value not in tensors
        and not value.made_by("ub.poison")
    ]
    possible: dict[Value, set[int]] = defaultdict(set)
    for origin, roots in [*((index, [tensor]) for index, tensor in enumerate(tensors)), (UNKNOWN_ORIGIN, strangers)]:
        for value in graph.downstream(roots):
            possible[value].add(origin)
    return possible


def track_origins(kernel: Kernel) -> None:
    _Origins(possible_origins(kernel)).add_to(kernel.body)
