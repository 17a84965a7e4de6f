"""The operators that give other results on CUDA than on the CPU, and those that only CUDA has for some types."""

from typing import Any

import torch
from torch import Tensor

from triton_san.device import replacements
from triton_san.device.kernels import functions_named, kernel, used_by
from triton_san.device.residence import is_on_device
from triton_san.hooks import calls
from triton_san.hooks.arguments import Args, Kwargs, map_tensors
from triton_san.hooks.calls import CallStage, Function, Rule

aten = torch.ops.aten

_HALVES = (torch.float16, torch.bfloat16)
_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ONLY_MOVED = (torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2)  # on the CPU
_SATURATED = (torch.int32, torch.int64)
_LONGEST_UNSTABLE_SORT = 32
_PRODUCTS: dict[Function, Function] = {
    **dict.fromkeys(functions_named("div", "divide", "true_divide", "__truediv__"), torch.mul),
    **dict.fromkeys(functions_named("div_", "divide_", "true_divide_", "__itruediv__"), Tensor.mul_),
}


def _first_type(args: Args) -> torch.dtype | None:
    return args[0].dtype if args and isinstance(args[0], Tensor) else None


def _holds_floats(args: Args, kwargs: Kwargs) -> bool:
    return bool((dtype := _first_type(args)) and dtype.is_floating_point)


def _holds_integers(args: Args, kwargs: Kwargs) -> bool:
    return bool((dtype := _first_type(args)) and not dtype.is_floating_point and not dtype.is_complex)


def _multiply_by_reciprocal(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    """CUDA divides by a Python number so."""
    is_by_number = len(args) == 2 and type(args[1]) in (int, float) and args[1] and not kwargs
    is_plain = is_by_number and type(args[0]) is Tensor and args[0].is_floating_point() and not args[0].is_sparse
    if is_plain and 1e-30 < abs(args[1]) < 1e30 and is_on_device(args[0]) and not replacements.are_in_force():
        return rule(_PRODUCTS[function], (args[0], 1 / args[1]), {})
    return rule(function, args, kwargs)


@kernel("_to_copy")
def _convert(operator: Any, source: Tensor, **options: Any) -> Any:
    """A conversion to an integer saturates, and gives 0 for a NaN unless either type has 64 bits."""
    dtype = options.get("dtype")
    if dtype not in _SATURATED or source.dtype not in (*_HALVES, torch.float32, torch.float64) or not source.numel():
        return NotImplemented
    limits, (least, most) = torch.iinfo(dtype), map(float, source.aminmax())
    if limits.min <= least and most < limits.max:
        return NotImplemented
    result, wide = operator(source, **options), source.double()
    result.masked_fill_(wide >= float(limits.max), limits.max).masked_fill_(wide <= float(limits.min), limits.min)
    return result.masked_fill_(wide.isnan(), limits.min if 8 in (dtype.itemsize, source.itemsize) else 0)


def _converts_to_integer(args: Args, kwargs: Kwargs) -> bool:
    wanted = args[1] if len(args) == 2 else kwargs.get("dtype")
    return any(wanted is dtype for dtype in _SATURATED) and _holds_floats(args, kwargs)


@kernel("floor_divide", "floor_divide_", "remainder", "remainder_", "fmod", "fmod_", "div", "div_")
def _divide_integers(operator: Any, dividend: Any, divisor: Any, **options: Any) -> Any:
    """A division by zero doesn't raise. The card's divider gives all ones."""
    is_true_division = operator.overloadpacket in (aten.div, aten.div_) and not options.get("rounding_mode")
    if is_true_division or not isinstance(divisor, Tensor) or torch.result_type(dividend, divisor).is_floating_point:
        return NotImplemented
    if not (is_zero := divisor == 0).any():
        return NotImplemented
    # It divides in 32 bits where the operands allow.
    ones = torch.where(torch.as_tensor(dividend, device="cpu").long() >> 32 == 0, 2**32 - 1, -1)
    result = operator(dividend, divisor.masked_fill(is_zero, 1), **options)
    return result.copy_(torch.where(is_zero, ones.to(result.dtype), result))


def _divides_by_integers(args: Args, kwargs: Kwargs) -> bool:
    return _holds_integers(args[1:], kwargs) and not _holds_floats(args, kwargs)


@kernel("sort")
def _sort(operator: Any, tensor: Tensor, dim: int = -1, descending: bool = False, **options: Any) -> Any:
    """A sort of more than 32 elements keeps ties in order, whether or not it is asked to."""
    if "values" in options or not tensor.dim() or tensor.size(options.get("dim", dim)) <= _LONGEST_UNSTABLE_SORT:
        return NotImplemented
    return aten.sort.stable(tensor, **{"dim": dim, "descending": descending, **options, "stable": True})


@kernel("topk")
def _top(operator: Any, tensor: Tensor, k: int, dim: int = -1, largest: bool = True, *_: Any, **out: Any) -> Any:
    """Of equal elements at the boundary, the first are taken."""
    if out or not tensor.dim() or not 0 < k <= tensor.size(dim):
        return NotImplemented
    values, indices = operator(tensor, k, dim, largest)
    last = values.narrow(dim, k - 1, 1)
    if ((tensor >= last if largest else tensor <= last).sum(dim) <= k).all():
        return values, indices
    return tuple(part.narrow(dim, 0, k).contiguous() for part in tensor.sort(dim=dim, descending=largest, stable=True))


@kernel("histc")
def _count_integers(operator: Any, tensor: Tensor, *args: Any, **out: Any) -> Any:
    if tensor.dtype in (torch.bool, *_ONLY_MOVED):
        return NotImplemented
    counts = aten.histc.default(tensor.double(), *args).to(tensor.dtype)
    return out["out"].resize_(counts.shape).copy_(counts) if out else counts


@kernel("gather", "scatter", "scatter_")
def _move_as_integers(operator: Any, tensor: Tensor, *args: Any, **options: Any) -> Any:
    if tensor.dtype not in _ONLY_MOVED or "reduce" in options or not isinstance(args[-1], Tensor):
        return NotImplemented
    bits = _SIGNED[tensor.itemsize]
    args, options = map_tensors(
        lambda one: one.view(bits) if one.dtype == tensor.dtype else one, ((tensor, *args), options)
    )
    return operator(*args, **options).view(tensor.dtype)


@kernel("count_nonzero")
def _count_nonzero(operator: Any, tensor: Tensor, *args: Any) -> Any:
    return operator(tensor.float(), *args) if tensor.dtype in _ONLY_MOVED else NotImplemented


@kernel("eye")
def _identity(operator: Any, *args: Any, **options: Any) -> Any:
    dtype = options.get("dtype")
    return operator(*args, **options | {"dtype": torch.int64}).to(dtype) if dtype in _ONLY_MOVED else NotImplemented


@kernel("abs", "median", "avg_pool3d")
def _in_a_wider_type(operator: Any, tensor: Tensor, *args: Any, **options: Any) -> Any:
    if options or tensor.dtype not in (torch.bool, *_HALVES):
        return NotImplemented
    result = operator(*map_tensors(Tensor.float, (tensor, *args)))
    return map_tensors(lambda one: one.to(tensor.dtype) if one.is_floating_point() else one, result)


@kernel("_softmax", "_log_softmax")
def _softmax_to_float(operator: Any, tensor: Tensor, dim: int, half_to_float: bool, **out: Any) -> Any:
    return operator(tensor.float(), dim, False, **out) if half_to_float else NotImplemented


def _transform_halves(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    """cuFFT takes 16 bits, where a length is a power of two."""
    wider = {torch.float16: torch.float32, torch.complex32: torch.complex64}.get(_first_type(args))
    if not wider or not is_on_device(args[0]):
        return rule(function, args, kwargs)
    result = rule(function, (args[0].to(wider), *args[1:]), kwargs)
    return result.to(torch.complex32 if result.is_complex() else torch.float16)


def _normalize_contiguous(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    """CUDA's group norm has no kernel for channels last."""
    if args and type(args[0]) is Tensor and not args[0].is_contiguous() and is_on_device(args[0]):
        args = (args[0].contiguous(), *args[1:])
    return rule(function, args, kwargs)


def install() -> None:
    calls.subscribe(CallStage.KERNELS, _multiply_by_reciprocal, _PRODUCTS)
    transforms = [getattr(torch.fft, f"{kind}fft{axes}") for kind in ("", "i", "r", "ir") for axes in ("", "2", "n")]
    calls.subscribe(CallStage.KERNELS, _transform_halves, transforms)
    calls.subscribe(CallStage.KERNELS, _normalize_contiguous, functions_named("group_norm"))
    used_by([Tensor.int, Tensor.long], _holds_floats)
    used_by([Tensor.to], _converts_to_integer)
    divisions = [f"{name}{end}" for name in ("floor_divide", "remainder", "fmod", "div") for end in ("", "_")]
    operators = [f"__{kind}{name}__" for kind in ("", "i") for name in ("floordiv", "mod")]
    used_by(functions_named(*divisions, *operators), _divides_by_integers)
    used_by(functions_named("sort", "argsort", "topk", "_softmax", "_log_softmax"))
    used_by(functions_named("histc"), _holds_integers)
    moves = functions_named("gather", "scatter", "scatter_", "count_nonzero")
    used_by(moves, lambda args, kwargs: _first_type(args) in _ONLY_MOVED)
    used_by([torch.eye], lambda args, kwargs: kwargs.get("dtype") in _ONLY_MOVED)
    used_by(functions_named("abs", "median"), lambda args, kwargs: _first_type(args) == torch.bool)
    used_by(functions_named("avg_pool3d"), lambda args, kwargs: _first_type(args) in _HALVES)
