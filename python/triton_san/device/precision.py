"""The operators on 16-bit floats that accumulate in float32 on CUDA."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from triton_san.device import autocast, products, replacements
from triton_san.device.kernels import functions_named
from triton_san.device.residence import is_on_device
from triton_san.device.tensors import follow_inputs
from triton_san.hooks.arguments import Args, Kwargs, storage_of, tensors_in
from triton_san.hooks.calls import Function, rule
from triton_san.hooks.hollow import is_hollow

_NARROW = (torch.float16, torch.bfloat16)
_NORMS = ("layer_norm", "group_norm", "softmax", "log_softmax")
_SLOW_FROM_ELEMENTS = 1 << 14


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
    with (
        products.widened()
        if any(one.dtype in _NARROW for one in tensors_in((*args, *options.values())))
        else nullcontext()
    ):
        product = _call_widened(function, args, options)
    return product.to(dtype) if out is None else out.resize_(product.shape).copy_(product)


def _normalize(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """The CPU rounds these ops' partial sums to 16 bits, which fails tolerances that were set on a GPU."""
    is_narrow = args and type(args[0]) is Tensor and args[0].dtype in _NARROW and not replacements.are_in_force()
    is_narrow = is_narrow and not is_hollow(storage_of(args[0]))
    names_result = kwargs.get("out") is not None or torch.dtype in map(type, (*args, *kwargs.values()))
    if is_narrow and not names_result and not torch.is_autocast_enabled("cuda") and is_on_device(args[0]):
        return _call_widened(function, args, kwargs).to(args[0].dtype)
    return autocast.to_float32(function, args, kwargs)


def _cross_entropy(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """With smoothing, the CPU's backward pass adds many tiny terms to a large one in turn, and loses digits."""
    if not (kwargs.get("label_smoothing") and type(args[0]) is Tensor and args[0].dtype == torch.float32):
        return _normalize(function, args, kwargs)
    if not is_on_device(args[0]) or replacements.are_in_force():
        return follow_inputs(function, args, kwargs)
    return _call_widened(function, args, kwargs, _double).float()


def install() -> None:
    rule(*functions_named(*products.NAMES))(_multiply)
    rule(*functions_named(*_NORMS))(_normalize)
    rule(functional.cross_entropy)(_cross_entropy)
