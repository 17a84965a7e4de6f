"""Rules that create tensors on either side, move them across, and say where they are."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from triton_san.host.cuda import generators
from triton_san.host.cuda.residence import DEVICE, HOST, any_on_device, is_on_device, names_device, place
from triton_san.host.interception import Function, intercepted, interceptor, rule, storage_of

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_PINNED = "_triton_san_pinned"
_HOLDS_TENSORS = (Tensor, tuple, list)
_DEVICE_ANSWERS = {
    Tensor.device.__get__: DEVICE,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
    torch.get_device: 0,
}


def _pin(tensor: Tensor) -> Tensor:
    if (storage := storage_of(tensor)) is not None:
        setattr(storage, _PINNED, True)
    return tensor


def follow_inputs(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for any op: its results are on the side that it names, or else on that of its inputs."""
    if kwargs:
        if kwargs.get("generator") is generators.default:
            kwargs = {**kwargs, "generator": generators.default.source}
        if kwargs.get("pin_memory"):
            return _pin(follow_inputs(function, args, {**kwargs, "pin_memory": False}))
        if (device := kwargs.get("device")) is not None:
            if names_device(device):
                return place(function(*args, **{**kwargs, "device": HOST}), on_host=False)
            return place(function(*args, **kwargs), on_host=True)
    result = function(*args, **kwargs)
    if not isinstance(result, _HOLDS_TENSORS) or (args and isinstance(args[0], Tensor) and is_on_device(args[0])):
        return result
    return result if any_on_device(args, kwargs) else place(result, on_host=True)


def _with_default_device(kwargs: Kwargs) -> Kwargs:
    """Torch keeps the default device in a mode beneath ours, which would name CUDA after we have looked."""
    if kwargs.get("device") is None and torch._C._len_torch_function_stack():
        for mode in reversed(_get_current_function_mode_stack()):
            if isinstance(mode, DeviceContext):
                return {**kwargs, "device": mode.device}
    return kwargs


def _construct(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return follow_inputs(function, args, _with_default_device(kwargs))


def _copy_gradient(gradients: tuple[Tensor | None, ...], _: Any) -> tuple[Tensor | None, ...]:
    with torch._C.DisableTorchFunction():
        return tuple(None if gradient is None else gradient.clone() for gradient in gradients)


def _move(tensor: Tensor, to_device: bool, **options: Any) -> Tensor:
    if is_on_device(tensor) == to_device:
        return place(tensor.to(HOST, **options), on_host=not to_device)
    moved = tensor.to(HOST, **{**options, "copy": True})
    if moved.grad_fn:
        moved.grad_fn.register_hook(_copy_gradient)  # it crosses too
    return place(moved, on_host=not to_device)


def _to(function: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor, *rest = args
    options = dict(kwargs)
    target = rest.pop(0) if rest else options.pop("device", None)
    if target is None:
        target = options.pop("other", None)
    if isinstance(target, Tensor) and target.is_cpu:
        to_device, options["dtype"] = is_on_device(target), target.dtype
    elif names_device(target):
        to_device = True
    elif isinstance(target, (str, torch.device)) and torch.device(target).type == "cpu":
        to_device = False
    else:
        return follow_inputs(function, args, kwargs)
    names = ("non_blocking", "copy") if isinstance(target, Tensor) else ("dtype", "non_blocking", "copy")
    return _move(tensor, to_device, **dict(zip(names, rest, strict=False)), **options)


def _cuda(function: Function, args: Args, kwargs: Kwargs) -> Any:
    device = args[1] if len(args) > 1 else kwargs.get("device")
    if device is not None and not names_device(device):
        raise RuntimeError(f"Invalid device, must be cuda device, not {device}")
    return _move(args[0], True, memory_format=kwargs.get("memory_format", torch.preserve_format))


def _cpu(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return _move(args[0], False, **kwargs)


def _type_as(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return _to(Tensor.to, (*args, *kwargs.values()), {})


def _type(function: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor, wanted = args[0], args[1] if len(args) > 1 else kwargs.get("dtype")
    if wanted is None:
        return function(tensor).replace("torch.", "torch.cuda." if is_on_device(tensor) else "torch.")
    if isinstance(wanted, torch.dtype):
        return follow_inputs(function, args, kwargs)
    name = wanted if isinstance(wanted, str) else f"{wanted.__module__}.{wanted.__name__}"
    converted = follow_inputs(function, (tensor, name.replace(".cuda.", ".")), {})
    return _move(converted, ".cuda." in name)


def _as_tensor(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """These share memory with their input where they can, and so must copy when it is on the other side."""
    kwargs = _with_default_device({**kwargs, **dict(zip(("dtype", "device"), args[1:], strict=False))})
    device, args = kwargs.get("device"), args[:1]
    to_device = names_device(device)
    if device is None or not (to_device or torch.device(device).type == "cpu"):
        return follow_inputs(function, args, kwargs)
    return _move(follow_inputs(function, args, {**kwargs, "device": None}), to_device)


def _locate(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return _DEVICE_ANSWERS[function] if is_on_device(args[0]) else function(*args, **kwargs)


def _name_device(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """These only parse a device. A bare index means the accelerator, which torch itself doesn't have."""
    if args and type(args[0]) is int:
        args = (f"cuda:{args[0]}", *args[1:])
    elif args and isinstance(args[0], Tensor) and is_on_device(args[0]):
        args = (DEVICE, args[0].dtype, *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs = {**kwargs, "device": f"cuda:{kwargs['device']}"}
    return function(*args, **kwargs)


def _is_pinned(function: Function, args: Args, kwargs: Kwargs) -> bool:
    return hasattr(storage_of(args[0]), _PINNED)


def _pin_memory(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return args[0] if _is_pinned(function, args, kwargs) else _pin(place(args[0].clone(), on_host=True))


def _share(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Lending its memory out would make an unmarked storage look like the host's."""
    is_on_device(args[0])
    return function(*args, **kwargs)


def _show(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if type(args[0]) in (Tensor, torch.nn.Parameter) and is_on_device(args[0]):
        return intercepted(torch._tensor_str._str)(*args, **kwargs)
    return function(*args, **kwargs)


def install() -> None:
    interceptor.default = follow_inputs
    rule(*_device_constructors())(_construct)
    rule(*_DEVICE_ANSWERS)(_locate)
    rule(torch.as_tensor, torch.asarray)(_as_tensor)
    rule(torch.device, torch._C._nn._parse_to)(_name_device)
    rule(Tensor.to)(_to)
    rule(Tensor.cuda)(_cuda)
    rule(Tensor.cpu)(_cpu)
    rule(Tensor.type)(_type)
    rule(Tensor.type_as)(_type_as)
    rule(Tensor.pin_memory)(_pin_memory)
    rule(Tensor.is_pinned)(_is_pinned)
    rule(Tensor.record_stream)(lambda function, args, kwargs: None)
    rule(Tensor.numpy, Tensor.__array__, Tensor.share_memory_)(_share)
    rule(Tensor.__repr__)(_show)
