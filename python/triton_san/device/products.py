"""torch's matrix products on the device: cuBLAS's rounding, and when it has started.

A product of 16-bit floats, or of TF32, goes through the routine that `tl.dot` uses. On a GPU the two are mostly equal
bit for bit, and tests have tolerances that count on it.
"""

import ctypes
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from triton_san import settings
from triton_san.cards import card_for
from triton_san.device import kernels, streams
from triton_san.device.residence import is_surely_on_device, mark_of, place_of_inputs, use
from triton_san.hooks import backward, calls
from triton_san.hooks.arguments import Args, Kwargs, storage_of
from triton_san.hooks.calls import CallStage, Function, Rule
from triton_san.process import runtime
from triton_san.process.state import resettable

NAMES = ("matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "linear")

_BUILT_ON_PRODUCTS = ("einsum", "tensordot", "__rmatmul__", "addmm_", "baddbmm_", "multi_head_attention_forward")
_ALSO_START_CUBLAS = ("mv", "addmv", "dot", "bilinear", "multi_dot", "_scaled_mm", "_int_mm", "lstm", "gru", "cdist")
_HALVES = (torch.float16, torch.bfloat16)
_PANEL = 64  # columns that the routine takes at a time
_WORTH_THREADS = 1 << 27  # products


@dataclass
class _Library:
    has_started: bool = False


class _Widening(threading.local):
    is_on = False  # the float32 factors hold 16-bit numbers


cublas, _widening = resettable(_Library()), _Widening()


@contextmanager
def widened() -> Iterator[None]:
    """A context whose products have 16-bit factors that were converted to float32."""
    outer, _widening.is_on = _widening.is_on, True
    try:
        yield
    finally:
        _widening.is_on = outer


@cache
def _routine(name: str, words: int) -> Any:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (8 + words))(runtime.find_function(f"{name}:f32") or 0)


def _allows_tf32() -> bool:
    return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"


def _nearest_tf32(tensor: Tensor) -> Tensor:
    """cuBLAS rounds to the nearest, where Triton truncates."""
    bits = tensor.view(torch.int32)
    return torch.where(tensor.isnan(), tensor, ((bits + (bits >> 13 & 1) + 0xFFF) & -0x2000).view(torch.float32))


def by_tensor_cores(left: Tensor, right: Tensor, routine: str, block: int, *words: int) -> Tensor:
    """Multiply batches of float32 matrices, with a routine of runtime/math/tuned_tensor_cores.h."""
    (batch, rows, depth), columns = left.shape, right.size(2)
    if 1 in (rows, columns) or not (products := batch * rows * depth * columns):
        return torch.bmm(left, right)
    width, pad = min(_PANEL, 1 << (columns - 1).bit_length()), torch.nn.functional.pad
    left = (pad(left, (0, -depth % block)) if depth % block else left).contiguous()
    right = pad(right, (0, -columns % width, 0, -depth % block)) if depth % block or columns % width else right
    panels = right.unflatten(2, (-1, width)).permute(2, 0, 1, 3).contiguous()
    result = left.new_empty(len(panels), batch, rows, width)
    multiply, sizes = _routine(routine, 1 + len(words)), (batch, rows, width, left.size(2), block, *words)
    jobs = [
        partial(multiply, part.data_ptr(), left.data_ptr(), panel.data_ptr(), 0, *sizes)
        for part, panel in zip(result, panels, strict=True)
    ]
    if products < _WORTH_THREADS:
        for job in jobs:
            job()
    else:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(lambda job: job(), jobs))
    return result.permute(1, 2, 0, 3).flatten(2)[..., :columns].contiguous()


@kernels.kernel("mm", "bmm", "addmm", "baddbmm")
def _multiply(operator: Any, *tensors: Any, beta: float = 1, alpha: float = 1, out: Any = None) -> Any:
    *added, left, right = tensors
    cores, rank = card_for(settings.current().arch).tensor_cores, 3 if "bmm" in operator.name() else 2
    if not (cores and isinstance(right, Tensor) and left.dim() == right.dim() == rank):
        return NotImplemented
    is_tf32 = left.dtype == torch.float32 and not _widening.is_on
    is_alike = all(one.dtype == left.dtype for one in (*tensors, *[out] * (out is not None)))
    fits = left.shape[:-2] == right.shape[:-2] and left.size(-1) == right.size(-2)
    is_hosted = any((mark := mark_of(storage_of(one))) and mark.device is None for one in tensors)  # in a backward pass
    if (
        not (is_alike and fits and left.dtype in (*_HALVES, torch.float32))
        or is_hosted
        or (is_tf32 and not _allows_tf32())
    ):
        return NotImplemented
    factors = [
        _nearest_tf32(one) if is_tf32 and 1 not in (left.size(-2), right.size(-1)) else one.float()
        for one in (left, right)
    ]
    first, second = (one if rank == 3 else one[None] for one in factors)
    product = by_tensor_cores(first, second, "truncating_dot", cores.block)
    product = product if rank == 3 else product[0]
    product = product if alpha == 1 else product.mul_(alpha)
    product = product.add_(added[0], alpha=beta) if added and beta else product
    return product.to(left.dtype) if out is None else out.resize_(product.shape).copy_(product)


def _needs_tensor_cores(args: Args, kwargs: Kwargs) -> bool:
    first = args[-1][0] if args and isinstance(args[-1], (list, tuple)) and args[-1] else args[-1] if args else None
    dtypes = {getattr(one, "dtype", None) for one in (first, *args[:2])}
    return not dtypes.isdisjoint(_HALVES) or (
        torch.float32 in dtypes and (_allows_tf32() or torch.is_autocast_enabled("cuda"))
    )


def _start_cublas(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    """It allocates when it starts, which a capture forbids."""
    if not cublas.has_started and (device := place_of_inputs(args, kwargs).device) is not None:
        capture = streams.queue_of(device).capture
        is_product = function.__name__ in NAMES and args and is_surely_on_device(args[0])
        if capture and is_product and capture.mode != "relaxed":
            capture.refuse(
                "CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`: warm up before a capture"
            )
        cublas.has_started = True
    return rule(function, args, kwargs)


def _prepare_backward(running: backward.BackwardPass) -> None:
    cublas.has_started = True
    if use.by_program and _allows_tf32():
        running.at_end.enter_context(kernels.on_device(kernels.current.device))


def install() -> None:
    products = kernels.functions_named(*NAMES, *_BUILT_ON_PRODUCTS)
    kernels.used_by(products, _needs_tensor_cores)
    others = kernels.functions_named(*_ALSO_START_CUBLAS, "scaled_dot_product_attention")
    calls.subscribe(CallStage.REFUSALS, _start_cublas, [*products, *others])
    backward.pass_began.listen(_prepare_backward)
