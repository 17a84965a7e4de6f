"""The function mode, which sees each of the program's calls into torch.

A call passes through the subscribers, by stage, and ends at the device's *rule* for its function. Torch's functions
stay what they are, so TorchScript and other code that knows them by identity is undisturbed. The mode is off while
torch serves a call, and is put back on wherever torch calls the program again.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Collection
from enum import IntEnum, auto
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from triton_san.hooks.arguments import Args, Kwargs
from triton_san.patching import Patches
from triton_san.process.events import Chain

Function = Callable[..., Any]
Rule = Callable[[Function, Args, Kwargs], Any]
Subscriber = Callable[[Rule, Function, Args, Kwargs], Any]  # is given the rule to go on with

TORCH_NAMESPACES = ("aten", "prims")
TRACED = {FakeTensor, FunctionalTensor}

_dispatch_mode, _FAKE = torch._C._get_dispatch_mode, torch._C._TorchDispatchModeKey.FAKE
_is_excluded, _PYTHON = torch._C._dispatch_tls_is_dispatch_key_excluded, torch._C.DispatchKey.Python


class CallStage(IntEnum):
    """The order of the subscribers, outermost first."""

    EXPLORING = auto()  # changes what a test draws, and bounds its reference code
    WIDE = auto()  # keeps the twins of a wide run up to date
    OPERATIONS = auto()  # turns on the device's view of torch's operators
    PLACEMENT = auto()  # refuses to mix sides, and keeps results on their inputs' device
    CHECKS = auto()
    REPLACEMENTS = auto()  # notes the side of a call, for a library's own kernels of torch's operators
    REFUSALS = auto()  # raises where CUDA's operators do
    ALLOCATIONS = auto()
    KERNELS = auto()  # turns on CUDA's kernels of torch's operators


def call(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return function(*args, **kwargs)


class _FunctionMode(TorchFunctionMode):
    def __init__(self) -> None:
        self.rules: dict[Function, Rule] = {}
        self.default: Rule = call
        self.tracing_rules: dict[Function, Rule] = {}  # the only ones that apply among a tracer's fake tensors
        self.subscribers: Chain[Subscriber] = Chain(self.link)  # of all functions
        self.by_function: dict[Function, Chain[Subscriber]] = {}
        self.linked: dict[Function, Rule] = {}  # each function's own subscribers around its rule
        self.outermost: Rule | None = None

    def serve(self, function: Function, args: Args, kwargs: Kwargs) -> Any:
        return self.linked.get(function, self.default)(function, args, kwargs)

    def link(self) -> None:
        self.outermost = _around(self.serve, self.subscribers) if self.subscribers.handlers else None

    def link_function(self, function: Function) -> None:
        own = self.rules.get(function, self.default)
        self.linked[function] = _around(own, self.by_function[function]) if function in self.by_function else own

    def __torch_function__(self, function: Function, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        if is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        if (args and type(args[0]) in TRACED) or (_dispatch_mode(_FAKE) and not _is_excluded(_PYTHON)):
            return self.tracing_rules.get(function, call)(function, args, kwargs or {})
        return (self.outermost or self.linked.get(function, self.default))(function, args, kwargs or {})


def _around(inner: Rule, chain: Chain[Subscriber]) -> Rule:
    return functools.reduce(lambda rest, one: functools.partial(one, rest), reversed(chain.handlers), inner)


mode = _FunctionMode()
patches = Patches()


def rule(*functions: Function, while_tracing: bool = False) -> Callable[[Rule], Rule]:
    """Declares what some functions do on the device. With none it sets the default rule, which must come first."""

    def register(handle: Rule) -> Rule:
        (mode.tracing_rules if while_tracing else mode.rules).update(dict.fromkeys(functions, handle))
        mode.default = mode.default if functions else handle
        for function in functions:
            mode.link_function(function)
        return handle

    return register


def rule_for(function: Function) -> Rule:
    """The function's rule, inside the subscribers that asked for that function by name."""
    return mode.linked.get(function, mode.default)


def subscribe(stage: CallStage, subscriber: Subscriber, functions: Collection[Function] = ()) -> None:
    """Has calls go through `subscriber`: those of some functions for good, or else all until `unsubscribe`.

    Subscribers of all functions are outside the others.
    """
    for function in functions:
        mode.by_function.setdefault(function, Chain(functools.partial(mode.link_function, function))).add(
            stage, subscriber
        )
    if not functions:
        mode.subscribers.add(stage, subscriber)


def unsubscribe(subscriber: Subscriber) -> None:
    mode.subscribers.remove(subscriber)


def intercepted(function: Function) -> Function:
    """Wraps a function so that it runs with the mode on."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if mode in _get_current_function_mode_stack():
            return function(*args, **kwargs)
        with mode:
            return function(*args, **kwargs)

    return run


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
    """Hides Triton's look at each argument's dtype and address, which is not the program's doing, and must be quick."""
    bind = create_binder(*description)

    def bind_exempt(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return bind(*args, **kwargs)

    return bind_exempt


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _enter_in_main_thread(unused: Any) -> int:
    mode.__enter__()
    return 0


@functools.cache
def install() -> None:
    mode.__enter__()
    if threading.current_thread() is not threading.main_thread():  # each thread has its own modes
        ctypes.pythonapi.Py_AddPendingCall(_enter_in_main_thread, None)
    patches.apply()
