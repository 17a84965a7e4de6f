"""Rules that create tensors on either side, move them across, and say where they are."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from triton_san.device import generators, residence
from triton_san.device.operations import towards
from triton_san.device.residence import HOST, ON_HOST, index_of, is_on_device, pin, place_of, put
from triton_san.hooks.arguments import Args, Kwargs, storage_of
from triton_san.hooks.calls import Function, intercepted, rule
from triton_san.hooks.storages import Place

_HOLDS_TENSORS = (Tensor, tuple, list)
_DEVICE_ANSWERS: dict[Function, Function] = {
    Tensor.device.__get__: partial(torch.device, "cuda"),
    Tensor.is_cuda.__get__: lambda index: True,
    Tensor.is_cpu.__get__: lambda index: False,
    Tensor.get_device: int,
    torch.get_device: int,
}


def follow_inputs(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for any op: its results are on the side that it names, or else on that of its inputs."""
    if kwargs:
        if kwargs.get("generator") is generators.default:
            kwargs = {**kwargs, "generator": generators.default.source}
        if kwargs.get("pin_memory"):
            return pin(follow_inputs(function, args, {**kwargs, "pin_memory": False}))
        if (device := kwargs.get("device")) is not None:
            goal = Place(index_of(device))
            real = kwargs if goal.device is None else {**kwargs, "device": HOST}
            return put(towards(goal, function, *args, **real), goal)
    result = function(*args, **kwargs)
    if not isinstance(result, _HOLDS_TENSORS) or (args and isinstance(args[0], Tensor) and is_on_device(args[0])):
        return result
    where = residence.place_of_inputs(args, kwargs)
    return residence.settle(result, where) if where.device is None else result


def with_default_device(kwargs: Kwargs) -> Kwargs:
    """Torch keeps the default device in a mode beneath ours, which would name CUDA after we have looked."""
    if kwargs.get("device") is None and torch._C._len_torch_function_stack():
        for mode in reversed(_get_current_function_mode_stack()):
            if isinstance(mode, DeviceContext):
                return {**kwargs, "device": mode.device}
    return kwargs


def _construct(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return follow_inputs(function, args, with_default_device(kwargs))


def _copy_gradient(home: Place, gradients: tuple[Tensor | None, ...], _: Any) -> tuple[Tensor | None, ...]:
    with torch._C.DisableTorchFunction():
        return tuple(None if one is None else put(towards(home, one.to, HOST, copy=True), home) for one in gradients)


def _move(tensor: Tensor, device: int | None, **options: Any) -> Tensor:
    """To a device, or else to the host."""
    home, goal = place_of(tensor), Place(device)
    if home.device == device:
        return put(tensor.to(HOST, **options), home if device is None else goal)
    moved = towards(goal, tensor.to, HOST, **{**options, "copy": True})
    if moved.grad_fn:
        moved.grad_fn.register_hook(partial(_copy_gradient, home))  # it crosses too
    return put(pin(moved) if device is None and options.get("non_blocking") else moved, goal)


def _to(function: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor, *rest = args
    options = dict(kwargs)
    target = rest.pop(0) if rest else options.pop("device", None)
    if target is None:
        target = options.pop("other", None)
    if isinstance(target, Tensor) and target.is_cpu:
        device, options["dtype"] = place_of(target).device, target.dtype
    elif (device := index_of(target)) is None and not _names_host(target):
        return follow_inputs(function, args, kwargs)
    names = ("non_blocking", "copy") if isinstance(target, Tensor) else ("dtype", "non_blocking", "copy")
    return _move(tensor, device, **dict(zip(names, rest, strict=False)), **options)


def _names_host(device: Any) -> bool:
    return isinstance(device, (str, torch.device)) and torch.device(device).type == "cpu"


def _cuda(function: Function, args: Args, kwargs: Kwargs) -> Any:
    options = dict(zip(("device", "non_blocking"), args[1:], strict=False)) | kwargs
    target = options.pop("device", None)
    if (device := index_of("cuda" if target is None else target)) is None:
        raise RuntimeError(f"Invalid device, must be cuda device, not {target}")
    return _move(args[0], device, **options)


def _cpu(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return _move(args[0], None, **kwargs)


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
    device = place_of(tensor).device
    return _move(converted, None if ".cuda." not in name else index_of("cuda") if device is None else device)


def _as_tensor(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """These share memory with their input where they can, and so must copy when it is on the other side."""
    kwargs = with_default_device({**kwargs, **dict(zip(("dtype", "device"), args[1:], strict=False))})
    device, args = kwargs.get("device"), args[:1]
    if (index := index_of(device)) is None and not _names_host(device):
        return follow_inputs(function, args, kwargs)
    # With no device at all, torch would take the default one.
    made = function(*args, **{**kwargs, "device": HOST})
    return _move(residence.settle(made, residence.place_of_inputs(args, {})), index)


def _locate(function: Function, args: Args, kwargs: Kwargs) -> Any:
    device = place_of(args[0]).device
    return function(*args, **kwargs) if device is None else _DEVICE_ANSWERS[function](device)


def _name_device(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """These only parse a device. A bare index means the accelerator, which torch itself doesn't have."""
    if args and type(args[0]) is int:
        args = (f"cuda:{args[0]}", *args[1:])
    elif args and isinstance(args[0], Tensor) and is_on_device(args[0]):
        args = (torch.device("cuda", place_of(args[0]).device), args[0].dtype, *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs = {**kwargs, "device": f"cuda:{kwargs['device']}"}
    return function(*args, **kwargs)


def _is_pinned(function: Function, args: Args, kwargs: Kwargs) -> bool:
    return residence.is_pinned(storage_of(args[0]))


def _pin_memory(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return args[0] if _is_pinned(function, args, kwargs) else pin(put(args[0].clone(), ON_HOST))


def _share(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Lending its memory out would make an unmarked storage look like the host's."""
    is_on_device(args[0])
    return function(*args, **kwargs)


def _show(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if type(args[0]) in (Tensor, torch.nn.Parameter) and is_on_device(args[0]):
        return intercepted(torch._tensor_str._str)(*args, **kwargs)
    return function(*args, **kwargs)


def install() -> None:
    rule()(follow_inputs)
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
