"""One torch function mode that sees the program's calls into torch, and hands each to a rule.

Torch's functions stay what they are, so TorchScript and other code that knows them by identity is undisturbed. The
mode is off while torch serves a call, and is put back on wherever torch calls the program again.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from triton_san.patching import Patches
from triton_san.process import storages

Function = Callable[..., Any]
Rule = Callable[[Function, tuple[Any, ...], dict[str, Any]], Any]

TORCH_NAMESPACES = ("aten", "prims")

_dispatch_mode, _FAKE = torch._C._get_dispatch_mode, torch._C._TorchDispatchModeKey.FAKE
_is_excluded, _PYTHON = torch._C._dispatch_tls_is_dispatch_key_excluded, torch._C.DispatchKey.Python
TRACED = {FakeTensor, FunctionalTensor}


def call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


class Interceptor(TorchFunctionMode):
    def __init__(self) -> None:
        self.rules: dict[Function, Rule] = {}
        self.default: Rule = call
        self.tracing_rules: dict[Function, Rule] = {}  # the only ones that apply among a tracer's fake tensors
        # Runs each rule while some kernel's output may have unwritten elements
        self.screen: Callable[..., Any] = lambda rule, *call: rule(*call)

    def __torch_function__(
        self, function: Function, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        if (args and type(args[0]) in TRACED) or (_dispatch_mode(_FAKE) and not _is_excluded(_PYTHON)):
            return self.tracing_rules.get(function, call)(function, args, kwargs or {})
        if storages.outputs:
            return self.screen(self.rules.get(function, self.default), function, args, kwargs or {})
        return self.rules.get(function, self.default)(function, args, kwargs or {})


interceptor = Interceptor()
patches = Patches()


def rule(*functions: Function) -> Callable[[Rule], Rule]:
    def register(handle: Rule) -> Rule:
        interceptor.rules.update(dict.fromkeys(functions, handle))
        return handle

    return register


def intercepted(function: Function) -> Function:
    """The function, run with the mode on."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if interceptor in _get_current_function_mode_stack():
            return function(*args, **kwargs)
        with interceptor:
            return function(*args, **kwargs)

    return run


def _storage_of(tensor: Any) -> Any:
    try:
        return tensor.untyped_storage() if tensor.is_cpu else None
    except RuntimeError:  # sparse and batched tensors have no storage
        return None


def storage_of(tensor: Any) -> Any:
    """None unless the tensor has a storage on the CPU. For use inside a rule. A subclass doesn't see the question."""
    if type(tensor) is torch.Tensor:
        return _storage_of(tensor)
    with torch._C.DisableTorchFunction():
        return _storage_of(tensor)


def has_python_kernel(operator: Any, key: str) -> bool:
    """Whether the program has registered a kernel for an operator, on a dispatch key."""
    return f"{operator.namespace}/{operator.name().rpartition('::')[2]}/{key}" in torch.library._impls


def are_sizes(arguments: tuple[Any, ...]) -> bool:
    """Whether one of torch's legacy constructors is asked for an empty tensor, and not for a copy of some data."""
    return bool(arguments) and all(type(argument) in (int, torch.Size) for argument in arguments)


patches.replace("torch.autograd:_engine_run_backward", "see the program's code in a backward pass")(intercepted)
patches.replace("threading:Thread._bootstrap_inner", "see the program's code on its other threads")(intercepted)


@patches.wrap("torch.library:Library.impl", "see the program's code inside its custom operators")
def _register_intercepted(
    register: Function, library: Any, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any
) -> Any:
    computes = (dispatch_key or library.dispatch_key) in ("", "CPU", "CUDA", "CompositeExplicitAutograd")
    if computes and library.ns not in TORCH_NAMESPACES and callable(fn) and fn is not torch.library.fallthrough_kernel:
        fn = intercepted(fn)
    return register(library, op_name, fn, dispatch_key, **options)


@patches.wrap("triton.runtime.jit:create_function_from_signature", "tell Triton's look at a tensor from the program's")
def _create_exempt_binder(create_binder: Function, *description: Any) -> Function:
    """Triton reads the dtype and address of each argument. That is not the program's doing, and must be quick."""
    bind = create_binder(*description)

    def bind_exempt(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return bind(*args, **kwargs)

    return bind_exempt


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _enter_in_main_thread(unused: Any) -> int:
    interceptor.__enter__()
    return 0


@functools.cache
def install() -> None:
    interceptor.__enter__()
    if threading.current_thread() is not threading.main_thread():  # each thread has its own modes
        ctypes.pythonapi.Py_AddPendingCall(_enter_in_main_thread, None)
    patches.apply()
