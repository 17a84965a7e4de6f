"""Matrix products as a card's tensor cores round them; see runtime/math/tuned_tensor_cores.h."""

from collections import Counter
from enum import IntEnum

from triton_san.cards import TensorCores
from triton_san.ir.core import Builder, Kernel, Op, Value, constant_of, substitute, walk
from triton_san.ir.rewrite import rewrite
from triton_san.ir.types import FLOAT_FORMATS
from triton_san.target import Target

_TF32_BITS = -1 << 13  # the sign, the exponent and ten bits of mantissa
_GROUP_WARPS, _GROUP_ROWS, _GROUP_COLUMNS = 4, 64, 8  # the least that a warp group multiplies
_UNLIMITED = 2**30


class _InputPrecision(IntEnum):
    """Triton's numbers for `input_precision`. The forms that aren't named here are about as accurate as IEEE."""

    TF32 = 0
    BF16X3 = 3


def _has_fp8(op: Op) -> bool:
    return op.name == "tile.dot" and all(factor.type.is_float and factor.type.bits == 8 for factor in op.operands[:2])


def depends_on_warps(kernel: Kernel) -> bool:
    """Whether the number of warps may change how the kernel rounds."""
    return any(map(_has_fp8, walk(kernel.body)))


def fold_accumulations(kernel: Kernel, target: Target) -> None:
    """Turn `total + tl.dot(a, b)` into `tl.dot(a, b, total)` where Triton does. That changes the rounding."""
    if not target.numerics.arch:
        return
    uses = Counter(value for op in walk(kernel.body) for value in op.inputs)
    folded: dict[Value, Value] = {}
    regions = [kernel.body, *(region for op in walk(kernel.body) for region in op.regions)]
    for block in (block for region in regions for block in region):
        for addition in [op for op in block.ops if op.name == "arith.addf"]:
            for term, total in (addition.operands, addition.operands[::-1]):
                dot = term.made_by("tile.dot")
                starts_at_zero = (
                    dot and constant_of(dot.operands[2]) == 0 and not dot.attributes.get("maxNumImpreciseAcc")
                )
                if dot and starts_at_zero and uses[term] == 1 and dot in block.ops:
                    block.ops.remove(dot)
                    block.ops[block.ops.index(addition)] = dot
                    dot.operands[2], term.name = total, addition.result.name
                    folded[addition.result] = term
                    break
    substitute(kernel.body, folded)


def _as_tf32(builder: Builder, value: Value) -> Value:
    bits = builder.cast("arith.bitcast", value, "i32")
    kept = builder.apply("arith.andi", bits, builder.constant(bits.type, _TF32_BITS))
    return builder.cast("arith.bitcast", kept, "f32")


def _as_two_bf16(builder: Builder, value: Value) -> Value:
    def rounded(part: Value) -> Value:
        return builder.cast("arith.extf", builder.cast("arith.truncf", part, "bf16"), "f32")

    high = rounded(value)
    both = builder.apply("arith.addf", high, rounded(builder.apply("arith.subf", value, high)))
    return builder.select(builder.compare("ord", both, both), both, value)


def _fits_warp_group(op: Op, warps: int) -> bool:
    *batch, rows, columns = op.result.type.shape
    is_too_precise = op.result.type.bits == 32 and op.attributes.get("maxNumImpreciseAcc", _UNLIMITED) < 32
    return (
        not batch and rows >= _GROUP_ROWS and columns >= _GROUP_COLUMNS and warps >= _GROUP_WARPS and not is_too_precise
    )


def use_tensor_cores(kernel: Kernel, cores: TensorCores, warps: int) -> None:
    def choose_routine(builder: Builder, op: Op) -> None:
        a, b, _ = op.operands
        depth, is_half = a.type.shape[-1], op.result.type.element == "f16"
        if not a.type.is_float or op.result.type.bits == 64:
            return
        if a.type.bits == 32:
            precision = op.attributes.get("inputPrecision", _InputPrecision.TF32)
            if precision == _InputPrecision.TF32:
                op.operands[:2] = _as_tf32(builder, a), _as_tf32(builder, b)
                # The card's blocks are half as long. That would be slower, and the inputs lose far more.
                op.attributes.update(routine="truncating_dot", words=[min(cores.block, depth)])
            elif precision == _InputPrecision.BF16X3:
                op.operands[:2] = _as_two_bf16(builder, a), _as_two_bf16(builder, b)
        elif _has_fp8(op) and cores.fp8_block and (_fits_warp_group(op, warps) or not cores.fp8_needs_warp_group):
            every = op.attributes.get("maxNumImpreciseAcc", _UNLIMITED)
            restart = every if cores.fp8_needs_warp_group and every <= depth and not is_half else 0
            biases = [FLOAT_FORMATS[factor.type.element].bias for factor in (a, b)]
            words = [min(cores.fp8_block, depth), cores.fp8_kept_bits, *biases, is_half, restart]
            op.attributes.update(routine="aligned_dot", words=list(map(int, words)))
        elif is_half and "bf16" not in (a.type.element, b.type.element):
            bias = FLOAT_FORMATS["f16"].bias
            op.attributes.update(
                routine="aligned_dot", words=[min(cores.block, depth), cores.kept_bits, bias, bias, 1, 0]
            )
        else:
            op.attributes.update(routine="truncating_dot", words=[min(cores.block, depth)])

    rewrite(kernel.body, {"tile.dot": choose_routine})
