"""What goes to the device without asking a tensor: custom operators, torch.load, Inductor's wrappers and timers."""

from collections import defaultdict
from typing import Any

import torch

from triton_san.device import operations
from triton_san.device.residence import any_on_device, index_of, mark_of, put_storage
from triton_san.hooks.calls import TORCH_NAMESPACES, Function, intercepted
from triton_san.hooks.storages import Place
from triton_san.patching import Patches
from triton_san.process.selection import selection

_FOR_WRAPPERS = "serve a wrapper that Inductor generated"

patches = Patches()
_kernels: dict[str, dict[str, Function]] = defaultdict(dict)  # by an operator's slot, and then by side


@patches.wrap("torch.library:Library.impl", "run the CUDA kernels of custom operators")
def _register_by_side(
    register: Function, library: Any, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any
) -> Any:
    """The dispatcher sees CPU tensors, so an operator's CPU slot gets a function that picks the kernel by side."""
    key = dispatch_key or library.dispatch_key
    if key not in ("CPU", "CUDA") or library.ns in TORCH_NAMESPACES or fn is torch.library.fallthrough_kernel:
        return register(library, op_name, fn, dispatch_key, **options)
    name = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
    slot = f"{library.ns}/{name}/CPU"
    sides = _kernels[slot]

    def run_for_side(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            side = "CUDA" if any_on_device(args, kwargs) else "CPU"
        return (sides.get(side) or next(iter(sides.values())))(*args, **kwargs)

    if slot not in torch.library._impls:
        sides.clear()
        register(library, op_name, run_for_side, "CPU", **options)
    sides[key] = fn
    return None


def _save_storage(storage: Any) -> str | None:
    """Torch asks where each storage is just before it saves it. On a GPU it then copies it to the host."""
    with torch._C.DisableTorchFunction():
        whole = torch.empty(0, dtype=torch.uint8).set_(storage) if storage.device.type == "cpu" else None
        if whole is not None:
            operations.read_on_host("save", whole, lambda: None)
    where = mark_of(storage)
    return f"cuda:{where.device}" if where and where.device is not None and not where.is_guess else None


def _restore_storage(storage: Any, location: str) -> Any:
    if (device := index_of(location)) is None and location != "cpu":
        return None
    put_storage(storage, Place(device, is_guess=device is None))  # `torch.save` says "cpu" of a guess too
    return storage


@patches.replace("torch:_C._dynamo.guards._empty_strided_cuda", _FOR_WRAPPERS)
def _empty_strided(stock: Function) -> Function:
    return lambda size, stride, dtype: torch.empty_strided(size, stride, dtype=dtype, device="cuda")


@patches.replace("torch:_C._cuda_getCurrentRawStream", _FOR_WRAPPERS, adds=True)
def _raw_stream(stock: Function | None) -> Function:
    return lambda device: selection.stream(device)


@patches.wrap("triton.testing:do_bench_cudagraph", "time launches without a CUDA graph")
def _time_launches(
    stock: Function,
    fn: Function,
    rep: int = 20,
    grad_to_none: Any = None,
    quantiles: Any = None,
    return_mode: str = "mean",
) -> Any:
    from triton import testing

    return testing.do_bench(fn, 0, rep, grad_to_none, quantiles, return_mode)


@patches.wrap("torch.autograd.profiler:profile.__init__", "profile the device's work on the CPU, where it is done")
def _profile_on_the_host(stock: Function, profile: Any, *args: Any, **options: Any) -> None:
    if options.get("use_device") == "cuda" or options.get("use_cuda"):
        options.pop("use_cuda", None)
        options |= {"use_device": None, "use_cpu": True}
    stock(profile, *args, **options)


@patches.replace("torch.utils.checkpoint:_allowed_determinism_checks_to_fns", "compare checkpoints' devices alike")
def _checks_with_device(stock: dict[str, Function]) -> dict[str, Function]:
    """Torch describes a saved tensor inside an op, where the stand-in is off, and its recomputed twin outside."""
    return {name: intercepted(describe) for name, describe in stock.items()}


def install() -> None:
    patches.apply()
    torch.serialization.register_package(0, _save_storage, _restore_storage)
