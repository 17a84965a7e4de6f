"""Runs the kernels that a library registers for torch's own operators on CUDA, as FlagGems does.

The dispatcher sees CPU tensors, and the CPU's kernels must stay where they are, for tensors on the host. So a function
that picks by side goes on a key that every call passes on its way there.
"""

import functools
import threading
from dataclasses import dataclass
from numbers import Number
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch.utils._device import _device_constructors

from triton_san.device import operations
from triton_san.device.residence import DEVICE, HOST, any_on_device, known_side, names_device, place
from triton_san.device.tensors import with_default_device
from triton_san.hooks import calls
from triton_san.hooks.arguments import Args, Kwargs, tensors_in
from triton_san.hooks.calls import TORCH_NAMESPACES, Function, Rule, intercepted
from triton_san.patching import Patches

_BELOW_SELECTION = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
_OWN_KERNELS = ("CPU", "Autograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")

patches = Patches()
_later_patches = Patches()  # for a program that has replaced something


class _ServedCall(threading.local):
    """The program's call into torch that is being served. Beneath it, every device has become the CPU."""

    named_device: Any = None
    is_on_device = True


_call = _ServedCall()


@dataclass(eq=False)
class _Registration:
    library: Any

    def destroy(self) -> None:
        """Torch calls this when the program's own library goes."""
        self.library.reset()
        _registrations.discard(self)


_registrations: set[_Registration] = set()


def are_in_force() -> bool:
    return bool(_registrations)


def _named_device(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if function is torch.Tensor.cpu:
        return "cpu"
    if function in _device_constructors():
        kwargs = with_default_device(kwargs)
    targets = args[1:2] if function is torch.Tensor.to else ()
    return next((target for target in targets if isinstance(target, str | torch.device)), kwargs.get("device"))


def _serve(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    if not _registrations:
        return rule(function, args, kwargs)
    outer = _call.named_device, _call.is_on_device
    device = _call.named_device = _named_device(function, args, kwargs)
    _call.is_on_device = any_on_device(args, kwargs) if device is None else names_device(device)
    try:
        return rule(function, args, kwargs)
    finally:
        _call.named_device, _call.is_on_device = outer


@functools.cache
def _watch_calls() -> None:
    calls.subscribe(calls.CallStage.REPLACEMENTS, _serve)
    _later_patches.apply()


def _is_for_device(args: Args, kwargs: Kwargs) -> bool:
    """What torch makes on the way has no side yet, and takes that of the program's call."""
    if torch._C._is_torch_function_all_disabled() and not operations.is_running():
        return False  # the call is triton-san's own
    if _call.named_device is not None and not _call.is_on_device:
        return False
    with torch._C.DisableTorchFunction():
        sides = [(known_side(tensor), tensor.dim()) for tensor in tensors_in((*args, *kwargs.values()))]
    if any(side == DEVICE for side, _ in sides):
        return True
    # A number on the host may go with tensors on the device.
    is_on_host = any(side and rank for side, rank in sides) or (sides and all(side for side, _ in sides))
    return _call.is_on_device and not is_on_host


@functools.cache
def _operator(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def _without_selection(keys: DispatchKeySet, kwargs: Kwargs) -> DispatchKeySet:
    """Does the work of the key whose place is taken: for a factory, `device` and `layout` choose the backend."""
    keys &= _BELOW_SELECTION
    if (device := kwargs.get("device")) is None and keys.highestPriorityTypeId() != DispatchKey.Undefined:
        return keys
    is_sparse = kwargs.get("layout") == torch.sparse_coo
    backend = DispatchKey.SparseCPU if is_sparse else DispatchKey.CPU
    return keys | DispatchKeySet(DispatchKey.Meta if device and device.type == "meta" else backend)


def _choose(
    name: str,
    kernel: Function,
    with_keyset: bool,
    is_autograd: bool,
    keys: DispatchKeySet,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if is_autograd:  # torch's own autograd kernel serves every backend, so it is reached through another's key
        is_dense = keys.has(DispatchKey.CPU)
        onward = keys.remove(DispatchKey.AutogradFunctionality).add(DispatchKey.AutogradOther)
    else:
        onward = keys = _without_selection(keys, kwargs)
        is_dense = keys.highestPriorityTypeId() == DispatchKey.CPU
    if not (is_dense and _is_for_device(args, kwargs)):
        return _redispatch(_operator(name), onward, args, kwargs)
    if kwargs.get("device") is not None:
        kwargs["device"] = DEVICE
    with torch._C._EnableTorchFunction(), operations.running(False):
        return kernel(*[keys] * with_keyset, *args, **kwargs)


def _as_tensor(number: Any, partner: Any) -> torch.Tensor:
    """A tensor that promotes with `partner` as the number does."""
    with torch._C.DisableTorchFunction():
        wide, wanted = torch.scalar_tensor(number, dtype=type(number)), torch.result_type(partner, number)
        return wide if torch.result_type(partner, wide) == wanted else wide.to(wanted)


def _redispatch(operator: Any, keys: DispatchKeySet, args: Args, kwargs: Kwargs) -> Any:
    """The dispatcher hands Python a number for the tensor that wraps one, and doesn't take it back."""
    if any(isinstance(argument, Number) for argument in args):
        partner = [False, *tensors_in(args)][-1]
        args = tuple(
            _as_tensor(argument, partner) if isinstance(argument, Number) and str(slot.type) == "Tensor" else argument
            for argument, slot in zip(args, operator._schema.arguments, strict=False)
        )
    return operator._handle.redispatch_boxed(keys, *args, **kwargs)


def _decomposes_in_autograd(name: str) -> bool:
    """Such an operator never gets past autograd's key as itself, unless a backend has a kernel for it."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    return torch._C._dispatch_has_kernel(name) and has("CompositeImplicitAutograd") and not any(map(has, _OWN_KERNELS))


@patches.wrap("torch.library:Library.impl", "run the kernels that replace torch's own on CUDA")
def _register(stock: Function, library: Any, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any) -> Any:
    stock(library, op_name, fn, dispatch_key, **options)
    key = dispatch_key or library.dispatch_key
    is_replacement = key == "AutogradCUDA" or (key == "CUDA" and library.ns in TORCH_NAMESPACES)
    if not is_replacement or fn is torch.library.fallthrough_kernel:
        return
    name = f"{library.ns}::{(op_name if isinstance(op_name, str) else op_name.name()).rpartition('::')[2]}"
    ours = _Registration(torch._C._dispatch_library("IMPL", library.ns, "", __file__, 0))
    library._registration_handles.append(ours)
    _registrations.add(ours)
    _watch_calls()
    choose = functools.partial(_choose, name, intercepted(fn), options.get("with_keyset", False))
    if key == "CUDA":
        ours.library.impl(name, "BackendSelect", functools.partial(choose, False), True)
    if key == "AutogradCUDA" or _decomposes_in_autograd(name):
        ours.library.impl(name, "AutogradCPU", functools.partial(choose, True), True)


@patches.wrap("torch.library:get_kernel", "let a replacement fall back on the kernel that it replaces", optional=True)
def _get_kernel(stock: Function, op: Any, dispatch_key: Any) -> Any:
    return stock(op, "CPU" if dispatch_key in ("CUDA", DispatchKey.CUDA) else dispatch_key)


@_later_patches.wrap("torch._ops:OpOverload.redispatch", "let a replacement fall back on torch's kernel")
def _fall_back(stock: Function, operator: Any, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
    if not names_device(kwargs.get("device")):
        return stock(operator, keys, *args, **kwargs)
    return place(stock(operator, keys, *args, **{**kwargs, "device": HOST}), on_host=False)
