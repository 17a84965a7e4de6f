"""Replaces operations by others."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from triton_san.ir.core import Block, Builder, Op, Region, Value, substitute
from triton_san.ir.traits import CONTROL

# Builds the replacement and returns its results, or None to keep the operation, changed or not.
Rewrite = Callable[[Builder, Op], Value | Sequence[Value] | None]


def program_blocks(region: Region) -> Iterator[Block]:
    """Yields all blocks but those of combiners, which run for each lane."""
    for block in region:
        yield block
        for op in block.ops:
            for inner in op.regions if op.name in CONTROL else ():
                yield from program_blocks(inner)


def rewrite(region: Region, rules: Mapping[str, Rewrite]) -> None:
    """Applies the rule for each operation's name, and again to whatever the rules build."""
    replacements: dict[Value, Value] = {}

    def visit(ops: list[Op], into: list[Op]) -> None:
        for op in ops:
            op.operands[:] = [replacements.get(value, value) for value in op.operands]
            built: list[Op] = []
            results = rules[op.name](Builder(built, op.stack), op) if op.name in rules else None
            visit(built, into)
            if results is None:
                into.append(op)
                for inner in op.regions:
                    visit_region(inner)
                continue
            for old, new in zip(op.results, [results] if isinstance(results, Value) else results, strict=True):
                replacements[old] = new = replacements.get(new, new)
                new.name = new.name or old.name

    def visit_region(blocks: Region) -> None:
        for block in blocks:
            ops, block.ops = block.ops, []
            visit(ops, block.ops)

    visit_region(region)
    substitute(region, replacements)


def sum_in_single_precision(builder: Builder, op: Op) -> Value | None:
    """For reductions and scans. A GPU adds in a tree, and a long chain of narrow additions would lose far more."""
    if len(op.operands) > 1 or not op.result.type.is_narrow_float or op.regions[0][0].ops[0].name != "arith.addf":
        return None
    combiner = op.regions[0][0]
    if len(combiner.ops) != 2 or set(combiner.ops[0].operands) != set(combiner.arguments):
        return None
    wide = builder.cast("arith.extf", op.operands[0], "f32")
    total = builder.fold(op.name, "arith.addf", wide, op.result.type.of("f32"), **op.attributes)
    return builder.cast("arith.truncf", total, op.result.type.element)
