"""The card that `--arch` stands for, and its memory."""

import gc
import os
import uuid
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch

from triton_san import settings
from triton_san.cards import arch_name, capability_of, card_for, is_amd
from triton_san.device.residence import place_of
from triton_san.device.streams import device_index
from triton_san.hooks.arguments import storage_of

_BLOCK_BYTES = 512  # torch's CUDA allocator rounds up to this


@dataclass(frozen=True)
class Properties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    gcnArchName: str
    shared_memory_per_block: int = 49152
    regs_per_multiprocessor: int = 65536
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    warp_size: int = 32
    L2_cache_size: int = 50 << 20
    clock_rate: int = 1980000
    memory_clock_rate: int = 2619000
    memory_bus_width: int = 5120
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    pci_bus_id: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0
    uuid: object = uuid.UUID(int=0)


dry_usages: list[Any] = []  # the `Usage` of each dry run that is under way, the innermost last


def properties() -> Properties:
    return _properties(bool(dry_usages))


@cache
def _properties(is_dry: bool) -> Properties:
    """Unless the run is dry, the memory is the machine's own, so that a test which needs a large card skips itself."""
    arch = settings.current().arch
    card = card_for(arch)
    memory = card.memory if is_dry else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    shared = card.shared_memory
    if is_amd(arch):
        (major, minor), name = capability_of(arch), f"{arch_name(arch)}:sramecc+:xnack-"
        common = Properties(card.name, major, minor, memory, card.multiprocessors, shared, shared, name)
        return replace(common, shared_memory_per_block=shared, warp_size=card.warp_size, L2_cache_size=4 << 20)
    return Properties(card.name, *divmod(arch, 10), memory, card.multiprocessors, shared, shared + 1024, card.name)


class Memory:
    """Counts the device's tensors when it is asked, which costs the other ops nothing. A peak is the most it saw."""

    def __init__(self) -> None:
        self.peaks: dict[int, int] = defaultdict(int)

    def allocated(self, device: Any = None) -> int:
        if dry_usages:
            self.peaks[device_index(device)] = dry_usages[-1].recent_peak
            return dry_usages[-1].live
        sizes, index = {}, device_index(device)
        with torch._C.DisableTorchFunction():
            for value in gc.get_objects():
                if type(value) in (torch.Tensor, torch.nn.Parameter) and place_of(value).device == index:
                    storage = storage_of(value)
                    sizes[storage] = 0 if storage is None else storage.nbytes()
        total = sum(size + -size % _BLOCK_BYTES for size in sizes.values())
        self.peaks[index] = max(self.peaks[index], total)
        return total

    def most_allocated(self, device: Any = None) -> int:
        self.allocated(device)
        return self.peaks[device_index(device)]

    def reset_peak(self, device: Any = None) -> None:
        if dry_usages:
            dry_usages[-1].reset_recent_peak()
        self.peaks[device_index(device)] = self.allocated(device)

    def free_and_total(self, device: Any = None) -> tuple[int, int]:
        total = properties().total_memory
        return max(total - self.allocated(device), 0), total

    def statistics(self, device: Any = None) -> dict[str, int]:
        figures = {"current": self.allocated(device), "peak": self.peaks[device_index(device)]}
        kinds = ("allocated", "reserved", "active", "requested")
        return defaultdict(int, {f"{kind}_bytes.all.{when}": figures[when] for kind in kinds for when in figures})

    def summary(self, device: Any = None, abbreviated: bool = False) -> str:
        now, peak = self.allocated(device), self.peaks[device_index(device)]
        return f"triton-san's CUDA stand-in: {now} bytes allocated, {peak} at the most"
