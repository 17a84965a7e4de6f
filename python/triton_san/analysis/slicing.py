"""Cuts a kernel down to what decides its addresses, for a launch in which some tensors are hollow.

An access that moves no data gets the attribute `judged_only`, and one that would load hollow data gives zeros. A store
is an *effect*, and really happens, if a later launch may depend on it: it goes to a tensor that has memory, and holds
integers, or floats that owe nothing to hollow data.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from triton_san.abi import UNKNOWN_ORIGIN, Operation
from triton_san.analysis.dependence import Dependence, Node
from triton_san.analysis.flow import accesses, find_channels
from triton_san.analysis.origins import possible_origins
from triton_san.analysis.proof.memory import Change
from triton_san.hooks.storages import Contents
from triton_san.ir.core import Builder, Kernel, Op, Region, Stack, Value, constant_of, walk
from triton_san.ir.rewrite import rewrite
from triton_san.ir.traits import CONTROL, Trait, names_of
from triton_san.ir.types import BOOL, Type

_OF_ADDRESSES = ("san.descriptor", "san.buffer_index")
_CLAIMS = ("tile.assert", "san.assume", "san.hint", *_OF_ADDRESSES)
_JUDGED_BY_SECOND_OPERAND = (*names_of(Trait.DIVIDES), "arith.shli", "arith.shrsi", "arith.shrui")
_CONVERSIONS = "extsi extui trunci extf truncf sitofp uitofp fptosi fptoui bitcast mulf muli andi"
_KEEP_ZERO = (*(f"arith.{name}" for name in _CONVERSIONS.split()), "san.view", "tile.fp_to_fp", "math.absf")
_OPAQUE = set(names_of(Trait.VARIES)) - {"san.access"}  # inline PTX can ask for its program itself
_IDEMPOTENT = [f"arith.{name}" for name in ("addf", "addi", "maxnumf", "minnumf", "maxsi", "minsi")]


@dataclass(frozen=True)
class Argument:
    contents: Contents
    holds_floats: bool
    storage: int  # the first origin that has the same one


class SliceAnalysis:
    """How hollow data flows through a kernel. Pointers of unknown origin may reach hollow floats and bytes."""

    def __init__(self, kernel: Kernel, arguments: Sequence[Argument]) -> None:
        self.kernel, self._arguments, self._graph = kernel, arguments, Dependence(kernel.body)
        possible = possible_origins(kernel)
        self._origins = {op: possible[op.named["pointer"]] or {UNKNOWN_ORIGIN} for op in accesses(kernel.body)}
        writes = [op for op in self._origins if op.attributes["operation"].writes]

        self.left_untrue: set[int] = set()  # the storages whose values this launch makes untrue
        while True:
            self._sources = [op for op in self._origins if op.results and self._touches_hollow(op)]
            self._guessed = self._graph.downstream(op.result for op in self._sources)
            left_untrue = self._storages(op for op in writes if op in self._guessed or self._touches_hollow(op))
            if left_untrue == self.left_untrue:
                break
            self.left_untrue = left_untrue
        self.effects = [op for op in writes if self._is_effect(op)]
        self.changed = self._storages(self.effects)
        self.are_effects_guessed = self._guessed.issuperset(self.effects)

    def _targets(self, access: Op) -> list[Argument]:
        type = access.named["pointer"].type.pointee
        assert type
        is_bulk = type.is_float or type.size == 1
        stranger = Argument(Contents.NOTHING if is_bulk else Contents.REAL, type.is_float, UNKNOWN_ORIGIN)
        return [stranger if origin == UNKNOWN_ORIGIN else self._arguments[origin] for origin in self._origins[access]]

    def _storages(self, ops: Iterable[Op]) -> set[int]:
        return {target.storage for op in ops for target in self._targets(op) if target.contents != Contents.NOTHING}

    def _touches_hollow(self, access: Op) -> bool:
        return any(target.contents or target.storage in self.left_untrue for target in self._targets(access))

    def _is_effect(self, write: Op) -> bool:
        return all(
            target.contents != Contents.NOTHING and not (target.holds_floats and target.storage in self.left_untrue)
            for target in self._targets(write)
        )

    def _reads_memory(self, access: Op) -> bool:
        is_load = not access.attributes["operation"].writes
        return is_load and any(target.contents != Contents.NOTHING for target in self._targets(access))

    def change_to(self, storage: int) -> Change:
        def counts(op: Op) -> bool:
            value = op.named["value"]
            return op.attributes["operation"] == Operation.ADD and value.type.bits >= 32 and constant_of(value) == 1

        effects = [op for op in self.effects if self._storages([op]) & {storage, UNKNOWN_ORIGIN}]
        return Change.NONE if not effects else Change.COUNTS if all(map(counts, effects)) else Change.ANY

    def guessed_accesses(self) -> list[Stack]:
        """Those that happen, or go where they do, because of hollow data."""
        return [op.stack for op in self._origins if not self._guessed.isdisjoint(self._graph.steering(op))]

    def guessed_values(self) -> set[Stack]:
        """The operations about whose values a check would be misled."""

        def is_guessed(op: Op) -> bool:
            if op.name in _JUDGED_BY_SECOND_OPERAND:
                return not self._guessed.isdisjoint([op.operands[1], *self._graph.deciders.get(op, ())])
            return not self._guessed.isdisjoint([op, *op.results])

        return {op.stack for op in walk(self.kernel.body) if is_guessed(op)}

    def entangled(self) -> set[Stack]:
        """The operations that depend on the launch's own effects, so that no program of them can be run alone."""
        reads = [op.result for op in self._origins if op.results and self._storages([op]) & self.changed]
        after = self._graph.downstream(reads)
        return {
            op.stack
            for op in walk(self.kernel.body)
            if not after.isdisjoint(self._graph.steering(op) if op in self._origins else [op])
        }

    def _is_worth_keeping(self, claim: Op) -> bool:
        """An assertion on hollow data is no finding, but it still guards the addresses that come from that data."""
        if claim not in self._guessed or claim.name in _OF_ADDRESSES:
            return True
        steering = self._graph.upstream(node for op in self._origins for node in self._graph.steering(op))
        shared = steering & self._graph.upstream(claim.operands)
        return claim.name == "tile.assert" and any(source.result in shared for source in self._sources)

    def cut(self, judged: Collection[Stack] | None, with_effects: bool) -> Kernel:
        """Changes the kernel. It keeps the accesses and hints at the places `judged`, or else all."""
        body, effects = self.kernel.body, set(self.effects if with_effects else ())
        skipped = set() if with_effects else self.entangled()
        roots = effects | {
            op
            for op in walk(body)
            if op.name == "san.access" or (op.name in _CLAIMS and self._is_worth_keeping(op))
            if op.stack not in skipped and (judged is None or op.stack in judged or op.name == "tile.assert")
        }
        folder = _Zeros()

        def cut_access(builder: Builder, op: Op) -> list[Value] | None:
            if "judged_only" in op.attributes or op in effects or self._reads_memory(op):
                return None
            named = {
                role: value if role in ("pointer", "mask") else _zero(builder, value.type)
                for role, value in op.named.items()
            }
            judge = builder.op(op.name, [], [one.type for one in op.results], **op.attributes, judged_only=True)
            judge.named = named
            if op in roots:
                roots.add(judge)
            return [folder.loaded(builder, op) for _ in op.results]

        rewrite(body, {"san.access": cut_access, **dict.fromkeys(folder.NAMES, folder.fold)})
        needed = Dependence(body).upstream(roots)
        for op in accesses(body):
            if not op.attributes["operation"].writes and needed.isdisjoint(op.results):
                op.attributes["judged_only"] = True
        _keep_only(body, needed)
        return self.kernel


def _zero(builder: Builder, type: Type) -> Value:
    if type.is_pointer:
        return builder.value("tile.int_to_ptr", [builder.constant(type.of("i64"), 0)], type)
    return builder.constant(type, 0)


class _Zeros:
    """Works out at compile time what follows from the zeros of hollow data, such as any product with them."""

    NAMES = (*_KEEP_ZERO, *_IDEMPOTENT, "tile.dot", "tile.dot_scaled", "tile.reduce")

    def __init__(self) -> None:
        self._zeros: set[Value] = set()

    def _new(self, builder: Builder, type: Type) -> Value:
        self._zeros.add(zero := _zero(builder, type))
        return zero

    def loaded(self, builder: Builder, load: Op) -> Value:
        zero, other = self._new(builder, load.result.type), load.named.get("other")
        return builder.select(load.named["mask"], zero, other) if other and constant_of(other) != 0 else zero

    def fold(self, builder: Builder, op: Op) -> Value | None:
        is_zero = [operand in self._zeros for operand in op.operands]
        if op.name.startswith("tile.dot"):
            return op.operands[2] if any(is_zero[:2]) else None
        if op.name == "tile.reduce":
            is_plain = len(op.results) == 1 and all(one.name in _IDEMPOTENT for one in op.regions[0][0].ops[:-1])
            return self._new(builder, op.result.type) if is_plain and len(op.regions[0]) == 1 and all(is_zero) else None
        return self._new(builder, op.result.type) if (any if op.name in _KEEP_ZERO else all)(is_zero) else None


def _keep_only(body: Region, needed: set[Node]) -> None:
    for channel in find_channels(body):
        is_dead = [needed.isdisjoint(received) for _, received in channel.slots()]
        for _, values in (*channel.senders, *channel.receivers) if is_dead else ():
            slots = zip(values[-channel.width :], is_dead, strict=True)
            values[-channel.width :] = [value for value, dead in slots if not dead]
    _drop_operations(body, needed)


def _drop_operations(region: Region, needed: set[Node]) -> None:
    for block in region:
        *ops, last = block.ops
        block.ops = [op for op in ops if op in needed]
        if last.name == "cf.cond_br" and last not in needed:  # nothing that is left comes after it
            last.operands = [Builder(block.ops, last.stack).constant(BOOL, 0)]
        block.ops.append(last)
        for op in block.ops:
            for inner in op.regions if op.name in CONTROL else ():
                _drop_operations(inner, needed)


def _axes_asked(nodes: Iterable[Node]) -> set[int]:
    return {op.attributes["axis"] for op in nodes if isinstance(op, Op) and op.name == "tile.get_program_id"}


def table_axes(sliced: Kernel, graph: Dependence) -> set[int]:
    """The axes of the grid that choose what a program loads."""
    pointers = [
        op.named["pointer"] for op in accesses(sliced.body) if op.results and "judged_only" not in op.attributes
    ]
    return _axes_asked(graph.upstream(pointers))


def idle_axes(sliced: Kernel, graph: Dependence, place: Stack) -> list[int]:
    """The axes of the grid along which all programs do the same at one place."""
    ops = list(walk(sliced.body))
    found = graph.upstream(op for op in ops if op.stack == place or op.name == "tile.assert")
    needed = [op for op in ops if op in found]
    if not any(op.stack == place for op in needed) or any(op.name in _OPAQUE for op in needed):
        return []
    return sorted({0, 1, 2} - _axes_asked(needed))
