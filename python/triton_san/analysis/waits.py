"""Finds the loops that may wait on memory, and what would show that one is getting somewhere.

A `while` loop is idle when an iteration sees the same values as the one before, among those that its
exit depends on. A counter of spins or a growing delay is not among them; a bound on the tries is.
Such a loop gets the attribute `progress`, a set of those values, and its reads get `waited`.
"""

from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.analysis.flow import closure, find_senders
from triton_san.ir.core import Kernel, Op, Region, Value, walk
from triton_san.ir.traits import Trait, names_of

_CHANGING = names_of(Trait.VARIES)


class _Loop:
    def __init__(self, op: Op, senders: dict[Value, list[Value]]) -> None:
        self.op = op
        self.senders = senders
        self.deciders: dict[Op, list[Value]] = {}  # the values that decide whether an operation runs
        self.owners: dict[Value, Op] = {}  # of each value that the loop defines
        for region in op.regions:
            self._enter(op, region, [])
        self.relevant = self.slice([op.regions[0][-1].ops[-1].operands[0]])

    def _enter(self, owner: Op, region: Region, deciders: list[Value]) -> None:
        for block in region:
            self.owners.update(dict.fromkeys(block.arguments, owner))
            for op in block.ops:
                self.deciders[op] = deciders
                self.owners.update(dict.fromkeys(op.results, op))
                for inner in op.regions:
                    self._enter(op, inner, deciders + self._conditions(op))

    @staticmethod
    def _conditions(op: Op) -> list[Value]:
        exits = [block.ops[-1] for region in op.regions for block in region]
        tests = [exit.operands[0] for exit in exits if exit.name in ("scf.condition", "cf.cond_br")]
        return tests + {"scf.for": op.operands[:3], "scf.if": op.operands}.get(op.name, [])

    def _dependencies(self, value: Value) -> list[Value]:
        owner = self.owners.get(value)
        if owner is None or owner is self.op:
            return self.senders[value] if owner else []
        nested = [value for region in owner.regions for op in walk(region) for value in op.inputs]
        direct = self.senders[value] if value in self.senders else owner.inputs + nested
        return direct + self._conditions(owner) + self.deciders[owner]

    def slice(self, values: list[Value]) -> set[Value]:
        return closure(values, self._dependencies)

    def accesses(self) -> list[Op]:
        return [op for op in self.deciders if op.name == "san.access"]

    def reads(self) -> list[Op]:
        return [op for op in self.accesses() if not self.relevant.isdisjoint(op.results)]


def mark_waits(kernel: Kernel) -> None:
    whiles = [op for op in walk(kernel.body) if op.name == "scf.while"]
    senders = find_senders(kernel.body) if whiles else {}
    loops = [loop for loop in (_Loop(op, senders) for op in whiles) if loop.reads()]
    waited = {origin for loop in loops for read in loop.reads() for origin in read.attributes["origins"]}
    for loop in loops:
        for read in loop.reads():
            read.attributes["waited"] = True
        # Whatever leads to a write that could end a wait, this one or another program's, counts too.
        for write in loop.accesses():
            origins = write.attributes["origins"]
            if write.attributes["operation"].writes and (waited & origins or UNKNOWN_ORIGIN in waited | origins):
                loop.relevant |= loop.slice(write.inputs + loop.deciders[write])
        changing = [result for op in loop.deciders if op.name in _CHANGING for result in op.results]
        loop.op.attributes["progress"] = loop.relevant.intersection(loop.op.regions[0][0].arguments + changing)
