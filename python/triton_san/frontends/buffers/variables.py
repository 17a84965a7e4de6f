"""Variables that a front end sets and gets, and the pass that turns them into values carried through control flow."""

from __future__ import annotations

from dataclasses import dataclass

from triton_san.analysis.flow import Graph, find_channels
from triton_san.ir.core import Block, Builder, Op, Region, Value, constant_of, substitute, walk
from triton_san.ir.traits import CONTROL, OPERATIONS, Role
from triton_san.ir.types import Type

_GET, _SET = "variable.get", "variable.set"
_LEADING_OPERANDS = {"scf.for": 3, "scf.if": 1, "scf.condition": 1, "cf.cond_br": 1}  # the others are passed on
_PASSING = (*CONTROL, "scf.yield", "scf.condition", "san.return", "cf.br", "cf.cond_br")


@dataclass(frozen=True, eq=False)
class Variable:
    """It lives from its first `set` to the end of that block."""

    type: Type
    only_rises: bool = False  # flags that are never cleared

    def get(self, builder: Builder) -> Value:
        return builder.value(_GET, [], self.type, variable=self)

    def set(self, builder: Builder, value: Value) -> None:
        builder.op(_SET, [value], variable=self)


Values = dict[Variable, Value]


def _is_settled(variable: Variable, value: Value) -> bool:
    return variable.only_rises and bool(constant_of(value))


def _fold(builder: Builder, op: Op) -> Value | None:
    """Mostly it is known that the whole of a buffer has been written, and then nothing is left of its flags."""
    if op.name == "san.buffer_read" and constant_of(op.operands[1]):
        return op.operands[0]
    if op.name == "arith.ori" and op.result.type.bits == 1 and any(map(constant_of, op.operands)):
        return builder.constant(op.result.type, 1)
    if op.name == "tile.gather" and (bits := constant_of(op.operands[0])) is not None:
        return builder.constant(op.result.type, bits)
    return None


def _surely_runs(op: Op) -> bool:
    """Whether one of an operation's regions does, and the last thing that it runs is one of them."""
    if op.name != "scf.for":
        return op.name == "scf.if"
    first, end = map(constant_of, op.operands[:2])
    return first is not None and end is not None and first < end


class _Promotion:
    def __init__(self) -> None:
        self.replacements: dict[Value, Value] = {}

    def region(self, region: Region, values: Values, passed: list[Variable]) -> list[Values]:
        """Adds the `passed` variables to each exit. Returns the values at the exits."""
        exits = []
        entries = {region[0]: dict(values)}
        for block in region:
            values = entries.get(block, values)
            self._block(block, values)
            end = block.ops[-1]
            for successor in end.successors:
                if successor.block not in entries:
                    entries[successor.block] = {variable: Value(variable.type) for variable in values}
                    successor.block.arguments += entries[successor.block].values()
                for variable in entries[successor.block]:
                    if variable not in values:  # it was made on the other path alone, and so is not used again
                        values[variable] = Builder([], end.stack).constant(variable.type, 0)
                        block.ops.insert(-1, values[variable].op or end)
                    successor.operands.append(values[variable])
            if not end.successors:
                end.operands += [values[variable] for variable in passed]
                exits.append(values)
        return exits

    def _block(self, block: Block, values: Values) -> None:
        ops, block.ops = block.ops, []
        for op in ops:
            op.operands[:] = [self.replacements.get(value, value) for value in op.operands]
            builder = Builder(block.ops, op.stack)
            if op.name == _GET:
                self.replacements[op.result] = values[op.attributes["variable"]]
            elif op.name == _SET:
                values[op.attributes["variable"]] = op.operands[0]
            elif folded := _fold(builder, op):
                self.replacements[op.result] = folded
            else:
                block.ops.append(op)
                if op.name in CONTROL:
                    self._control(builder, op, values)

    def _control(self, builder: Builder, op: Op, values: Values) -> None:
        assigned = {inner.attributes["variable"] for part in op.regions for inner in walk(part) if inner.name == _SET}
        carried = [one for one, value in values.items() if one in assigned and not _is_settled(one, value)]
        is_loop = op.name in ("scf.for", "scf.while")
        op.operands += [values[variable] for variable in carried] * is_loop
        exits = []
        for region in op.regions:
            if not region:
                region.append(Block([], [Op("scf.yield")]))
            arguments = {variable: Value(variable.type) for variable in carried if is_loop}
            region[0].arguments += arguments.values()
            exits += self.region(region, values | arguments, carried)
        for variable in carried:
            values[variable] = op.add_result(variable.type)
            if _surely_runs(op) and all(_is_settled(variable, exit[variable]) for exit in exits):
                values[variable] = builder.constant(variable.type, 1)


def _remove_unused(body: Region) -> None:
    """A loop needn't carry a buffer that each iteration fills anew."""

    def is_needed(op: Op) -> bool:
        roles = (Role.EFFECT, Role.CLAIM, Role.CONTROL, Role.TERMINATOR)
        return (
            op.name not in OPERATIONS or OPERATIONS[op.name].role in roles or op.name == "tile.elementwise_inline_asm"
        )

    roots = (
        op.operands[: _LEADING_OPERANDS.get(op.name, 0)] if op.name in _PASSING else op.inputs
        for op in walk(body)
        if is_needed(op)
    )
    live = Graph(body, lambda op: op.inputs).upstream(value for values in roots for value in values)
    for channel in find_channels(body):
        used = [not live.isdisjoint(received) for _, received in channel.slots()]
        for _, values in channel.senders + channel.receivers:
            start = len(values) - channel.width
            values[start:] = [value for value, keep in zip(values[start:], used, strict=True) if keep]
    for region in [body, *(region for op in walk(body) for region in op.regions)]:
        for block in region:
            block.ops = [op for op in block.ops if is_needed(op) or not live.isdisjoint(op.results)]


def promote_variables(body: Region) -> None:
    promotion = _Promotion()
    promotion.region(body, {}, [])
    substitute(body, promotion.replacements)
    _remove_unused(body)
