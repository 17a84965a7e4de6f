"""Expressions, other than calls."""

from dataclasses import replace

from triton_san.frontends.buffers.tiles import Tile
from triton_san.frontends.tilelang import memory
from triton_san.frontends.tilelang.context import Context, Node, constant, kind_of, rule
from triton_san.ir.types import Type

_BINARY = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Mod": "rem", "Min": "min", "Max": "max"}


@rule("IntImm", "FloatImm")
def _literal(context: Context, node: Node) -> Tile:
    dtype = context.dtype(node)
    return context.number(dtype.element, node.value, dtype.unsigned)


@rule("Var", "SizeVar")
def _variable(context: Context, node: Node) -> Tile:
    if node in context.names:
        lanes = context.names[node]
        return context.own(lanes[context.lane % len(lanes)])
    if node in context.storages:
        context.refuse(f"a raw pointer into `{node.name}`")
    if str(node.dtype) == "handle":
        pointer = context.parameter(node, Type("ptr", pointee=Type("i8")))
        return Tile(context.value("tile.ptr_to_int", [pointer], Type("i64")))
    dtype = context.dtype(node)
    return Tile(context.parameter(node, Type(dtype.element)), unsigned=dtype.unsigned)


@rule("Let")
def _let(context: Context, node: Node) -> Tile:
    context.names[node.var] = context.lanes_of(node.value)
    return context.evaluate(node.body)


@rule("Cast")
def _cast(context: Context, node: Node) -> Tile:
    return context.cast_to(context.evaluate(node.value), node)


@rule(*_BINARY)
def _binary(context: Context, node: Node) -> Tile:
    return context.binary(_BINARY[kind_of(node)], context.evaluate(node.a), context.evaluate(node.b))


def floor_divide(context: Context, left: Tile, right: Tile) -> tuple[Tile, Tile]:
    """The quotient and the remainder."""
    if left.is_float:
        quotient = context.each("math.floor", [context.binary("div", left, right)])
        return quotient, context.binary("sub", left, context.binary("mul", quotient, right))
    right = context.convert(right, left.element, left.unsigned)
    quotient, remainder = context.binary("div", left, right), context.binary("rem", left, right)
    if left.unsigned or (left.lies_in(0) and right.lies_in(0)):
        return quotient, remainder
    if left.number is not None and right.number:
        return context.like(left, left.number // right.number), context.like(left, left.number % right.number)
    signs_differ = context.test("lt", context.binary("xor", remainder, right), 0)
    is_short = context.all_of([context.test("ne", remainder, 0), signs_differ])
    quotient = context.choose(is_short, context.binary("sub", quotient, 1), quotient)
    remainder = context.choose(is_short, context.binary("add", remainder, right), remainder)
    return quotient, replace(remainder, bounds=(0, right.bounds[1] - 1) if right.bounds and right.lies_in(1) else None)


@rule("FloorDiv", "FloorMod")
def _floor_divide(context: Context, node: Node) -> Tile:
    return floor_divide(context, context.evaluate(node.a), context.evaluate(node.b))[kind_of(node) == "FloorMod"]


@rule("EQ", "NE", "LT", "LE", "GT", "GE")
def _compare(context: Context, node: Node) -> Tile:
    return context.test(kind_of(node).lower(), context.evaluate(node.a), context.evaluate(node.b))


@rule("Not")
def _not(context: Context, node: Node) -> Tile:
    return context.negate(context.truth(node.a))


@rule("And", "Or")
def _short_circuit(context: Context, node: Node) -> Tile:
    left, is_and = context.truth(node.a), kind_of(node) == "And"
    with context.under(left if is_and else context.negate(left)):
        right = context.truth(node.b)
    return context.all_of([left, right]) if is_and else context.each("arith.ori", [left, right])


@rule("Select", "tirx.if_then_else")
def _select(context: Context, node: Node) -> Tile:
    """CUDA evaluates only the side that is chosen."""
    test, yes, no = node.args if kind_of(node) != "Select" else (node.condition, node.true_value, node.false_value)
    condition = context.truth(test)
    if condition.number is not None:
        return context.evaluate(yes if condition.number else no)
    with context.under(condition):
        chosen = context.evaluate(yes)
    with context.under(context.negate(condition)):
        return context.choose(condition, chosen, context.evaluate(no))


@rule("BufferLoad")
def _load(context: Context, node: Node) -> Tile:
    with context.under(*context.predicate(node)):
        return memory.load(context, memory.locate(context, node))


@rule("Broadcast")
def _broadcast(context: Context, node: Node) -> Tile:
    return context.evaluate(node.value)


@rule("Ramp")
def _ramp(context: Context, node: Node) -> Tile:
    gone = context.binary("mul", context.evaluate(node.stride), context.lane)
    return context.binary("add", context.evaluate(node.base), gone)


@rule("Shuffle")
def _shuffle(context: Context, node: Node) -> Tile:
    lanes = [tile for vector in node.vectors for tile in context.lanes_of(vector)]
    return lanes[constant(node.indices[context.lane % len(node.indices)])]
