"""The operators that a compiled graph leaves to torch. They were planned for CUDA, and run on the CPU."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from triton_san.hooks.calls import TORCH_NAMESPACES, Function, intercepted, rule, rule_for
from triton_san.host.compiled.fallback import UnsupportedGraphError
from triton_san.patching import Patches

_RUN_ON_THE_CPU = (
    "CPU",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)

patches = Patches()


def _runs_on_the_cpu(operator: Any) -> bool:
    return (
        not isinstance(operator, torch._ops.OpOverload)
        or operator.namespace not in TORCH_NAMESPACES
        or any(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key) for key in _RUN_ON_THE_CPU)
    )


@patches.wrap("torch._inductor.graph:GraphLowering.codegen", "refuse a graph with an operator that only CUDA has")
def _require_cpu_kernels(stock: Function, graph: Any) -> Any:
    from torch._inductor.ir import FallbackKernel

    for operation in graph.operations:
        if isinstance(operation, FallbackKernel) and not _runs_on_the_cpu(operation.op_overload):
            raise UnsupportedGraphError(f"torch has {operation.op_overload} only for a real GPU")
    return stock(graph)


def _fits_fused_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    return (
        all(one.dim() == 4 and one.stride(-1) == 1 and one.numel() > 0 for one in (query, key, value))
        and query.size(0) == key.size(0) == value.size(0)
        and query.size(3) == value.size(3)
        and key.size(1) == value.size(1)
        and (mask is None or (mask.dim() in (2, 4) and not mask.requires_grad))
    )


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Torch would ask the driver which of CUDA's fused operators to use. The CPU's leaves Inductor the same work."""
    aten, operands = torch.ops.aten, (query, key, value)
    if not query.is_cuda or query.is_nested:
        stock = partial(aten.scaled_dot_product_attention.default._op_dk, DispatchKey.CompositeImplicitAutograd)
        return stock(*operands, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype)
    may_fuse = torch.backends.cuda.flash_sdp_enabled() or torch.backends.cuda.mem_efficient_sdp_enabled()
    fits = _fits_fused_attention(*operands, attn_mask) and (enable_gqa or query.size(1) == key.size(1))
    if may_fuse and fits and not dropout_p:
        fused = aten._scaled_dot_product_flash_attention_for_cpu
        return fused(*operands, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0]
    plain = aten._scaled_dot_product_attention_math
    return plain(*operands, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)[0]


@patches.wrap("torch:_C._conv_determine_backend_memory_format", "plan a convolution's result as cuDNN lays it out")
def _convolution_format(stock: Function, input: Tensor, weight: Tensor, backend: Any) -> Any:
    if not input.is_cuda or torch.float64 in (input.dtype, weight.dtype):
        return stock(input, weight, backend)
    formats = map(torch._prims_common.suggest_memory_format, (input, weight))
    return next((one for one in formats if one != torch.contiguous_format), torch.contiguous_format)


@patches.replace("torch:_C._dynamo.guards.assert_size_stride", "give an op's result the strides that CUDA's has")
def _with_planned_strides(stock: Function) -> Function:
    def conform(tensor: Tensor, size: tuple[int, ...], stride: tuple[int, ...], *name: Any) -> Any:
        try:
            return stock(tensor, size, stride, *name)
        except AssertionError:
            if tensor.shape != size:
                raise
        with torch._C.DisableTorchFunction(), torch.no_grad():
            tensor.data = tensor.new_empty_strided(size, stride).copy_(tensor)
        return True

    return conform


@patches.replace("torch:_C._dynamo.guards._empty_strided_cpu", "keep a graph's host buffers on the host")
def _empty_on_host(stock: Function) -> Function:
    return lambda size, stride, dtype: torch.empty_strided(size, stride, dtype=dtype, device="cpu")


@patches.replace("torch:_C._dynamo.guards._empty_strided_cpu_pinned", "pin a graph's host buffers", optional=True)
def _empty_pinned(stock: Function) -> Function:
    return lambda size, stride, dtype: torch.empty_strided(size, stride, dtype=dtype, device="cpu", pin_memory=True)


@patches.wrap("torch.fx.experimental.proxy_tensor:proxy_call", "let a tracer move its constants to the device")
def _trace_operator(stock: Function, mode: Any, operator: Any, pre_dispatch: bool, args: Any, kwargs: Any) -> Any:
    """It runs an operator on constants for real, inside a call where the stand-in is off."""
    moves = operator in (torch.ops.prims.device_put.default, torch.ops.aten._to_copy.default)
    return (intercepted(stock) if moves else stock)(mode, operator, pre_dispatch, args, kwargs)


def _move(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return rule_for(Tensor.to)(Tensor.to, args[:2], {"copy": True})


def install() -> None:
    rule(torch.ops.prims.device_put.default)(_move)
    torch.ops.aten.scaled_dot_product_attention.default.py_impl(DispatchKey.CompositeImplicitAutograd)(_attend)
    patches.apply()
