"""Fuses each product into the sums that use it, so that it is not rounded.

A GPU's compiler does this within a basic block, even where the product has other uses. Of two products it takes the
left one. An operation with `is_rounded` stays apart.
"""

from triton_san.ir.core import Builder, Kernel, Op, Value, under_views, walk
from triton_san.ir.rewrite import rewrite


def through_views(builder: Builder, viewed: Value, source: Value) -> Value:
    """Return `source` in the shape of `viewed`, whose own source has the same shape."""
    view = viewed.made_by("san.view")
    if not view:
        return source
    return builder.view(through_views(builder, view.operands[0], source), viewed.type.shape, view.attributes["bits"])


def fuse(kernel: Kernel) -> None:
    regions = [kernel.body, *(region for op in walk(kernel.body) for region in op.regions)]
    blocks = {op: block for region in regions for block in region for op in block.ops}

    def fused(builder: Builder, op: Op) -> Value | None:
        if op.attributes.get("is_rounded"):
            return None
        for side, term in enumerate(op.operands):
            product = under_views(term).made_by("arith.mulf")
            if not product or product.attributes.get("is_rounded") or blocks.get(product) is not blocks[op]:
                continue
            operands = [*(through_views(builder, term, factor) for factor in product.operands), op.operands[1 - side]]
            if op.name == "arith.subf":
                negated = 0 if side else 2
                operands[negated] = builder.apply("arith.negf", operands[negated])
            return builder.apply("math.fma", *operands)
        return None

    rewrite(kernel.body, dict.fromkeys(("arith.addf", "arith.subf"), fused))
