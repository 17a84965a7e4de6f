"""The table of rules for Gluon's operations, and what a rule builds with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from triton_san.abi import Async
from triton_san.frontends.buffers.tiles import Tile, Tiles
from triton_san.frontends.gluon.descriptors import Descriptor
from triton_san.frontends.gluon.shared import Shared, scalar
from triton_san.frontends.gluon.views import View
from triton_san.ir.core import Builder, Op, UnsupportedError, Value
from triton_san.ir.types import BOOL

Results = Value | Sequence[Value] | None


class Translator(Tiles):
    """Builds the translation of one operation after another.

    The operation has the attributes `threads`, of its partition; `shared`, the view that each operand is or None; and
    `view`, of its result. The value of a view is the byte at which it starts.
    """

    def begin(self, builder: Builder, op: Op, descriptor: Descriptor | None) -> None:
        self.ops, self.stack = builder.ops, builder.stack
        self.source, self._descriptor = op, descriptor

    def shared(self, position: int) -> Shared:
        view: View | None = self.source.attributes["shared"][position]
        assert view
        return Shared(self, view, scalar(self, self.source.operands[position]))

    @property
    def descriptor(self) -> Descriptor:
        if not self._descriptor:
            raise UnsupportedError("a tensor descriptor that a branch or a loop chooses", self.stack)
        return self._descriptor

    def flags(self, values: Sequence[Value]) -> list[Tile]:
        return [scalar(self, value) for value in values if value.type == BOOL]

    def tokens(self) -> list[Value]:
        """The results of an operation that gives only tokens, which mean nothing here."""
        return [self.constant(BOOL, 0) for _ in self.source.results]

    def load(self, position: int, event: Async = Async.READ) -> Value:
        shared = self.shared(position)
        with shared.in_range(writes=False):
            shared.announce(event)
            return shared.load()

    def store(self, shared: Shared, value: Value, event: Async = Async.WRITE, *more: Tile | int) -> None:
        with shared.in_range(writes=True):
            shared.announce(event, *more)
            shared.store(value)


Rule = TypeVar("Rule", bound=Callable[[Translator, Op], Results])

RULES: dict[str, Callable[[Translator, Op], Results]] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """`rule(step, op)` builds what an operation does, and returns its results."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
