"""Operations, blocks and values, and a builder for more of them. `traits` lists the operations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from triton_san.ir.types import FLOAT_FORMATS, I32, Type
from triton_san.ir.views import identity


@dataclass(frozen=True)
class Location:
    function: str
    file: str
    line: int
    column: int


Stack = tuple[Location, ...]  # innermost first


@dataclass(frozen=True)
class SourceFunction:
    """A function of the kernel as it was compiled. `text` starts at its `def`, and has lost `indent` columns."""

    name: str
    file: str
    line: int
    indent: int
    text: str


@dataclass(eq=False)
class Value:
    type: Type
    op: Op | None = field(default=None, repr=False)  # None for a block's argument
    name: str | None = None  # of the Python variable

    def made_by(self, *names: str) -> Op | None:
        return self.op if self.op and self.op.name in names else None


@dataclass(eq=False)
class Block:
    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)


Region = list[Block]  # each block after those that lead to it


@dataclass(eq=False)
class Successor:
    block: Block
    operands: list[Value]


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)  # `attributes.py` has the keys
    stack: Stack = ()
    regions: list[Region] = field(default_factory=list)
    successors: list[Successor] = field(default_factory=list)
    named: dict[str, Value] = field(default_factory=dict)  # optional operands

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def inputs(self) -> list[Value]:
        passed = [value for successor in self.successors for value in successor.operands]
        return [*self.operands, *self.named.values(), *passed]

    def add_result(self, type: Type) -> Value:
        self.results.append(Value(type, self))
        return self.results[-1]


@dataclass(eq=False)
class Kernel:
    name: str
    stack: Stack
    body: Region
    functions: list[SourceFunction]
    symbol: str = ""  # what Triton calls this specialisation, which a `repr` decides
    unchecked: list[str] = field(default_factory=list)  # what the checks had to leave out
    numbers: tuple[float, ...] = ()  # the constants in its source, before any was rounded to a type

    @property
    def parameters(self) -> list[Value]:
        return self.body[0].arguments

    @property
    def tensors(self) -> list[Value]:
        """The pointer parameters. A pointer's origin is an index into these."""
        return [parameter for parameter in self.parameters if parameter.type.is_pointer]


class UnsupportedError(NotImplementedError):
    """Something in a kernel that triton-san cannot run, and so cannot check."""

    def __init__(self, what: str, stack: Stack = ()) -> None:
        places = "".join(f"\n  at {frame.file}:{frame.line}:{frame.column} in {frame.function}" for frame in stack)
        super().__init__(f"triton-san cannot run {what}{places}")


def walk(region: Region) -> Iterator[Op]:
    """Every operation in a region, each before those nested in it."""
    for block in region:
        for op in block.ops:
            yield op
            for inner in op.regions:
                yield from walk(inner)


def substitute(region: Region, replacements: Mapping[Value, Value]) -> None:
    """Makes every use in a region of a key a use of its replacement."""

    def final(value: Value) -> Value:
        while value in replacements:
            value = replacements[value]
        return value

    for op in walk(region) if replacements else ():
        for values in (op.operands, *(successor.operands for successor in op.successors)):
            values[:] = map(final, values)
        op.named = {name: final(value) for name, value in op.named.items()}


def under_views(value: Value) -> Value:
    while view := value.made_by("san.view"):
        value = view.operands[0]
    return value


def constant_of(value: Value) -> int | None:
    """The bits in every lane, if they are one constant. Integers are signed."""
    op = under_views(value).made_by("arith.constant")
    return op.attributes["value"] if op else None


UNSIGNED_ATTRIBUTE = "triton_san.unsigned"  # on arithmetic that may wrap without being wrong
PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
COMPARISON_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}  # by how a predicate ends
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)


class Builder:
    """Appends operations to a list, all at one place in the source."""

    def __init__(self, ops: list[Op], stack: Stack) -> None:
        self.ops = ops
        self.stack = stack

    def op(self, name: str, operands: Iterable[Value] = (), types: Iterable[Type] = (), /, **attributes: Any) -> Op:
        op = Op(name, list(operands), [], attributes, self.stack)
        for type in types:
            op.add_result(type)
        self.ops.append(op)
        return op

    def value(self, name: str, operands: Iterable[Value], type: Type, /, **attributes: Any) -> Value:
        return self.op(name, operands, [type], **attributes).result

    def apply(self, name: str, *operands: Value, **attributes: Any) -> Value:
        """An operation whose result has the type of its last operand."""
        return self.value(name, operands, operands[-1].type, **attributes)

    def cast(self, name: str, value: Value, element: str) -> Value:
        return value if value.type.element == element else self.value(name, [value], value.type.of(element))

    def constant(self, type: Type, number: float) -> Value:
        """A `float` is a number to encode; an `int` is the bits themselves."""
        bits = FLOAT_FORMATS[type.element].encode(number) if isinstance(number, float) else number
        return self.value("arith.constant", [], type, value=bits)

    def compare(self, predicate: str, left: Value, right: Value | float) -> Value:
        other = right if isinstance(right, Value) else self.constant(left.type, right)
        name, predicates = ("arith.cmpf", FLOAT_PREDICATES) if left.type.is_float else ("arith.cmpi", PREDICATES)
        return self.value(name, [left, other], left.type.of("i1"), predicate=predicates.index(predicate))

    def select(self, condition: Value, yes: Value, no: Value) -> Value:
        return self.apply("arith.select", condition, yes, no)

    def view(self, source: Value, shape: tuple[int, ...], bits: Sequence[int]) -> Value:
        return self.value("san.view", [source], source.type.with_shape(shape), bits=tuple(bits))

    def splat(self, scalar: Value, shape: tuple[int, ...]) -> Value:
        return scalar if scalar.type.shape == shape else self.view(scalar, shape, ())

    def reshape(self, source: Value, shape: tuple[int, ...]) -> Value:
        return self.view(source, shape, range(source.type.lanes.bit_length() - 1))

    def interleave(self, first: Value, second: Value, shape: tuple[int, ...], bit: int) -> Value:
        """A tile that has `second` where the given bit of the lane is set, and `first` elsewhere."""
        pair = self.value("tile.make_range", [], I32.with_shape((2,)), start=0, end=2)
        is_second = self.view(self.compare("ne", pair, 0), shape, [bit])
        others = [other for other in identity(2 * first.type.lanes) if other != bit]
        return self.select(is_second, self.view(second, shape, others), self.view(first, shape, others))

    def notify(
        self,
        function: str,
        operands: Sequence[Value],
        words: Sequence[int] = (),
        when: Value | None = None,
        **facts: object,
    ) -> None:
        """Calls a check's `triton_san_FUNCTION(worker, site, operands..., words)`, with a pointer to each operand.

        The site has the first operand's type, and the facts. `when` is a scalar flag that is rarely set.
        """
        op = self.op("san.notify", operands, function=function, words=words, facts=facts)
        op.named = {"when": when} if when else {}

    def function(self, name: str, operands: Sequence[Value], element: str) -> Value:
        """Applies one of the runtime's elementwise functions."""
        return self.value("san.function", operands, operands[0].type.of(element), name=name)

    def fold(self, name: str, combiner: str, source: Value, type: Type, /, **attributes: Any) -> Value:
        """A `tile.reduce` or `tile.scan` whose combiner is a single operation."""
        scalar = source.type.with_shape(())
        block = Block([Value(scalar), Value(scalar)])
        inner = Builder(block.ops, self.stack)
        inner.op(f"{name}.return", [inner.apply(combiner, *block.arguments)])
        op = self.op(name, [source], [type], **attributes)
        op.regions = [[block]]
        return op.result

    def reduce_all(self, combiner: str, source: Value) -> Value:
        flat = self.reshape(source, (source.type.lanes,))
        return self.fold("tile.reduce", combiner, flat, source.type.with_shape(()), axis=0)
