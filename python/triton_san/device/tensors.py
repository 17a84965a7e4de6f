"""Rules that create tensors on either side, move them across, and say where they are."""

from functools import partial
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from triton_san.device import residence
from triton_san.device.operations import towards
from triton_san.device.residence import HOST, ON_HOST, index_of, is_on_device, pin, place_named, place_of, put
from triton_san.hooks.arguments import Args, Kwargs, storage_of
from triton_san.hooks.calls import Function, intercepted, rule
from triton_san.hooks.storages import Place

_HOLDS_TENSORS = (Tensor, tuple, list)
_OF_NUMBERS = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.randint, torch.arange}
_DEVICE_ANSWERS: dict[Function, Function] = {
    Tensor.device.__get__: partial(torch.device, "cuda"),
    Tensor.is_cuda.__get__: lambda index: True,
    Tensor.is_cpu.__get__: lambda index: False,
    Tensor.get_device: int,
    torch.get_device: int,
}


def _comes_from_dispatcher(function: Function) -> bool:
    """Whether a dispatch mode is passing on a call of torch's C++, which names the CPU for either side."""
    callers = walk_stack(None) if isinstance(function, torch._ops.OpOverload) else ()
    return any(frame.f_code.co_name == "__torch_dispatch__" for frame, _ in callers)


def follow_inputs(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for any op: its results are on the side that it names, or else on that of its inputs."""
    if kwargs:
        if kwargs.get("pin_memory"):
            if index_of(kwargs.get("device")) is not None and not place_named(kwargs["device"]).is_guess:
                raise RuntimeError("Only dense CPU tensors can be pinned")
            return pin(follow_inputs(function, args, {**kwargs, "pin_memory": False}))
        if (device := kwargs.get("device")) is not None:
            if (goal := place_named(device)).device is None and _comes_from_dispatcher(function):
                return function(*args, **kwargs)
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
    """A tensor among the sizes or the elements only gives a number."""
    kwargs = with_default_device(kwargs)
    takes_numbers = function in _OF_NUMBERS or (function is torch.tensor and args and not isinstance(args[0], Tensor))
    if takes_numbers and kwargs.get("device") is None and kwargs.get("out") is None:
        return put(follow_inputs(function, args, kwargs), ON_HOST)
    return follow_inputs(function, args, kwargs)


def _copy_gradient(home: Place, gradients: tuple[Tensor | None, ...], _: Any) -> tuple[Tensor | None, ...]:
    with torch._C.DisableTorchFunction():
        return tuple(None if one is None else put(towards(home, one.to, HOST, copy=True), home) for one in gradients)


def _move(tensor: Tensor, goal: Place, **options: Any) -> Tensor:
    """A tensor that is only guessed to be at the goal already isn't copied, and so stays a guess."""
    home, device = place_of(tensor), goal.device
    if home.device == device:
        converted = tensor.to(HOST, **options)
        return put(converted, home if converted is tensor or goal.is_guess else goal)
    moved = towards(goal, tensor.to, HOST, **{**options, "copy": True})
    if moved.grad_fn:
        moved.grad_fn.register_hook(partial(_copy_gradient, home))  # it crosses too
    return put(pin(moved) if device is None and options.get("non_blocking") else moved, goal)


def _keep_place(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for a conversion, whose result is where its source is, and as surely."""
    where, result = place_of(args[0]), follow_inputs(function, args, kwargs)
    return result if result is args[0] else put(result, where)


def _with_lengths_on_host(function: Function, args: Args, kwargs: Kwargs) -> Any:
    data, lengths = function(*args, **kwargs)
    return put(data, place_of(args[0])), put(lengths, ON_HOST)


def _gradient(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """A gradient is where its tensor is."""
    gradient = function(*args, **kwargs)
    return gradient if gradient is None else residence.settle(gradient, place_of(args[0]))


def _gradients(function: Function, args: Args, kwargs: Kwargs) -> Any:
    gradients = function(*args, **kwargs)
    inputs = args[1] if len(args) > 1 else kwargs["inputs"]
    for gradient, tensor in zip(gradients, inputs, strict=False):
        if isinstance(gradient, Tensor) and isinstance(tensor, Tensor):
            residence.settle(gradient, place_of(tensor))
    return gradients


def _to(function: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor, *rest = args
    options = dict(kwargs)
    target = rest.pop(0) if rest else options.pop("device", None)
    if target is None:
        target = options.pop("other", None)
    if isinstance(target, Tensor) and target.is_cpu:
        goal, options["dtype"] = place_of(target), target.dtype
    elif (goal := place_named(target)).device is None and not _names_host(target):
        return _keep_place(function, args, kwargs)
    names = ("non_blocking", "copy") if isinstance(target, Tensor) else ("dtype", "non_blocking", "copy")
    return _move(tensor, goal, **dict(zip(names, rest, strict=False)), **options)


def _names_host(device: Any) -> bool:
    return isinstance(device, (str, torch.device)) and torch.device(device).type == "cpu"


def _cuda(function: Function, args: Args, kwargs: Kwargs) -> Any:
    options = dict(zip(("device", "non_blocking"), args[1:], strict=False)) | kwargs
    target = options.pop("device", None)
    if (device := index_of("cuda" if target is None else target)) is None:
        raise RuntimeError(f"Invalid device, must be cuda device, not {target}")
    return _move(args[0], Place(device), **options)


def _cpu(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return _move(args[0], ON_HOST, **kwargs)


def _type_as(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return _to(Tensor.to, (*args, *kwargs.values()), {})


def _type(function: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor, wanted = args[0], args[1] if len(args) > 1 else kwargs.get("dtype")
    if wanted is None:
        return function(tensor).replace("torch.", "torch.cuda." if is_on_device(tensor) else "torch.")
    if isinstance(wanted, torch.dtype):
        return _keep_place(function, args, kwargs)
    name = wanted if isinstance(wanted, str) else f"{wanted.__module__}.{wanted.__name__}"
    converted = _keep_place(function, (tensor, name.replace(".cuda.", ".")), {})
    device = place_of(tensor).device
    return _move(converted, Place(None if ".cuda." not in name else index_of("cuda") if device is None else device))


def _as_tensor(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """These share memory with their input where they can, and so must copy when it is on the other side."""
    kwargs = with_default_device({**kwargs, **dict(zip(("dtype", "device"), args[1:], strict=False))})
    device, args = kwargs.get("device"), args[:1]
    if (goal := place_named(device)).device is None and not _names_host(device):
        is_tensor = args and isinstance(args[0], Tensor)
        return (_keep_place if is_tensor else follow_inputs)(function, args, kwargs)
    # With no device at all, torch would take the default one.
    made = function(*args, **{**kwargs, "device": HOST})
    return _move(residence.settle(made, residence.place_of_inputs(args, {})), goal)


def _locate(function: Function, args: Args, kwargs: Kwargs) -> Any:
    device, is_guess = place_of(args[0])
    if is_guess and residence.use.by_program and function == Tensor.device.__get__ and args[0].is_cpu:
        return residence.guessed_device(device)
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
    rule(Tensor.grad.__get__)(_gradient)
    rule(torch.autograd.grad)(_gradients)
    rule(torch._pack_padded_sequence, torch._pad_packed_sequence)(_with_lengths_on_host)
    rule(Tensor.__deepcopy__)(_keep_place)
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
