"""What goes to the device without asking a tensor: custom operators, torch.load, torch.compile and timers."""

import functools
import inspect
import sys
from collections import defaultdict
from typing import Any

import torch

from triton_san.host.cuda.residence import DEVICE, any_on_device, names_device, place_storage
from triton_san.host.cuda.streams import current_stream
from triton_san.host.imports import after_import
from triton_san.host.interception import TORCH_NAMESPACES, Function


def _route_custom_operators() -> None:
    """The dispatcher sees CPU tensors, so an operator's CPU slot gets a function that picks the kernel by side."""
    register = torch.library.Library.impl
    kernels: dict[str, dict[str, Function]] = defaultdict(dict)

    @functools.wraps(register)
    def impl(self: Any, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any) -> Any:
        key = dispatch_key or self.dispatch_key
        if key not in ("CPU", "CUDA") or self.ns in TORCH_NAMESPACES or fn is torch.library.fallthrough_kernel:
            return register(self, op_name, fn, dispatch_key, **options)
        name = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
        slot = f"{self.ns}/{name}/CPU"
        sides = kernels[slot]

        def run_for_side(*args: Any, **kwargs: Any) -> Any:
            with torch._C.DisableTorchFunction():
                side = "CUDA" if any_on_device(args, kwargs) else "CPU"
            return (sides.get(side) or next(iter(sides.values())))(*args, **kwargs)

        if slot not in torch.library._impls:
            sides.clear()
            register(self, op_name, run_for_side, "CPU", **options)
        sides[key] = fn
        return None

    torch.library.Library.impl = impl


def _restore_storage(storage: Any, location: str) -> Any:
    if location != "cpu" and not names_device(location):
        return None
    place_storage(storage, on_host=location == "cpu")
    return storage


@functools.cache
def _say_that_compile_is_off() -> None:
    print(
        "triton-san: torch.compile runs eagerly on the CUDA stand-in, so the kernels it would generate are not checked",
        file=sys.stderr,
    )


def _compile_nothing(model: Any = None, **options: Any) -> Any:
    """Inductor needs a real driver. The program's own kernels are launched, and checked, all the same."""
    if model is None:
        return functools.partial(_compile_nothing, **options)
    if options.get("disable"):
        return model
    if not inspect.isfunction(model):
        _say_that_compile_is_off()
        return model

    @functools.wraps(model)
    def run_eagerly(*args: Any, **kwargs: Any) -> Any:
        _say_that_compile_is_off()  # only now: libraries decorate much that a program never calls
        return model(*args, **kwargs)

    return run_eagerly


def _serve_generated_code() -> None:
    """What a kernel's wrapper calls when it was copied from Inductor's output."""

    def empty_strided(size: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(size, stride, dtype=dtype, device=DEVICE)

    torch._C._dynamo.guards._empty_strided_cuda = empty_strided
    torch._C._cuda_getCurrentRawStream = lambda device: current_stream().cuda_stream


def _time_without_graphs() -> None:
    from triton import testing

    @functools.wraps(testing.do_bench_cudagraph)
    def time_launches(
        fn: Function, rep: int = 20, grad_to_none: Any = None, quantiles: Any = None, return_mode: str = "mean"
    ) -> Any:
        return testing.do_bench(fn, 0, rep, grad_to_none, quantiles, return_mode)

    testing.do_bench_cudagraph = time_launches


def _profile_on_the_host() -> None:
    """The device's work is the CPU's, and that is where a profile shows it."""
    stock = torch.autograd.profiler.profile.__init__

    @functools.wraps(stock)
    def initialize(self: Any, *args: Any, **options: Any) -> None:
        if options.get("use_device") == "cuda" or options.get("use_cuda"):
            options.pop("use_cuda", None)
            options |= {"use_device": None, "use_cpu": True}
        stock(self, *args, **options)

    torch.autograd.profiler.profile.__init__ = initialize


def install() -> None:
    after_import("triton.testing", _time_without_graphs)
    _route_custom_operators()
    _serve_generated_code()
    _profile_on_the_host()
    torch.serialization.register_package(0, lambda storage: None, _restore_storage)
    torch.compile = functools.wraps(torch.compile)(_compile_nothing)
