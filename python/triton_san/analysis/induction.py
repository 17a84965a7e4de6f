"""Makes loops carry a scalar instead of a tile that only moves by a scalar.

After `pointers += BLOCK * stride`, a tile of pointers is its first value plus a running sum. Written
so, it keeps its shape of rows and columns in every iteration, and one range test still clears it.
"""

from triton_san.ir.core import Block, Builder, Kernel, Op, Region, Value, constant_of, substitute, under_views
from triton_san.ir.types import I64
from triton_san.ir.views import ALWAYS_ZERO, bit_count

_ADDS = ("tile.addptr", "arith.addi")


def _is_uniform(value: Value) -> bool:
    return not under_views(value).type.shape or constant_of(value) is not None


def _steps(start: Value, end: Value) -> list[tuple[Op, Value]] | None:
    """The additions that lead from `start` to `end`, with what each adds, if they all add scalars."""
    steps: list[tuple[Op, Value]] = []
    while end is not start:
        op = end.made_by(*_ADDS)
        if not op:
            return None
        end, step = op.operands
        if op.name == "arith.addi" and _is_uniform(end):
            end, step = step, end
        if not _is_uniform(step):
            return None
        steps.insert(0, (op, step))
    return steps or None


def _add(builder: Builder, model: Op, base: Value, total: Value) -> Value:
    moved = builder.value(model.name, [base, builder.splat(total, base.type.shape)], base.type, **model.attributes)
    moved.name = model.result.name
    return moved


def _carry(loop: Op, index: int, holders: list[Value], before: list[Op], after: list[Op]) -> dict[Value, Value]:
    """Rewrites one slot, counted from the end. `holders` are the block arguments that it passes through."""
    body = loop.regions[-1][0]
    first, last = loop.operands[index], body.ops[-1]
    steps = _steps(holders[-1], last.operands[index]) if first.type.shape else None
    if not steps:
        return {}
    model = steps[-1][0]
    scalar = I64 if first.type.is_pointer else first.type.with_shape(())
    loop.operands[index] = Builder(before, model.stack).constant(scalar, 0)

    replacements = {}
    for region, holder in zip(loop.regions, holders, strict=True):
        block: Block = region[0]
        total = block.arguments[block.arguments.index(holder)] = Value(scalar)
        opening: list[Op] = []
        replacements[holder] = _add(Builder(opening, model.stack), model, first, total)
        block.ops[:0] = opening
        position = None
        if block.ops[-1].name == "scf.condition":
            position = block.ops[-1].operands.index(holder)
            block.ops[-1].operands[position] = total
        if position or loop.name == "scf.for":
            result = loop.results[position - 1 if position else index]
            replacement = loop.results[loop.results.index(result)] = Value(scalar, loop)
            replacements[result] = _add(Builder(after, model.stack), model, first, replacement)

    body.ops.pop()
    for op, step in steps:
        builder = Builder(body.ops, op.stack)
        amount = builder.view(step, (), [ALWAYS_ZERO] * bit_count(step.type.lanes))
        total = builder.apply("arith.addi", total, builder.cast("arith.extsi", amount, scalar.element), **op.attributes)
    last.operands[index] = total
    body.ops.append(last)
    return replacements


def _holders(loop: Op, index: int) -> list[Value] | None:
    first = loop.regions[0][0]
    if loop.name == "scf.for":
        return [first.arguments[index]]
    passed = first.ops[-1].operands[1:]
    if passed.count(first.arguments[index]) != 1:
        return None
    return [first.arguments[index], loop.regions[1][0].arguments[passed.index(first.arguments[index])]]


def _visit(region: Region) -> None:
    """Inner loops go first, so that an outer one sees their results as plain additions."""
    for block in region:
        for op in list(block.ops):
            for inner in op.regions:
                _visit(inner)
            slots = len(op.results) if op.name == "scf.for" else len(op.operands) if op.name == "scf.while" else 0
            for index in range(-slots, 0):
                before: list[Op] = []
                after: list[Op] = []
                if (holders := _holders(op, index)) and (replacements := _carry(op, index, holders, before, after)):
                    position = block.ops.index(op)
                    block.ops[position : position + 1] = [*before, op, *after]
                    substitute(region, replacements)


def carry_scalars(kernel: Kernel) -> None:
    _visit(kernel.body)
