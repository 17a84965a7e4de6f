"""Replaces what `torch.cuda` and `torch.accelerator` would ask of a driver."""

import functools
from collections.abc import Iterable
from typing import Any, NoReturn

import torch

from triton_san import settings
from triton_san.cards import arch_name
from triton_san.device import card, generators, graphs, streams
from triton_san.hooks.calls import Function
from triton_san.patching import Patch, Patches
from triton_san.process.selection import selection

_CUDA_VERSION, _CUDNN_VERSION, _NCCL_VERSION = "12.8", 91002, (2, 27, 5)
_UNSUPPORTED = {
    "CUDA's memory pools": ("MemPool", "use_mem_pool", "caching_allocator_alloc"),
    "CUDA's own libraries": ("cudart", "current_blas_handle", "ExternalStream"),
    # Torch calls this before anything else that needs the real driver.
    "this use of CUDA": ("_lazy_init",),
}
_WITHOUT_EFFECT = (
    *("init", "ipc_collect"),
    *("set_per_process_memory_fraction", "reset_accumulated_memory_stats", "_record_memory_history"),
)
_ESSENTIAL = {f"torch.cuda:{name}" for name in ("is_available", "device_count", "get_device_properties", "_lazy_init")}

patches = Patches()


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _answer(value: Any) -> Function:
    return lambda *args, **kwargs: value


def _refusal(what: str, name: str) -> Function:
    """A class in place of a class, because programs name those in annotations and `isinstance`."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"triton-san cannot stand in for {what} (torch.cuda.{name}): there is no real GPU")

    stock = getattr(torch.cuda, name, None)  # torch's compiler looks at a class's methods
    return type(stock)(name, (stock,), {"__new__": refuse}) if isinstance(stock, type) else refuse


def _properties(device: Any = None) -> card.Properties:
    streams.device_index(device)
    return card.properties()


def _devices(arch: int) -> dict[str, Any]:
    return {
        "is_available": _answer(True),
        "is_initialized": _answer(True),
        "device_count": _answer(settings.current().devices),
        "current_device": lambda: selection.device,
        "set_device": lambda device: _nothing(streams.exchange_device(device)),
        "_exchange_device": streams.exchange_device,
        "_maybe_exchange_device": streams.exchange_device,
        "can_device_access_peer": lambda device, peer_device: device != peer_device,
        "get_device_properties": _properties,
        "_CudaDeviceProperties": card.Properties,
        "get_arch_list": lambda: [arch_name(arch)],
        "is_bf16_supported": lambda including_emulation=True: including_emulation or arch >= 80,
        "get_sync_debug_mode": lambda: streams.sync_debug.level,
        "set_sync_debug_mode": streams.set_sync_debug_mode,
        # The simulation has no figures for these.
        **dict.fromkeys(("utilization", "memory_usage", "temperature", "power_draw"), _answer(0)),
        "clock_rate": lambda device=None: _properties(device).clock_rate // 1000,
    }


def _streams() -> dict[str, Any]:
    names = ("Stream", "Event", "StreamContext", "current_stream", "default_stream", "set_stream")
    waits = {"synchronize": streams.synchronize, "empty_cache": streams.empty_cache, "_sleep": streams.sleep}
    return {name: getattr(streams, name) for name in names} | waits


def _graphs() -> dict[str, Any]:
    names = ("CUDAGraph", "graph", "graph_pool_handle", "is_current_stream_capturing")
    return {name: getattr(graphs, name) for name in names}


def _memory() -> dict[str, Any]:
    memory = card.MemoryQueries()
    resets = ("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached")
    return {
        **dict.fromkeys(("memory_allocated", "memory_reserved"), memory.allocated),
        **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), memory.most_allocated),
        **dict.fromkeys(resets, memory.reset_peak),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), memory.free_and_total),
        "memory_stats": memory.statistics,
        "memory_snapshot": lambda *args, **kwargs: [],  # there are no segments
        "memory_summary": memory.summary,
        "get_per_process_memory_fraction": _answer(1.0),  # setting it has no effect
        "get_allocator_backend": _answer("native"),
    }


def _in_place_of(replacement: Any, original: Any) -> Any:
    """torch._dynamo fails to import if two of torch's functions are one object, or one has lost `__wrapped__`."""
    if isinstance(replacement, type) or not callable(replacement):
        return replacement
    return functools.wraps(original)(lambda *args, **kwargs: replacement(*args, **kwargs))


def _declare(modules: Iterable[str], reason: str, replacements: dict[str, Any]) -> None:
    """A name that this version of torch lacks is one that no program can use."""
    for module in modules:
        for name, replacement in replacements.items():
            target = f"{module}:{name}"
            patches.add(Patch(target, reason, functools.partial(_in_place_of, replacement), target not in _ESSENTIAL))


def _declare_all() -> None:
    shared = _devices(settings.current().arch) | _streams() | generators.seed_functions() | _memory()
    shared |= dict.fromkeys(_WITHOUT_EFFECT, _nothing)
    refusals = {name: _refusal(what, name) for what, names in _UNSUPPORTED.items() for name in names}
    cuda = [f"torch.cuda{part}" for part in ("", ".memory", ".random", ".streams", ".graphs")]
    _declare(cuda, "stand in for a CUDA device", shared)
    _declare(cuda, "capture and replay CUDA graphs", _graphs())
    _declare(cuda, "refuse what needs a real driver", refusals)
    accelerator = {
        "current_accelerator": _answer(torch.device("cuda")),
        **dict.fromkeys(("current_device_index", "current_device_idx"), shared["current_device"]),
        **dict.fromkeys(("set_device_index", "set_device_idx"), shared["set_device"]),
    }
    exchanges = ("_accelerator_exchangeDevice", "_accelerator_maybeExchangeDevice")
    _declare(["torch._C"], "stand in for a CUDA device", dict.fromkeys(exchanges, shared["_exchange_device"]))
    _declare(["torch.accelerator"], "stand in for a CUDA device", shared | accelerator)
    marks = ("range_push", "range_pop", "range_start", "range_end", "mark")
    _declare(["torch.cuda.nvtx"], "ignore marks for a profiler", dict.fromkeys(marks, _nothing))
    _declare(["torch.cuda.profiler"], "ignore NVIDIA's profiler", dict.fromkeys(("start", "stop"), _nothing))
    internals = {"_cuda_getDevice": shared["current_device"], "_cuda_clearCublasWorkspaces": _nothing}
    for name, function in internals.items():
        patches.replace(f"torch._C:{name}", "stand in for a CUDA device", adds=True)(_answer(function))
    _declare(["torch.cuda.nccl"], "look like a CUDA build", {"version": _answer(_NCCL_VERSION)})
    _declare(
        ["torch.backends.cudnn"],
        "look like a CUDA build",
        {"is_available": _answer(True), "version": _answer(_CUDNN_VERSION)},
    )
    _declare(["torch.backends.cuda"], "look like a CUDA build", {"is_flash_attention_available": _answer(True)})
    patches.replace("torch:Generator", "give the device generators of its own")(lambda stock: generators.Generator)
    patches.replace("torch.version:cuda", "look like a CUDA build", adds=True)(lambda stock: stock or _CUDA_VERSION)


_declare_all()
