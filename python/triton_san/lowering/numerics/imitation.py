"""The passes that give a kernel its card's rounding.

They run after the checks have read the kernel, which so see the operations that its author wrote. None of them
loses anything on float64.
"""

from triton_san.cards import card_for
from triton_san.ir.core import Kernel
from triton_san.lowering.numerics.approximations import approximate, imitates_sfu
from triton_san.lowering.numerics.fusion import fuse
from triton_san.lowering.numerics.products import use_tensor_cores
from triton_san.target import Target


def imitate_card(kernel: Kernel, target: Target) -> None:
    numerics = target.numerics
    if not numerics.arch:
        return
    if cores := card_for(numerics.arch).tensor_cores:
        use_tensor_cores(kernel, cores, numerics.warps)
    if imitates_sfu(target):
        approximate(kernel, numerics.fast_math)
    if numerics.fuses:
        fuse(kernel)  # last, since the product that ends a division fuses too
