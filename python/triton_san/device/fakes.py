"""Fake tensors, with which torch traces a program. They hold no memory, so theirs can be the real CUDA device.

A tracer then takes each branch and decomposition that it would take on a GPU.
"""

import ctypes
import dataclasses
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, is_fake

from triton_san.device.residence import place, place_of
from triton_san.hooks import backward
from triton_san.hooks.calls import Function, intercepted, rule, rule_for
from triton_san.patching import Patches
from triton_san.process.runtime import without_driver

_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"  # c10::impl::device_guard_impl_registry
_FOR_PYTHON_VALUES = ("FloatTensorSource", "NumpyTensorSource", "RandomValueSource")
_QUESTIONS = (Tensor.device.__get__, Tensor.is_cuda.__get__, Tensor.is_cpu.__get__, Tensor.get_device)

patches = Patches()


def device_index(tensor: Tensor) -> int | None:
    """None unless the tensor is real, and on a device."""
    with torch._C.DisableTorchFunction():
        return place_of(tensor).device if tensor.is_cpu and not is_fake(tensor) else None


def stands_for_python_value(source: Any) -> bool:
    """Dynamo wraps floats and NumPy's arrays in tensors, out of the stand-in's sight."""
    return type(source).__name__ in _FOR_PYTHON_VALUES


def in_fake_mode(function: Function) -> Function:
    """Outside its tensors' mode, an operator such as `where` makes a real CUDA tensor of a Python number."""

    def run(first: Any, *others: Any) -> Any:
        with first.fake_mode if isinstance(first, FakeTensor) else nullcontext():
            return function(first, *others)

    return run


@patches.wrap("torch._subclasses.meta_utils:MetaTensorDescriber.describe_tensor", "trace a device tensor as CUDA's")
def _describe(stock: Function, describer: Any, tensor: Tensor, **options: Any) -> Any:
    """Dynamo turns the stand-in off while it traces."""
    description = stock(describer, tensor, **options)
    index = device_index(tensor) if torch._guards.CompileContext.try_get() else None
    return description if index is None else dataclasses.replace(description, device=torch.device("cuda", index))


@patches.wrap("torch._subclasses.fake_tensor:FakeTensorConverter.from_real_tensor", "keep a tracer's constants apart")
def _convert(stock: Function, converter: Any, mode: Any, tensor: Tensor, *args: Any, **options: Any) -> Any:
    if options.get("make_constant") or stands_for_python_value(options.get("source")):
        with torch._C.DisableTorchFunction():
            place(tensor, on_host=True)
    return stock(converter, mode, tensor, *args, **options)


@patches.replace("torch._subclasses.fake_tensor:FakeTensorMode.avoid_device_init", "trace without a CUDA driver")
def _avoid_driver(stock: Any) -> property:
    return property(lambda mode: True)


@patches.replace("torch:_C._ensureCUDADeviceGuardSet", "keep the device guard that we set", optional=True)
def _keep_guard(stock: Function) -> Function:
    return lambda: None


def _stay_on_this_thread(running: backward.BackwardPass) -> None:
    """Keeps a backward pass of fake tensors off the device's thread, which doesn't exist."""
    running.at_end.enter_context(torch.autograd.set_multithreading_enabled(False))


# A traced body names the device that its tensors were on.
patches.replace("torch._ops:HigherOrderOperator.dispatch", "see the bodies of control-flow operators")(intercepted)


def _answer_for_real_tensors(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if device_index(args[0]) is None:
        return function(*args, **kwargs)
    return rule_for(function)(function, args, kwargs)


def install() -> None:
    core = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libc10.so"))
    without_driver().triton_san_set_cuda_guard(ctypes.byref(ctypes.c_void_p.in_dll(core, _GUARDS)))
    rule(*_QUESTIONS, while_tracing=True)(_answer_for_real_tensors)
    backward.pass_began.listen(_stay_on_this_thread)
    patches.apply()
