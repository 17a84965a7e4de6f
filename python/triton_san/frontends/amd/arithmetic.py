"""Rewrites the arithmetic whose result on an AMD card is not NVIDIA's, which is what the lowering gives.

Each rule follows the instructions that Triton's AMD backend emits for gfx942 and gfx950.
"""

from triton_san.frontends.amd import assembly
from triton_san.ir.core import Builder, Kernel, Op, UnsupportedError, Value
from triton_san.ir.rewrite import Rewrite, rewrite

_NVIDIAS_SYMBOLS = ("__nv_", "llvm.nvvm.")


def _to_narrow_integer(builder: Builder, op: Op) -> Value | None:
    """The card converts to 32 bits, or from float16 to 16, and drops the rest. For 8 bits it converts with a sign.

    So -3.0 becomes the uint8 253, which AMD's kernels count on for the exponents of microscaling formats.
    """
    value, wanted = op.operands[0], op.result.type
    widening = value.made_by("arith.extf")  # which Triton adds, and LLVM takes away again
    bits = 16 if (widening.operands[0] if widening else value).type.element == "f16" else 32
    if not 1 < wanted.bits < bits:
        return None
    wide = builder.cast("arith.fptosi" if wanted.bits == 8 else op.name, value, f"i{bits}")
    return builder.cast("arith.trunci", wide, wanted.element)


def _remainder(builder: Builder, op: Op) -> None:
    """It is the exact `fmod`."""
    op.attributes.pop("rounds_quotient", None)


def _product(builder: Builder, op: Op) -> None:
    """A product of bfloat16 is rounded, and so never fuses with a sum."""
    if op.result.type.element == "bf16":
        op.attributes["is_rounded"] = True


def _external(builder: Builder, op: Op) -> None:
    if op.attributes["symbol"].startswith(_NVIDIAS_SYMBOLS):
        raise UnsupportedError(f"NVIDIA's function {op.attributes['symbol']} on an AMD card", op.stack)


_RULES: dict[str, Rewrite] = {
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), _to_narrow_integer),
    "arith.remf": _remainder,
    "arith.mulf": _product,
    "tile.extern_elementwise": _external,
    "tile.elementwise_inline_asm": assembly.translate,
}


def adapt(kernel: Kernel) -> None:
    rewrite(kernel.body, _RULES)
