"""The state of one kernel's translation, and the tables of rules for TileLang's nodes and intrinsics."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar

from triton_san.abi import Async
from triton_san.frontends.buffers.tiles import Axes, Tile, TileAxis, Tiles
from triton_san.frontends.tilelang.barriers import Barriers
from triton_san.frontends.tilelang.dtypes import DType, parse_dtype
from triton_san.frontends.tilelang.partitions import PartitionPlan
from triton_san.frontends.tilelang.sources import Sources, chain_of
from triton_san.ir.core import Block, UnsupportedError, Value
from triton_san.ir.types import Type

Node = Any  # of TVM's IR
Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[[Context, Node], Any]] = {}  # by the name of a node's class, or of an intrinsic


def rule(*names: str) -> Callable[[Rule], Rule]:
    """`rule(context, node)` translates a statement, or gives the tile of an expression."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def kind_of(node: Node) -> str:
    name = type(node).__name__
    return str(getattr(node.op, "name", "a call of another function")) if name == "Call" else name


def constant(node: Node) -> Any:
    """The value of a literal, or None."""
    return node.value if type(node).__name__ in ("IntImm", "FloatImm", "StringImm") else None


class StartAgain(Exception):
    """The translation has learnt something that what it has built so far doesn't allow for."""


class NeedsThreads(Exception):
    """A loop that was given axes of its own uses something that belongs to each thread."""


@dataclass
class Lessons:
    varying: set[Any] = field(default_factory=set)  # the local buffers and loop exits on which threads disagree
    narrowest: dict[Node, int] = field(default_factory=dict)  # the bits of a buffer's narrowest view


class Context(Tiles):
    def __init__(
        self, thread_shape: Sequence[int], plan: PartitionPlan, lessons: Lessons, barriers: Barriers | None
    ) -> None:
        super().__init__([], ())
        self.lessons, self.barriers = lessons, barriers  # there are barriers only if they are to be checked
        self.sources = Sources()
        self.thread_shape = tuple(thread_shape)
        self.thread_axes: dict[Node, int] = {}  # of the variables that are a thread's index
        self.plan = plan
        self.scope = plan.partitions  # those that run the current statement
        self.opening = Block()  # what comes before the partitions start
        self.joint_storages: dict[Node, Any] = {}  # those of `storages` that partitions share
        self.buffer_numbers: dict[Any, int] = {}  # in the addresses of events
        self.reads_as = Async.READ  # what an access to a buffer is announced as
        self.writes_as: tuple[Any, ...] = (Async.WRITE,)  # likewise, with the event's further operands
        self.before_statement: Callable[[Node], None] = lambda statement: None
        self.enter(plan.partitions[0])
        self.is_collective = False  # the executors are iterations, and not threads
        self.is_dealt = False  # the threads are sharing out a parallel loop's iterations
        self.lane = 0  # of the short vectors that are being evaluated
        self.in_64_bits = False
        self.guards_tensors = True
        self.names: dict[Node, list[Tile]] = {}  # a tile for each lane of a short vector
        self.storages: dict[Node, Any] = {}  # by a buffer's `data`
        self.notes: dict[str, dict[Node, Any]] = {}  # what blocks say of their buffers
        self.reducers: list[Node] = []
        self.exits: list[Any] = []  # of the enclosing loops, innermost last
        self.taken: list[Any] = []  # the exits that the latest statement may have taken
        self.parameters: dict[Any, Value] = {}  # by the variable that the host has a value for

    def enter(self, partition: range) -> None:
        """Starts on the code of a partition, which has these threads."""
        self.partition, self.threads = partition, TileAxis(len(partition))
        self.executors: Axes = (self.threads,) * (self.threads.extent > 1)  # a statement runs once for each of these
        self._reached: list[tuple[str, int]] | None = None

    @property
    def is_first(self) -> bool:
        """Whether this partition is the first of those that run the current statement."""
        return self.partition == self.scope[0]

    def require_one_partition(self, what: str) -> None:
        if len(self.scope) > 1:
            self.refuse(f"{what}, where several partitions of warps run it together")

    def refuse(self, what: str) -> NoReturn:
        raise UnsupportedError(what, self.stack)

    def dtype(self, node: Node) -> DType:
        return parse_dtype(str(node.dtype)) or self.refuse(f"values of the type {node.dtype}")

    @contextmanager
    def changed(self, **fields: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in fields}
        vars(self).update(fields)
        try:
            yield
        finally:
            vars(self).update(before)

    def parameter(self, key: Any, type: Type) -> Value:
        return self.parameters.setdefault(key, Value(type))

    def learn_that_varies(self, key: Any) -> NoReturn:
        self.lessons.varying.add(key)
        raise StartAgain

    def _apply(self, node: Node) -> Any:
        kind = kind_of(node)
        if kind not in RULES:
            self.refuse(f"TileLang's T.{kind.rpartition('.')[2]}" if "." in kind else f"TileLang's {kind}")
        return RULES[kind](self, node)

    def _note_reached(self) -> None:
        """For coverage. The statements between two branches share one mark."""
        if self._reached is None:
            lines: list[tuple[str, int]] = []
            self._reached = lines
            self.when(self.any(self.active()), lambda: self.op("san.lines", lines=lines))
        self._reached += [line for frame in self.stack if (line := (frame.file, frame.line)) not in self._reached]

    def run(self, statement: Node) -> None:
        chain = chain_of(statement)
        with self.changed(stack=self.sources.stack(chain) or self.stack):
            self._note_reached()
            self.before_statement(statement)
            if self.barriers and self.barriers.comes_before(statement):
                self.barrier()
            self._apply(statement)

    def evaluate(self, node: Node) -> Tile:
        if not self.in_64_bits or kind_of(node) in ("Add", "Sub", "Mul", "FloorDiv", "FloorMod", "Min", "Max"):
            return self._apply(node)
        with self.changed(in_64_bits=False):
            return self.convert(self._apply(node), "i64")

    def index(self, node: Node) -> Tile:
        """TileLang works out a tensor's index in 64 bits wherever 32 might not do."""
        with self.changed(in_64_bits=str(node.dtype).startswith("int")):
            return self.convert(self.evaluate(node), "i64")

    def lanes_of(self, node: Node) -> list[Tile]:
        tiles = []
        for lane in range(self.dtype(node).lanes):
            with self.changed(lane=lane):
                tiles.append(self.evaluate(node))
        return tiles

    def cast_to(self, tile: Tile, node: Node) -> Tile:
        dtype = self.dtype(node)
        return self.convert(tile, dtype.element, dtype.unsigned)

    def truth(self, node: Node) -> Tile:
        return self.convert(self.evaluate(node), "i1")

    def predicate(self, access: Node) -> list[Tile]:
        return [] if access.predicate is None else [self.truth(access.predicate)]

    def own(self, tile: Tile) -> Tile:
        """For a value that may differ between threads."""
        if self.is_collective and self.threads in tile.axes:
            raise NeedsThreads
        return tile

    def thread_number(self) -> Tile:
        """In the block, and not in the partition."""
        return self.binary("add", self.position(self.threads), self.partition.start)

    def thread_index(self, axis: int) -> Tile:
        shape = self.thread_shape
        if shape[axis] == 1:
            return self.number("i32", 0)
        index = self.binary("div", self.thread_number(), math.prod(shape[:axis]))
        return self.binary("rem", index, shape[axis]) if math.prod(shape[axis + 1 :]) > 1 else index

    def barrier(self, is_for_warps: bool = False, orders_tensors: bool = True) -> None:
        if self.barriers:
            self.op("san.buffer_barrier", is_for_warps=int(is_for_warps))
            if orders_tensors:
                self.op("san.barrier")

    # Control flow

    def block(self, build: Callable[[], object], *arguments: Value) -> Block:
        block = Block(list(arguments))
        with self.inside(block), self.changed(_reached=None):
            build()
            self.op("scf.yield")
        return block

    def when(self, condition: Tile, yes: Callable[[], object], no: Callable[[], object] | None = None) -> None:
        if condition.number is not None:
            (yes if condition.number else no or (lambda: None))()
        elif not condition.axes:
            regions = [[self.block(yes)], [self.block(no)] if no else []]
            self.op("scf.if", [condition.value]).regions = regions
        else:
            with self.under(condition), self.changed(_reached=None):
                yes()
            if no:
                with self.under(self.negate(condition)), self.changed(_reached=None):
                    no()

    def repeat(self, count: Tile, body: Callable[[Tile], None]) -> None:
        """Lanes may differ in their counts."""
        most = self.choose(self.active(count.axes), count, 0) if count.axes else count
        most = self.reduce("max", most, most.axes)
        bounds = (0, max(count.bounds[1] - 1, 0)) if count.bounds else (0, (1 << count.value.type.bits - 1) - 2)
        counter = Tile(Value(most.value.type), (), count.unsigned, bounds)

        def iterate() -> None:
            with self.under(*[self.test("lt", counter, replace(count, bounds=None))] * bool(count.axes)):
                body(counter)

        operands = [self.like(most, 0).value, most.value, self.like(most, 1).value]
        regions = [[self.block(iterate, counter.value)]]
        self.op("scf.for", operands).regions = regions
