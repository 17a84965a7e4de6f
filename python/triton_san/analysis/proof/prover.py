"""Walks a kernel once for a batch of boxes, and lists what it could not prove in each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy

from triton_san.abi import UNKNOWN_ORIGIN, Seen
from triton_san.analysis.proof import claims, loops
from triton_san.analysis.proof.arithmetic import FLAG_RULES, RULES, combine_lanes, literal
from triton_san.analysis.proof.forms import Form, between, choose
from triton_san.analysis.proof.memory import Change, TensorBounds, may_leave_all
from triton_san.analysis.proof.numbers import Flags, Numbers, negate, some
from triton_san.analysis.proof.values import (
    UNDECIDED_ORIGIN,
    Integer,
    Known,
    Path,
    Truth,
    anything,
    merge,
    type_range,
    unknown,
)
from triton_san.ir.core import Block, Kernel, Op, Region, Stack, Value, walk
from triton_san.ir.traits import Trait, names_of

_DIVISIONS = names_of(Trait.DIVIDES)
_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui")
_ALWAYS = Truth(may_fail=False)

Exit = tuple[Path, list[Known]]


@dataclass(frozen=True)
class Doubt:
    """Something that may go wrong. `name` is that of the runtime's fault, or of the taint rule."""

    name: str
    stack: Stack
    cause: Stack = ()  # of a wrap


@dataclass(frozen=True)
class Inputs:
    """All that the prover knows of a launch."""

    grid: tuple[int, int, int]
    words: Sequence[int]  # one for each parameter
    tensors: Sequence[TensorBounds | None]  # by origin
    allocations: Sequence[range] = ()  # where a pointer of unknown origin may go


@dataclass(frozen=True)
class Proof:
    doubts: dict[Doubt, Flags]  # the boxes in which each remains
    unreached: set[Block]  # by any program
    accesses: dict[Stack, Seen]  # what may happen at each


class Prover:
    def __init__(self, inputs: Inputs, first: Sequence[Numbers], last: Sequence[Numbers]) -> None:
        self.inputs = inputs
        self.position = [Integer(between(*ends)) for ends in zip(first, last, strict=True)]
        self.known: dict[Value, Known] = {}
        self.distances: dict[Value, Integer] = {}  # of a loop's result from its first value
        self.doubts: dict[Doubt, Flags] = {}
        self.reached: set[Block] = set()
        self.accesses: dict[Stack, Seen] = defaultdict(lambda: Seen(0))
        self._is_rehearsal = False

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Nothing is judged in it."""
        outer, self._is_rehearsal = self._is_rehearsal, True
        yield
        self._is_rehearsal = outer

    def _doubt(self, name: str, op: Op, flags: Flags, cause: Stack = ()) -> None:
        if not self._is_rehearsal and some(flags):
            doubt = Doubt(name, op.stack, cause)
            self.doubts[doubt] = self.doubts.get(doubt, False) | flags

    def run_block(self, block: Block, path: Path) -> Path | None:
        """The path at its terminator, or None if no program comes here."""
        if not some(path.reached):
            return None
        if not self._is_rehearsal:
            self.reached.add(block)
        for op in block.ops[:-1]:
            if op.name == "tile.assert":  # a program that fails it stops
                self._doubt("assertion", op, path.reached & self.known[op.operands[0]].may_fail)
                truth = self.known[op.operands[0]]
                path = path.given(Truth(truth.may_hold, if_holds=() if op.operands[0].type.shape else truth.if_holds))
            else:
                self.known.update(
                    zip(op.results, _STATEMENTS.get(op.name, Prover._compute)(self, op, path), strict=True)
                )
        return path

    def run_region(self, region: Region, path: Path) -> list[Exit]:
        arrivals: dict[Block, list[Exit]] = defaultdict(list)
        exits = []
        for block in region:
            if block is not region[0]:
                if not (sources := arrivals[block]):
                    continue
                self.known.update(zip(block.arguments, _merge_exits(block.arguments, sources), strict=True))
                shared = (fact for fact in sources[0][0].facts if all(fact in other.facts for other, _ in sources))
                path = Path(reduce(or_, (source.reached for source, _ in sources)), tuple(shared))
            if not (end := self.run_block(block, path)):
                continue
            last = block.ops[-1]
            if not last.successors:
                exits.append((end, [self.known[value] for value in last.operands]))
            truth = self.known[last.operands[0]] if last.name == "cf.cond_br" else _ALWAYS
            for successor, taken in zip(last.successors, (truth, ~truth), strict=False):
                arrivals[successor.block].append((end.given(taken), [self.known[one] for one in successor.operands]))
        return exits

    def _branch(self, op: Op, path: Path) -> list[Known]:
        truth = self.known[op.operands[0]] if op.operands else _ALWAYS
        sides = zip(op.regions, (truth, ~truth), strict=False)
        exits = [exit for region, taken in sides for exit in self.run_region(region, path.given(taken))]
        return _merge_exits(op.results, exits)

    def _compute(self, op: Op, path: Path) -> list[Known]:
        operands = [self.known[operand] for operand in op.operands]
        if op.name in ("tile.reduce", "tile.scan", "tile.gather"):
            return combine_lanes(op, path, operands)
        rule = (FLAG_RULES if operands and isinstance(operands[-1], Truth) else RULES).get(op.name)
        if not rule or any(operand is None for operand in operands) or op.result.type.is_float:
            return [unknown(result.type) for result in op.results]
        if op.name in _DIVISIONS:
            divisor = operands[1].real(op.result.type)
            self._doubt("division", op, path.may_leave(divisor, 1.0, numpy.inf) & (divisor.high >= 0))
        elif op.name in _SHIFTS:
            self._doubt("shift", op, path.may_leave(operands[1].real(op.result.type), 0.0, op.result.type.bits - 1.0))
        return [rule(op, path, *operands)]

    def _hint(self, op: Op, path: Path) -> list[Known]:
        value, type = self.known[op.operands[0]], op.operands[0].type
        self._doubt("false-hint", op, path.reached & (type.bits == 1 or claims.may_be_false(op, value.real(type))))
        return []

    def _assume(self, op: Op, path: Path) -> list[Known]:
        self._doubt("false-assumption", op, path.reached & self.known[op.operands[0]].may_fail)
        return []

    def _descriptor(self, op: Op, path: Path) -> list[Known]:
        forms = [self.known[operand].real(operand.type) for operand in op.operands]
        for name, flags in claims.descriptor_flaws(op, forms, path):
            self._doubt(name, op, path.reached & flags)
        return []

    def _buffer_index(self, op: Op, path: Path) -> list[Known]:
        self._doubt("buffer-index", op, path.reached & self.known[op.operands[0]].may_hold)
        return []

    def _by_tensor(self, pointer: Integer, path: Path) -> Iterator[tuple[int, TensorBounds | None, Path]]:
        origins = (
            numpy.unique(pointer.origin).tolist() if isinstance(pointer.origin, numpy.ndarray) else [pointer.origin]
        )
        for origin in map(int, origins):
            tensor = self.inputs.tensors[origin] if origin >= 0 else None
            yield origin, tensor, Path(path.reached & (pointer.origin == origin), path.facts)

    def _judge(self, op: Op, pointer: Integer, size: int, active: Path) -> None:
        """A lane that has wrapped is that fault and no other, so the exact address will do for the rest."""
        for cause, flags in pointer.wraps.items():
            self._doubt("integer-overflow", op, active.reached & flags, cause)
        self._doubt("misaligned-access", op, active.reached & negate(pointer.form.is_multiple_of(size)))
        for origin, tensor, path in self._by_tensor(pointer, active):
            if tensor:
                self._doubt("out-of-bounds", op, tensor.may_leave_storage(pointer.form, size, path))
                self._doubt("outside-view", op, tensor.may_leave_view(pointer.form, size, path))
            elif origin == UNDECIDED_ORIGIN:
                self._doubt("out-of-bounds", op, path.reached)
                self._doubt("outside-view", op, path.reached)
            else:
                self._doubt("out-of-bounds", op, may_leave_all(self.inputs.allocations, pointer.form, size, path))

    def _load(self, op: Op, pointer: Integer, active: Path) -> Known:
        type = op.result.type
        if type.is_float or type.bits == 1:
            return unknown(type)
        form = anything(type)
        for _, tensor, path in self._by_tensor(pointer, active):
            is_read = path.reached & negate(pointer.may_have_wrapped)
            if tensor and tensor.change is not Change.ANY and some(is_read):
                low, high = tensor.read(pointer.form, type.size, path)
                form = choose(is_read, between(low, type_range(type)[1] if tensor.change else high, type.lanes), form)
        return Integer(form, origin=UNKNOWN_ORIGIN)

    def _access(self, op: Op, path: Path) -> list[Known]:
        pointer, mask = self.known[op.named["pointer"]], self.known[op.named["mask"]] if "mask" in op.named else _ALWAYS
        active, type = path.given(mask), (op.results[0] if op.results else op.named["value"]).type
        if not self._is_rehearsal:
            self._judge(op, pointer, type.size, active)
            self.accesses[op.stack] |= Seen.REACHED | Seen.MASKED_OFF * some(path.reached & mask.may_fail)
        if not op.results or op.attributes.get("judged_only"):
            return [None] * len(op.results)
        if "other" not in op.named:
            self._doubt("masked", op, path.reached & mask.may_fail)
        other = self.known[op.named["other"]] if "other" in op.named else literal(type, 0)
        return [merge(type, [(active, self._load(op, pointer, active)), (path.given(~mask), other)])]


def _merge_exits(values: list[Value], exits: list[Exit]) -> list[Known]:
    return [merge(value.type, [(path, sent[index]) for path, sent in exits]) for index, value in enumerate(values)]


_STATEMENTS: dict[str, Callable[[Prover, Op, Path], list[Known]]] = {
    "scf.for": loops.run_for,
    "scf.while": loops.run_while,
    "scf.if": Prover._branch,
    "san.call": Prover._branch,
    "san.fork": Prover._branch,
    "san.access": Prover._access,
    "san.hint": Prover._hint,
    "san.assume": Prover._assume,
    "san.descriptor": Prover._descriptor,
    "san.buffer_index": Prover._buffer_index,
    "tile.get_program_id": lambda prover, op, _: [prover.position[op.attributes["axis"]]],
    "tile.get_num_programs": lambda prover, op, _: [Integer(Form(float(prover.inputs.grid[op.attributes["axis"]])))],
}


def prove(kernel: Kernel, inputs: Inputs, first: Sequence[Numbers], last: Sequence[Numbers]) -> Proof:
    """`first` and `last` hold the corners of the boxes, with `Numbers` for each axis.

    The kernel is as its front end made it, or a slice of that. It is not changed.
    """
    prover, origins = Prover(inputs, first, last), {tensor: origin for origin, tensor in enumerate(kernel.tensors)}
    for parameter, word in zip(kernel.parameters, inputs.words, strict=True):
        known = literal(parameter.type, word)
        prover.known[parameter] = Integer(known.form, origin=origins[parameter]) if parameter in origins else known
    prover.run_region(kernel.body, Path())
    blocks = {*kernel.body, *(block for op in walk(kernel.body) for region in op.regions for block in region)}
    return Proof(prover.doubts, blocks - prover.reached, prover.accesses)
