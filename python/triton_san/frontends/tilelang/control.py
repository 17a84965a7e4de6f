"""Serial loops, branches, and the statements that leave them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tvm.tirx.stmt_functor import post_order_visit

from triton_san.frontends.buffers.tiles import Tile, shape_of
from triton_san.frontends.buffers.variables import Variable
from triton_san.frontends.tilelang.barriers import statements
from triton_san.frontends.tilelang.context import Context, Node, kind_of, rule
from triton_san.ir.core import Block
from triton_san.ir.types import Type

_BREAKS, _CONTINUE, RETURN = ("tirx.break_loop", "tl.loop_break"), "tirx.continue_loop", "tirx.thread_return"


class Exit:
    """Which executors have left by one way. It is a scalar until they turn out to disagree."""

    def __init__(self, context: Context, key: Any) -> None:
        self._context, self._key = context, key
        self._axes = context.executors if key in context.lessons.varying else ()
        self._flags = Variable(Type("i1", shape_of(self._axes)))
        self._flags.set(context, context.constant(self._flags.type, 0))

    def is_open(self) -> Tile:
        return self._context.negate(Tile(self._flags.get(self._context), self._axes, True))

    def take(self, *conditions: Tile) -> None:
        context = self._context
        leaving = context.all_of([*context.conditions, *conditions])
        if not set(leaving.axes) <= set(self._axes):
            if self._axes:
                context.refuse("a way out of a loop from within a T.Parallel loop inside it")
            context.learn_that_varies(self._key)
        flags = context.each("arith.ori", [Tile(self._flags.get(context), self._axes), leaving])
        self._flags.set(context, flags.value)


def intrinsics_in(node: Node) -> set[str]:
    return {kind_of(inner.value) for inner in statements(node) if kind_of(inner) == "Evaluate"}


def buffers_in(node: Node) -> set[Node]:
    """The `data` of each that is loaded or stored."""
    found: set[Node] = set()
    post_order_visit(
        node,
        lambda inner: found.add(inner.buffer.data) if hasattr(inner, "indices") and hasattr(inner, "buffer") else None,
    )
    return found


def _run_in_turn(context: Context, sequence: Sequence[Node]) -> None:
    for number, statement in enumerate(sequence):
        known = len(context.taken)
        context.run(statement)
        if exits := dict.fromkeys(context.taken[known:]):
            stays = context.all_of(exit.is_open() for exit in exits)
            return context.when(stays, partial(_run_in_turn, context, sequence[number + 1 :]))


@rule("SeqStmt")
def _sequence(context: Context, node: Node) -> None:
    _run_in_turn(context, list(node.seq))


@rule("IfThenElse")
def _branch(context: Context, node: Node) -> None:
    takers = context.plan.takers.get(node)

    def takes(partition: range, side: bool) -> bool:
        return takers is None or side in takers[partition.start : partition.stop]

    def run_side(side: bool) -> None:
        with context.changed(scope=[partition for partition in context.scope if takes(partition, side)]):
            context.run(node.then_case if side else node.else_case)

    sides = [side for side in (True, False) if takes(context.partition, side)]
    condition = context.truth(node.condition) if len(sides) > 1 else context.number("i1", sides[0])
    context.when(condition, partial(run_side, True), None if node.else_case is None else partial(run_side, False))


@rule(*_BREAKS, _CONTINUE, RETURN)
def _leave(context: Context, call: Node) -> None:
    kind = kind_of(call)
    exit = context.exits[0][0] if kind == RETURN else context.exits[-1][kind == _CONTINUE]
    if exit is None:
        context.refuse("a `break` in a T.Parallel loop")
    exit.take()
    context.taken.append(exit)


def run_body(context: Context, loop: Node, end: Exit | None) -> None:
    skip = Exit(context, (loop, _CONTINUE))
    with context.changed(exits=[*context.exits, (end, skip)]):
        context.run(loop.body)
    context.taken[:] = [exit for exit in context.taken if exit not in (end, skip)]


def _while(
    context: Context, loop: Node, test: Callable[[], Tile], advance: Callable[[], None], begin: Callable[[], object]
) -> None:
    end = Exit(context, loop)
    ways_out = [end, context.exits[0][0]] if RETURN in intrinsics_in(loop) else [end]

    def still_in() -> list[Tile]:
        return [exit.is_open() for exit in ways_out]

    def iterate() -> None:
        begin()
        with context.under(*(flags for flags in still_in() if flags.axes)):
            run_body(context, loop, end)
        advance()

    head = Block()
    with context.inside(head):
        context.when(context.all_of(still_in()), lambda: end.take(context.negate(test())))
        with context.under(*still_in()):
            context.op("scf.condition", [context.any(context.active()).value])
    regions = [[head], [context.block(iterate)]]
    context.op("scf.while").regions = regions


@rule("While")
def _while_loop(context: Context, loop: Node) -> None:
    _while(context, loop, partial(context.truth, loop.condition), lambda: None, lambda: None)


def serial_loop(context: Context, loop: Node) -> None:
    first, count = (context.cast_to(context.evaluate(node), loop.loop_var) for node in (loop.min, loop.extent))
    step = context.like(first, 1) if loop.step is None else context.cast_to(context.evaluate(loop.step), loop.loop_var)
    if step.number != 1:
        count = context.binary("div", context.binary("add", count, context.binary("sub", step, 1)), step)

    def name(counter: Tile) -> Tile:
        context.names[loop.loop_var] = [context.binary("add", first, context.binary("mul", counter, step))]
        return counter

    if intrinsics_in(loop).isdisjoint((*_BREAKS, RETURN)):

        def iterate(counter: Tile) -> None:
            name(counter)
            run_body(context, loop, None)

        return context.repeat(count, iterate)

    counter = Variable(Type(count.element))
    counter.set(context, context.like(count, 0).value)

    def current() -> Tile:
        return Tile(counter.get(context), (), count.unsigned)

    def advance() -> None:
        counter.set(context, context.binary("add", current(), 1).value)

    _while(context, loop, lambda: context.test("lt", current(), count), advance, lambda: name(current()))
