"""What each operation and value needs, through data and through control flow."""

from collections import defaultdict
from collections.abc import Iterable

from triton_san.analysis.flow import find_senders
from triton_san.ir.core import Block, Op, Region, Value, walk
from triton_san.ir.traits import CONTROL

Node = Op | Value


def _conditions(op: Op) -> list[Value]:
    if op.name == "scf.while":
        return op.regions[0][-1].ops[-1].operands[:1]
    return op.operands[:3] if op.name == "scf.for" else op.operands


def _reach(start: Iterable[Node], edges: dict[Node, list[Node]]) -> set[Node]:
    found = set(start)
    pending = list(found)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found


class Dependence:
    """A loop or a branch stands for the decision to run its regions, and a `cf.cond_br` for the blocks after it."""

    def __init__(self, body: Region) -> None:
        self._senders = find_senders(body)
        self.needs: dict[Node, list[Node]] = {}
        self.deciders: dict[Op, list[Node]] = {}  # of whether it runs
        self._visit(body, [])
        self._tie_partitions(list(walk(body)))
        self._feeds: dict[Node, list[Node]] = defaultdict(list)
        for node, needs in self.needs.items():
            for need in needs:
                self._feeds[need].append(node)

    def _visit(self, region: Region, outer: list[Node]) -> None:
        jumps: dict[Block, set[Op]] = defaultdict(set)
        for block in region:
            deciders = [*outer, *jumps[block]]
            self.needs.update({value: [*self._senders.get(value, ()), *deciders] for value in block.arguments})
            for op in block.ops:
                self.deciders[op] = deciders
                if op.name in CONTROL:
                    self.needs[op] = [*_conditions(op), *deciders]
                    inner = [block.ops[-1] for part in op.regions for block in part if block.ops[-1].successors[1:]]
                    self.needs.update({value: [*self._senders[value], op, *inner] for value in op.results})
                    for part in op.regions:
                        self._visit(part, [op])
                    continue
                nested = [value for part in op.regions for one in walk(part) for value in one.inputs]
                self.needs[op] = [*op.operands, *op.named.values(), *nested, *deciders]
                self.needs.update({value: [op] for value in op.results})
                for successor in op.successors:
                    jumps[successor.block] |= jumps[block] | ({op} if op.operands else set())

    def _tie_partitions(self, ops: list[Op]) -> None:
        """What one partition reads depends on the others' writes, and on every wait and signal."""
        events = [op for op in ops if op.name == "san.async"]
        for op in ops:
            if op.name == "san.fork":
                self.needs[op] += events
            elif op.name == "san.poke":
                self.needs[op.operands[0]].append(op)

    def upstream(self, nodes: Iterable[Node]) -> set[Node]:
        return _reach(nodes, self.needs)

    def downstream(self, nodes: Iterable[Node]) -> set[Node]:
        return _reach(nodes, self._feeds)

    def steering(self, access: Op) -> list[Node]:
        """What decides whether an access happens, and where."""
        return [*(access.named[role] for role in ("pointer", "mask") if role in access.named), *self.deciders[access]]
