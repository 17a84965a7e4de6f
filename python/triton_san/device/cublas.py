"""Triton's handle to cuBLASLt, with which its tutorials and tests compute their references."""

import torch
from torch import Tensor

from triton_san import settings
from triton_san.cards import card_for
from triton_san.device.products import by_tensor_cores
from triton_san.ir.types import FLOAT_FORMATS
from triton_san.patching import Patches

_FOUR_BIT_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_FP8_BIAS = FLOAT_FORMATS["f8E4M3FN"].bias

patches = Patches()


def _product(a: Tensor, b: Tensor, result: Tensor) -> Tensor:
    """Both factors have the depth last."""
    if {a.dim(), b.dim(), result.dim()} != {2} or a.size(1) != b.size(1) or result.shape != (len(a), len(b)):
        shapes = ", ".join(str(list(tensor.shape)) for tensor in (a, b, result))
        raise RuntimeError(f"cuBLASLt needs A as [M, K], B as [N, K] and the result as [M, N], and was given {shapes}")
    if a.dtype != b.dtype:
        raise RuntimeError(f"Data types do not match: A is {a.dtype}, and B is {b.dtype}")
    cores = card_for(settings.current().arch).tensor_cores
    if a.dtype == torch.float8_e4m3fn and cores and cores.fp8_block:  # the handle asks for fast accumulation
        words = cores.fp8_block, cores.fp8_kept_bits, _FP8_BIAS, _FP8_BIAS, 0, 0
        return by_tensor_cores(a.float()[None], b.float().T[None], "aligned_dot", *words)[0]
    return torch.mm(a, b.T, torch.float32) if a.element_size() == 2 else a.float() @ b.float().T


def _scaled(values: Tensor, scales: Tensor, group: int) -> Tensor:
    """The scales come in tiles of 128 rows and 4 groups, each as 32 by 4 rows."""
    rows, depth = values.shape
    tiles = scales.reshape(-(-rows // 128), -1, 32, 4, 4).permute(0, 3, 2, 1, 4)
    factors = tiles.flatten(0, 2).flatten(1)[:rows].repeat_interleave(group, dim=1)
    return values * factors[:, :depth]


def _unpacked(pairs: Tensor) -> Tensor:
    table = torch.tensor([*_FOUR_BIT_VALUES, *(-value for value in _FOUR_BIT_VALUES)], device=pairs.device)
    return table[torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(1).long()]


class CublasLt:
    def __init__(self, workspace: Tensor) -> None:
        self.workspace = workspace

    def matmul(self, a: Tensor, b: Tensor, c: Tensor) -> None:
        c.copy_(_product(a, b, c))

    def gemm(self, a: Tensor, b: Tensor, c: Tensor, d: Tensor, alpha: float, beta: float) -> None:
        product = alpha * _product(a, b, d)
        d.copy_(product + beta * c.float() if beta else product)

    def block_scaled_matmul_mxfp8(self, a: Tensor, b: Tensor, c: Tensor, a_scale: Tensor, b_scale: Tensor) -> None:
        powers = [torch.exp2(scales.view(torch.uint8).float() - 127) for scales in (a_scale, b_scale)]
        self.matmul(_scaled(a.float(), powers[0], 32), _scaled(b.float(), powers[1], 32), c)

    def block_scaled_matmul_nvfp4(self, a: Tensor, b: Tensor, c: Tensor, a_scale: Tensor, b_scale: Tensor) -> None:
        self.matmul(_scaled(_unpacked(a), a_scale.float(), 16), _scaled(_unpacked(b), b_scale.float(), 16), c)


patches.replace("triton._C.libtriton:nvidia.cublas.CublasLt", "multiply without cuBLAS", optional=True)(
    lambda stock: CublasLt
)
