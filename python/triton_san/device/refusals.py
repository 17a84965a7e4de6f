"""The types and shapes that torch's CUDA kernels refuse, and the CPU's take, as of torch 2.11 on an H100."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from triton_san.device import kernels, replacements
from triton_san.device.placement import is_the_programs_call, name_of
from triton_san.device.residence import ON_HOST, is_surely_on_device, mark_of, place_of
from triton_san.hooks import backward, calls
from triton_san.hooks.arguments import Args, Kwargs, storage_of, tensors_in
from triton_san.hooks.calls import CallStage, Function, Rule

Objection = Callable[..., Exception | None]  # takes the call's arguments

_INTEGERS = {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_UNSIGNED = {torch.uint16, torch.uint32, torch.uint64}
_FP8 = {torch.float8_e4m3fn, torch.float8_e5m2}
_HALVES = {torch.float16, torch.bfloat16}
# The functions, the kernel that torch names, and the types of first argument that it lacks
_MISSING = (
    ("matmul __matmul__ mm addmm linear", "addmm_cuda", _INTEGERS | _FP8),
    ("bmm baddbmm", "baddbmm_cuda", _INTEGERS),
    ("dot", "dot", _INTEGERS),
    ("mv addmv", "addmv_impl_cuda", _INTEGERS),
    ("conv1d conv2d conv3d", "convolution", _INTEGERS),
    ("max_pool2d", "max_pool2d_with_indices_out_cuda_frame", _INTEGERS),
    ("avg_pool2d avg_pool3d", "avg_pool_out_cuda", _INTEGERS),
    ("sort argsort", "sort", _UNSIGNED),
    ("roll", "roll_cuda", _UNSIGNED | _FP8),
    ("any", "or_cuda", _UNSIGNED | _FP8),
    ("histc", "histc", _HALVES),
    ("abs isfinite", "abs_cuda", _FP8),
)
_TYPE_NAMES = {torch.float16: "Half", torch.bfloat16: "BFloat16", torch.float32: "Float", torch.float64: "Double"}
_TYPE_NAMES |= {torch.uint8: "Byte", torch.int8: "Char", torch.int16: "Short", torch.int32: "Int", torch.int64: "Long"}


def _type_name(dtype: torch.dtype) -> str:
    return _TYPE_NAMES.get(dtype) or str(dtype).removeprefix("torch.").capitalize().replace("Uint", "UInt")


def _lacks(name: str, types: set[torch.dtype], tensor: Tensor, *args: Any, **kwargs: Any) -> Exception | None:
    if tensor.dtype in types and tensor.numel():
        return NotImplementedError(f"\"{name}\" not implemented for '{_type_name(tensor.dtype)}'")
    return None


def _lacks_for_pair(name: str, types: set[torch.dtype], tensor: Tensor, *args: Any, **kwargs: Any) -> Exception | None:
    """Two types are promoted, perhaps to one that the kernel has."""
    is_pair = tensor.dtype in types and args and getattr(args[0], "dtype", None) == tensor.dtype
    return _lacks(name, types, tensor) if is_pair else None


def _indexed(tensor: Tensor, index: Any) -> Exception | None:
    is_advanced = tensor.dtype in _UNSIGNED and any(one.dim() for one in tensors_in((index,)))
    return _lacks("index_cuda", _UNSIGNED, tensor) if is_advanced else None


def _norm(tensor: Tensor, *args: Any, **kwargs: Any) -> Exception | None:
    """Autocast makes all of them float32."""
    other = next((one for one in tensors_in((*args, *kwargs.values())) if one.dtype != tensor.dtype), None)
    if other is None or torch.is_autocast_enabled("cuda"):
        return None
    return RuntimeError(f"expected scalar type {_type_name(tensor.dtype)} but found {_type_name(other.dtype)}")


def _integer_product(left: Tensor, mat2: Tensor, **_: Any) -> Exception | None:
    if left.dim() == mat2.dim() == 2 and left.size(0) <= 16:
        return RuntimeError(f"self.size(0) needs to be greater than 16, but got {left.size(0)}")
    if odd := [size for size in mat2.shape if size % 8]:
        return RuntimeError(f"the depth and the columns need to be multiples of 8, but got {odd[0]}")
    return None


def _scaled_product(left: Tensor, mat2: Tensor, *args: Any, **kwargs: Any) -> Exception | None:
    if (
        left.dim() == mat2.dim() == 2
        and 1 not in (*left.shape, *mat2.shape)
        and (left.stride(1), mat2.stride(0)) != (1, 1)
    ):
        return RuntimeError("Only multiplication of row-major and column-major matrices is supported by cuBLASLt")
    return None


def _result_type(tensor: Tensor, *args: Any, **kwargs: Any) -> Exception | None:
    wanted = kwargs.get("out_dtype") or (args[-1] if args and isinstance(args[-1], torch.dtype) else tensor.dtype)
    if wanted == tensor.dtype or (wanted == torch.float32 and tensor.dtype in _HALVES):
        return None
    return RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")


def _counts_in_any_order(tensor: Tensor, *args: Any, **kwargs: Any) -> Exception | None:
    is_strict = (
        torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled()
    )
    if is_strict and tensor.is_floating_point():
        return RuntimeError("_histc_cuda with floating point input does not have a deterministic implementation")
    return None


def _unsafe_to_autocast(*args: Any, **kwargs: Any) -> Exception | None:
    if torch.is_autocast_enabled("cuda"):
        return RuntimeError("torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.")
    return None


def _to_numpy(*args: Any, force: bool = False, **kwargs: Any) -> Exception | None:
    advice = "Use Tensor.cpu() to copy the tensor to host memory first."
    return (
        None
        if force
        else TypeError(f"can't convert cuda:{place_of(args[0]).device} device type tensor to numpy. {advice}")
    )


def _pinned(tensor: Tensor, *args: Any, **kwargs: Any) -> Exception:
    return RuntimeError(
        f"cannot pin 'torch.cuda.{_type_name(tensor.dtype)}Tensor' only dense CPU tensors can be pinned"
    )


def _only_on_cpu(*args: Any, **kwargs: Any) -> Exception:
    return NotImplementedError("Could not run 'aten::histogram' with arguments from the 'CUDA' backend.")


_OBJECTIONS: list[tuple[str, Objection]] = [
    *((names, partial(_lacks, name, types)) for names, name, types in _MISSING),
    ("mul __mul__", partial(_lacks_for_pair, "mul_cuda", _UNSIGNED | _FP8)),
    ("bitwise_and __and__", partial(_lacks_for_pair, "bitwise_and_cuda", _UNSIGNED)),
    ("__getitem__", _indexed),
    ("layer_norm group_norm", _norm),
    ("_int_mm", _integer_product),
    ("_scaled_mm", _scaled_product),
    ("mm bmm", _result_type),
    ("histc", _counts_in_any_order),
    ("binary_cross_entropy", _unsafe_to_autocast),
    ("histogram histogramdd", _only_on_cpu),
]


def _refuse(
    objection: Objection, is_replaceable: bool, rule: Rule, function: Function, args: Args, kwargs: Kwargs
) -> Any:
    is_plain = args and type(args[0]) in (Tensor, torch.nn.Parameter)
    error = objection(*args, **kwargs) if is_plain and not (is_replaceable and replacements.are_in_force()) else None
    if error and is_surely_on_device(args[0]) and is_the_programs_call():
        raise error
    return rule(function, args, kwargs)


def _refuse_host_stream(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    if place_of(args[0]) == ON_HOST:
        raise NotImplementedError("Could not run 'aten::record_stream' with arguments from the 'CPU' backend.")
    return rule(function, args, kwargs)


def _refuse_device_sections(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    if len(args) > 1 and isinstance(args[1], Tensor) and is_surely_on_device(args[1]):
        raise RuntimeError("tensor_split expected tensor_indices_or_sections to be on cpu, but it's on cuda")
    return rule(function, args, kwargs)


def _refuse_stray_gradient(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Serves `tensor.backward(gradient)` and `tensor.grad = gradient`."""
    gradient = args[1] if len(args) > 1 else kwargs.get("gradient")
    if isinstance(gradient, Tensor) and gradient.dim():
        home, given = place_of(args[0]), place_of(gradient)
        if home.device != given.device and not (home.is_guess or given.is_guess):
            raise RuntimeError(
                f"invalid gradient - expected device {name_of(home.device)} but got {name_of(given.device)}"
            )
    return rule(function, args, kwargs)


def _refuse_returned_gradients(node: Any, gradients: tuple[Any, ...]) -> None:
    """Where a custom function's input is a leaf, its place is known."""
    tensors = [one for one, needed in zip(gradients, node.needs_input_grad, strict=False) if needed]
    leaves = [getattr(following, "variable", None) for following, _ in node.next_functions if following is not None]
    with torch._C.DisableTorchFunction():
        for gradient, leaf in zip(tensors, leaves, strict=False) if len(tensors) == len(leaves) else ():
            is_pair = type(gradient) is Tensor and gradient.dim() and leaf is not None
            if is_pair and mark_of(storage_of(gradient)) == ON_HOST and is_surely_on_device(leaf):
                where = name_of(place_of(leaf).device)
                raise RuntimeError(
                    f"Function {node.name()} returned an invalid gradient - expected device {where} but got cpu"
                )


def install() -> None:
    subscribe = partial(calls.subscribe, CallStage.REFUSALS)
    for names, objection in _OBJECTIONS:
        subscribe(partial(_refuse, objection, True), kernels.functions_named(*names.split()))
    subscribe(partial(_refuse, _to_numpy, False), [Tensor.numpy, Tensor.__array__])
    subscribe(partial(_refuse, _pinned, False), [Tensor.pin_memory])
    subscribe(_refuse_stray_gradient, [Tensor.backward, Tensor.grad.__set__])
    backward.custom_node_ran.listen(_refuse_returned_gradients)
    subscribe(_refuse_host_stream, [Tensor.record_stream])
    subscribe(_refuse_device_sections, kernels.functions_named("tensor_split"))
