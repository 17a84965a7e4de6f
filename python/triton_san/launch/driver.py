"""Triton's driver class. Triton imports it at start-up, so it loads the rest only when it is used."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from triton_san import settings
from triton_san.cards import arch_name, capability_of, card_for, is_amd
from triton_san.process.selection import selection

_MOST_THREADS = 1024
_REGISTERS = 32  # programs divide by this to estimate occupancy


class Utilities:
    @staticmethod
    def get_device_properties(device: Any = None) -> dict[str, Any]:
        card = card_for(arch := settings.current().arch)
        amds = {"arch": f"{arch_name(arch)}:sramecc+:xnack-", "max_threads_per_sm": 2048, "cooperativeLaunch": 1}
        return (amds if is_amd(arch) else {}) | {
            "max_shared_mem": card.shared_memory,
            "max_num_regs": 65536,
            "multiprocessor_count": card.multiprocessors,
            "warpSize": card.warp_size,
            "sm_clock_rate": 1980000,
            "mem_clock_rate": 2619000,
            "mem_bus_width": 5120,
        }

    @staticmethod
    def load_binary(name: str, code: bytes, shared: int, device: Any) -> tuple[Any, bytes, int, int, int]:
        """The launcher gets the code, and loads it when it is first needed."""
        return name, code, _REGISTERS, 0, _MOST_THREADS

    @staticmethod
    def unload_module(module: Any) -> None:
        """A kernel is unloaded with its launcher."""


class HostEvent:
    """Launches end before they return, so the host's clock times them."""

    def __init__(self, enable_timing: bool = False) -> None:
        self.time = 0.0

    def record(self, stream: Any = None) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, end: HostEvent) -> float:
        return (end.time - self.time) * 1000


class DeviceInterface:
    """What `triton.testing` needs of `torch.cuda`."""

    Event = HostEvent

    @staticmethod
    def synchronize() -> None:
        if settings.current().cuda:
            import torch

            torch.cuda.synchronize()

    @staticmethod
    def current_device() -> int:
        return selection.device


class CPUDriver(DriverBase):
    utils = Utilities()

    @classmethod
    def is_active(cls) -> bool:
        return settings.current().tool is not None

    @property
    def launcher_cls(self) -> type:
        from triton_san.launch.launcher import Launcher

        return Launcher

    def get_current_target(self) -> GPUTarget:
        chosen = settings.current()
        if chosen.cuda and is_amd(arch := selection.arch or chosen.arch):
            return GPUTarget("hip", arch_name(arch), card_for(arch).warp_size)
        return GPUTarget("cuda", selection.arch or chosen.arch, 32) if chosen.cuda else GPUTarget("cpu", "x86_64", 32)

    def get_current_device(self) -> int | str:
        # Triton keeps compiled kernels by device, and a real GPU 0 may have some in this process.
        return selection.device if settings.current().tool else "cpu"

    def set_current_device(self, device: Any) -> None:
        if settings.current().cuda:
            import torch

            torch.cuda.set_device(device)

    def get_current_stream(self, device: Any = None) -> int:
        return selection.stream(selection.device if device is None else device)

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        return capability_of(settings.current().arch)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", selection.device) if settings.current().cuda else torch.device("cpu")

    def get_device_interface(self) -> type[DeviceInterface]:
        return DeviceInterface

    def get_benchmarker(self) -> Callable[..., Any]:
        from triton.testing import do_bench

        return do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        return None

    def clear_cache(self, cache: None) -> None:
        pass

    def map_python_to_cpp_type(self, ty: str) -> str:
        if ty.startswith("*"):
            return "void*"
        return "double" if ty.startswith(("f", "bf")) else f"{'u' * ty.startswith('u')}int{max(int(ty[1:]), 8)}_t"
