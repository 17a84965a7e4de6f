"""Mixed precision as CUDA has it: autocast, and ops on 16-bit floats that accumulate in float32."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from triton_san.device import replacements
from triton_san.device.residence import any_on_device, is_on_device
from triton_san.device.tensors import follow_inputs
from triton_san.hooks.arguments import Args, Kwargs, map_tensors, storage_of, tensors_in
from triton_san.hooks.calls import Function, rule
from triton_san.hooks.hollow import is_hollow
from triton_san.patching import Patches

_NARROW = (torch.float16, torch.bfloat16)
_CAST = (*_NARROW, torch.float32)  # autocast leaves float64 alone
_PRODUCTS = ("matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "linear")
_NORMS = ("layer_norm", "group_norm", "softmax", "log_softmax")
_SLOW_FROM_ELEMENTS = 1 << 14
# CUDA's autocast runs these in float32, and the CPU's leaves them alone.
_AUTOCAST_TO_FLOAT32 = (
    *("acos", "asin", "cosh", "erfinv", "exp", "expm1", "log", "log10", "log2", "log1p", "reciprocal", "rsqrt"),
    *("sinh", "tan", "pow", "__pow__", "softplus", "cosine_similarity", "logsumexp"),
    *("sum", "cumsum", "cumprod", "norm", "dist", "renorm"),
    *("vector_norm", "matrix_norm", "arccos", "arcsin"),
    # These call one of the above inside torch, where no rule sees it.
    *("__rtruediv__", "__rdiv__", "__rpow__", "square", "normalize", "softmin", "gumbel_softmax"),
)
# Only some versions of torch run these in float32. Each has the name of an operator that tells.
_AUTOCAST_TO_FLOAT32_IN_SOME = {"rms_norm": "aten::rms_norm", "interpolate": "aten::upsample_nearest2d"}
# The CPU's autocast runs these in float32, and CUDA's leaves them alone.
_NOT_AUTOCAST = (
    *("pad", "trace", "avg_pool3d", "max_pool3d", "adaptive_avg_pool3d", "adaptive_max_pool3d"),
    *("max_unpool2d", "max_unpool3d", "fractional_max_pool2d", "fractional_max_pool3d"),
)
# CUDA's autocast runs these in its narrow type, or else in the widest type among their operands.
_AUTOCAST_TO_NARROW = ("mv", "addmv", "addr", "einsum", "chain_matmul", "multi_dot", "vecdot")
_AUTOCAST_TO_WIDEST = (
    *("dot", "vdot", "tensordot", "addcdiv", "addcmul", "atan2", "arctan2", "bilinear", "scatter_add", "index_put"),
    *("cross", "grid_sample"),
)
_SAVED_STATES = "_triton_san_cpu_states"

patches = Patches()


def _named(names: tuple[str, ...]) -> list[Function]:
    owners = torch, Tensor, functional, torch.linalg, torch.special
    return [getattr(owner, name) for owner in owners for name in names if hasattr(owner, name)]


def _widen(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in _NARROW else value


def _double(value: Any) -> Any:
    return value.double() if isinstance(value, Tensor) and value.is_floating_point() else value


def _call_widened(function: Function, args: Args, kwargs: Kwargs, widen: Function = _widen) -> Any:
    return function(*map(widen, args), **{name: widen(value) for name, value in kwargs.items()})


def _is_worth_widening(operands: list[Tensor]) -> bool:
    return (
        len(operands) >= 2
        and not replacements.are_in_force()  # a library's kernel must get the types that the program gave
        and all(type(operand) in (Tensor, torch.nn.Parameter) for operand in operands)
        and operands[0].dtype in _NARROW
        and all(operand.dtype == operands[0].dtype for operand in operands)
        and max(operand.numel() for operand in operands) >= _SLOW_FROM_ELEMENTS
        and not torch.is_autocast_enabled("cpu")
        and is_on_device(operands[0])
        and not any(is_hollow(storage_of(operand)) for operand in operands)  # copies would raise a dry run's peak
    )


def _multiply(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Most CPUs multiply float32 many times faster than 16-bit floats, and only CUDA has `out_dtype`."""
    options = dict(kwargs)
    dtype, out = options.pop("out_dtype", None), options.pop("out", None)
    if isinstance(args[-1] if args else None, torch.dtype):
        dtype, args = args[-1], args[:-1]
    if dtype is None:
        operands = [value for value in (*args, *options.values()) if isinstance(value, Tensor)]
        if not _is_worth_widening(operands):
            return follow_inputs(function, args, kwargs)
        dtype = operands[0].dtype
    product = _call_widened(function, args, options)
    return product.to(dtype) if out is None else out.resize_(product.shape).copy_(product)


def _is_autocast(args: Args, kwargs: Kwargs) -> bool:
    return torch.is_autocast_enabled("cuda") and kwargs.get("out") is None and any_on_device(args, kwargs)


def _autocast_to_float32(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if _is_autocast(args, kwargs):
        return _call_widened(function, args, kwargs)
    return follow_inputs(function, args, kwargs)


def _call_as(dtype: torch.dtype, function: Function, args: Args, kwargs: Kwargs) -> Any:
    convert = partial(map_tensors, lambda tensor: tensor.to(dtype) if tensor.dtype in _CAST else tensor)
    with torch.autocast("cpu", enabled=False):
        return _call_widened(function, args, kwargs, convert)


def _without_autocast(function: Function, args: Args, kwargs: Kwargs) -> Any:
    with torch.autocast("cpu", enabled=False) if _is_autocast(args, kwargs) else nullcontext():
        return follow_inputs(function, args, kwargs)


def _autocast_to_narrow(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if _is_autocast(args, kwargs):
        return _call_as(torch.get_autocast_dtype("cuda"), function, args, kwargs)
    return follow_inputs(function, args, kwargs)


def _autocast_to_widest(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if not _is_autocast(args, kwargs):
        return follow_inputs(function, args, kwargs)
    has_wide = any(tensor.dtype == torch.float32 for tensor in tensors_in((*args, *kwargs.values())))
    return _call_as(torch.float32 if has_wide else torch.get_autocast_dtype("cuda"), function, args, kwargs)


def _normalize(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """The CPU rounds these ops' partial sums to 16 bits, which fails tolerances that were set on a GPU."""
    is_narrow = args and type(args[0]) is Tensor and args[0].dtype in _NARROW and not replacements.are_in_force()
    is_narrow = is_narrow and not is_hollow(storage_of(args[0]))
    names_result = kwargs.get("out") is not None or torch.dtype in map(type, (*args, *kwargs.values()))
    if is_narrow and not names_result and not torch.is_autocast_enabled("cuda") and is_on_device(args[0]):
        return _call_widened(function, args, kwargs).to(args[0].dtype)
    return _autocast_to_float32(function, args, kwargs)


def _cross_entropy(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """With smoothing, the CPU's backward pass adds many tiny terms to a large one in turn, and loses digits."""
    if not (kwargs.get("label_smoothing") and type(args[0]) is Tensor and args[0].dtype == torch.float32):
        return _normalize(function, args, kwargs)
    if not is_on_device(args[0]) or replacements.are_in_force():
        return follow_inputs(function, args, kwargs)
    return _call_widened(function, args, kwargs, _double).float()


def _set_cpu_autocast(enabled: bool, dtype: torch.dtype) -> None:
    torch.set_autocast_enabled("cpu", enabled)
    torch.set_autocast_dtype("cpu", dtype)


@patches.wrap("torch:autocast.__enter__", "turn on the CPU's autocast with CUDA's, as the tensors are really there")
def _enter_both(enter: Function, context: Any) -> Any:
    if context.device == "cuda":
        state = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
        vars(context).setdefault(_SAVED_STATES, []).append(state)
        _set_cpu_autocast(context._enabled and context.fast_dtype in _NARROW, context.fast_dtype)
    return enter(context)


@patches.wrap("torch:autocast.__exit__", "turn off the CPU's autocast with CUDA's")
def _leave_both(leave: Function, context: Any, *exception: Any) -> Any:
    if context.device == "cuda":
        _set_cpu_autocast(*vars(context)[_SAVED_STATES].pop())
    return leave(context, *exception)


def install() -> None:
    rule(*_named(_PRODUCTS))(_multiply)
    rule(*_named(_AUTOCAST_TO_FLOAT32))(_autocast_to_float32)
    rule(*_named(_AUTOCAST_TO_NARROW))(_autocast_to_narrow)
    rule(*_named(_NOT_AUTOCAST))(_without_autocast)
    for name, operator in _AUTOCAST_TO_FLOAT32_IN_SOME.items():
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator, "AutocastCUDA"):
            rule(*_named((name,)))(_autocast_to_float32)
    rule(*_named(_AUTOCAST_TO_WIDEST))(_autocast_to_widest)
    rule(*_named(_NORMS))(_normalize)
    rule(functional.cross_entropy)(_cross_entropy)
    patches.apply()
