"""The CUDA kernels of torch's operators, where they differ from the CPU's.

They take the operator's place beneath autograd and every other observer. Seeing operators is slow, so only the calls
that are declared with `used_by` are looked into.
"""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._device import _device_constructors

from triton_san.device import operations, replacements
from triton_san.device.residence import place_named, place_of_inputs
from triton_san.device.tensors import with_default_device
from triton_san.hooks import calls, operators
from triton_san.hooks.arguments import Args, Kwargs, tensors_in
from triton_san.hooks.calls import TRACED, CallStage, Function, Rule
from triton_san.hooks.effects import effects_of, has_python_kernel
from triton_san.hooks.storages import Place

Condition = Callable[[Args, Kwargs], Any]

_Key = torch._C.DispatchKey
_OWNERS = (torch, Tensor, torch.nn.functional, torch.linalg, torch.special)
_kernels: dict[Any, Function] = {}


class _RunningDevice(threading.local):
    device = 0  # the one whose kernels run


current = _RunningDevice()


def functions_named(*names: str) -> list[Function]:
    """Return each of torch's functions and methods that has one of the names."""
    return [getattr(owner, name) for owner in _OWNERS for name in names if hasattr(owner, name)]


def kernel(*names: str) -> Callable[[Function], Function]:
    """Declare `compute(operator, *args, **kwargs)` for all overloads of aten's operators of these names.

    It may return NotImplemented to leave a call to the CPU's kernel.
    """

    def register(compute: Function) -> Function:
        _kernels.update(dict.fromkeys(names, compute))
        return compute

    return register


def decompose(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """A kernel that runs torch's own, and lets the operators which that calls find theirs."""
    keys = (_Key.CPU, _Key.CompositeExplicitAutograd, _Key.CompositeImplicitAutograd)
    key = next(key for key in keys if operator.has_kernel_for_dispatch_key(key))
    with operators.watching(operators.OperatorStage.KERNELS, _see_operator):
        return operator._op_dk(key, *args, **kwargs)


def _is_dense(args: Args, kwargs: Kwargs) -> bool:
    is_on_cpu = getattr(kwargs.get("device"), "type", "cpu") == "cpu" and kwargs.get("layout") in (None, torch.strided)
    tensors = tensors_in((*args, *kwargs.values()))
    return is_on_cpu and all(one.is_cpu and one.layout is torch.strided and not one.is_nested for one in tensors)


def _see_operator(operator: Any, types: Any, args: Args, kwargs: Kwargs) -> Any:
    if not TRACED.isdisjoint(types) or getattr(operator, "namespace", "") != "aten":
        return operator(*args, **kwargs)
    if any(kind.__torch_dispatch__ is not operators.PLAIN_DISPATCH for kind in types):
        return NotImplemented  # the subclass goes first
    # A library's own kernel must not take the call for one of triton-san's.
    with nullcontext() if replacements.are_in_force() else torch._C.DisableTorchFunction():
        compute = _kernels.get(effects_of(operator).name) or (effects_of(operator).is_composite and decompose)
        if not compute or has_python_kernel(operator, "CUDA") or not _is_dense(args, kwargs):
            return operator(*args, **kwargs)
        if compute is decompose:
            return decompose(operator, *args, **kwargs)
        with torch._C.DisableTorchFunction(), operations.running(False):
            result = compute(operator, *args, **kwargs)
        return operator(*args, **kwargs) if result is NotImplemented else result


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """A context in which this thread's operators get their CUDA kernels."""
    outer, current.device = current.device, device
    try:
        with operators.watching(operators.OperatorStage.KERNELS, _see_operator):
            yield
    finally:
        current.device = outer


def place_of_call(function: Function, args: Args, kwargs: Kwargs) -> Place:
    """Return where a call does its work."""
    named = (with_default_device(kwargs) if function in _device_constructors() else kwargs).get("device")
    return place_of_inputs(args, kwargs) if named is None else place_named(named)


def _look_into(when: Condition | None, rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    if (when and not when(args, kwargs)) or (device := place_of_call(function, args, kwargs).device) is None:
        return rule(function, args, kwargs)
    with on_device(device):
        return rule(function, args, kwargs)


def used_by(functions: Collection[Function], when: Condition | None = None) -> None:
    """Give CUDA's kernels to the calls of some functions on a device, or to those of them that meet a condition."""
    calls.subscribe(CallStage.KERNELS, partial(_look_into, when), functions)
