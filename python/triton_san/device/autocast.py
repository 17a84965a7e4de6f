"""CUDA's autocast, apart from the host's.

The tensors are really on the CPU. So for each call on a device, the CPU's autocast takes on the state of CUDA's, and
rules mend the operators that the two treat differently.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from triton_san.device.kernels import functions_named
from triton_san.device.residence import any_on_device
from triton_san.device.tensors import follow_inputs
from triton_san.hooks.arguments import Args, Kwargs, map_tensors, tensors_in
from triton_san.hooks.calls import TORCH_NAMESPACES, Function, Rule, intercepted, rule
from triton_san.patching import Patches

_NARROW = (torch.float16, torch.bfloat16)
_CAST = (*_NARROW, torch.float32)  # autocast leaves float64 alone
# CUDA's autocast runs these in float32, and the CPU's leaves them alone.
_TO_FLOAT32 = (
    *("acos", "asin", "cosh", "erfinv", "exp", "expm1", "log", "log10", "log2", "log1p", "reciprocal", "rsqrt"),
    *("sinh", "tan", "pow", "__pow__", "softplus", "cosine_similarity", "logsumexp"),
    *("sum", "cumsum", "cumprod", "norm", "dist", "renorm"),
    *("vector_norm", "matrix_norm", "arccos", "arcsin"),
    # These call one of the above inside torch, where no rule sees it.
    *("__rtruediv__", "__rdiv__", "__rpow__", "square", "normalize", "softmin", "gumbel_softmax"),
)
# Only some versions of torch run these in float32. Each has the name of an operator that tells.
_TO_FLOAT32_IN_SOME = {"rms_norm": "aten::rms_norm", "interpolate": "aten::upsample_nearest2d"}
# The CPU's autocast runs these in float32, and CUDA's leaves them alone.
_UNCAST = (
    *("pad", "trace", "avg_pool3d", "max_pool3d", "adaptive_avg_pool3d", "adaptive_max_pool3d"),
    *("max_unpool2d", "max_unpool3d", "fractional_max_pool2d", "fractional_max_pool3d"),
    *("cat", "concat", "concatenate", "stack", "index_copy"),  # these it gives the widest type
)
_CELLS = ("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell")
# CUDA's autocast runs these in its narrow type, or else in the widest type among their operands.
_TO_NARROW = ("mv", "addmv", "addr", "einsum", "chain_matmul", "multi_dot", "vecdot", *_CELLS)
_TO_WIDEST = (
    *("dot", "vdot", "tensordot", "addcdiv", "addcmul", "atan2", "arctan2", "bilinear", "scatter_add", "index_put"),
    *("cross", "grid_sample"),
)
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")

patches = Patches()
_custom_casts: dict[str, Function] = {}  # by the name of a custom operator


@patches.wrap("torch.library:Library.impl", "cast for the custom operators that have a rule for CUDA's autocast")
def _note_cast(
    stock: Function, library: Any, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any
) -> Any:
    is_cast = (dispatch_key or library.dispatch_key) == "AutocastCUDA" and fn is not torch.library.fallthrough_kernel
    if is_cast and library.ns not in TORCH_NAMESPACES:
        name = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
        _custom_casts[f"{library.ns}::{name}"] = partial(intercepted(fn), *[None] * options.get("with_keyset", False))
    return stock(library, op_name, fn, dispatch_key, **options)


@contextmanager
def _on_the_cpu(enabled: bool, dtype: torch.dtype) -> Iterator[None]:
    outer = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    torch.set_autocast_enabled("cpu", enabled)
    torch.set_autocast_dtype("cpu", dtype)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cpu", outer[0])
        torch.set_autocast_dtype("cpu", outer[1])


def _off() -> Any:
    return _on_the_cpu(False, torch.get_autocast_dtype("cpu"))


def call_on_device(inner: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Serve a call on a device while either side's autocast is on."""
    is_on, dtype = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    name = (
        function.name() if isinstance(function, torch._ops.OpOverload) else getattr(function, "_qualified_op_name", "")
    )
    if name and name.partition("::")[0] not in TORCH_NAMESPACES:  # the program's own code, which sees the true state
        cast = _custom_casts.get(name) if is_on else None
        return cast(*args, **kwargs) if cast else inner(function, args, kwargs)
    with _on_the_cpu(is_on and dtype in _NARROW, dtype):
        return inner(function, args, kwargs)


def _is_autocast(args: Args, kwargs: Kwargs) -> bool:
    return torch.is_autocast_enabled("cuda") and kwargs.get("out") is None and any_on_device(args, kwargs)


def _cast(dtype: torch.dtype, values: Any) -> Any:
    return map_tensors(lambda tensor: tensor.to(dtype) if tensor.dtype in _CAST else tensor, values)


def _call_as(dtype: torch.dtype, function: Function, args: Args, kwargs: Kwargs) -> Any:
    with _off():
        return function(*_cast(dtype, args), **_cast(dtype, kwargs))


def to_float32(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if _is_autocast(args, kwargs):
        return _call_as(torch.float32, function, args, kwargs)
    return follow_inputs(function, args, kwargs)


def _uncast(function: Function, args: Args, kwargs: Kwargs) -> Any:
    with _off() if _is_autocast(args, kwargs) else nullcontext():
        return follow_inputs(function, args, kwargs)


def _to_narrow(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if _is_autocast(args, kwargs):
        return _call_as(torch.get_autocast_dtype("cuda"), function, args, kwargs)
    return follow_inputs(function, args, kwargs)


def _to_widest(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if not _is_autocast(args, kwargs):
        return follow_inputs(function, args, kwargs)
    has_wide = any(tensor.dtype == torch.float32 for tensor in tensors_in((*args, *kwargs.values())))
    return _call_as(torch.float32 if has_wide else torch.get_autocast_dtype("cuda"), function, args, kwargs)


def _recur(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """cuDNN's layers give float16 whatever autocast's type. Not every CPU can compute them in it."""
    if _is_autocast(args, kwargs) and isinstance(args[0], Tensor):
        return _cast(torch.float16, _call_as(torch.float32, function, args, kwargs))
    return follow_inputs(function, args, kwargs)


def install() -> None:
    rule(*functions_named(*_TO_FLOAT32))(to_float32)
    rule(*functions_named(*_TO_NARROW))(_to_narrow)
    rule(*functions_named(*_UNCAST))(_uncast)
    for name, operator in _TO_FLOAT32_IN_SOME.items():
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator, "AutocastCUDA"):
            rule(*functions_named(name))(to_float32)
    rule(*functions_named(*_TO_WIDEST))(_to_widest)
    rule(*functions_named(*_RECURRENT))(_recur)
    patches.apply()
