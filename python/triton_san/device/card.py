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
from triton_san.device import usage
from triton_san.device.residence import place_of
from triton_san.device.streams import device_index
from triton_san.hooks.arguments import storage_of

_UNCOUNTED = (
    *("num_alloc_retries", "num_ooms", "num_device_alloc", "num_device_free"),
    *(
        f"{kind}.all.{when}"
        for kind in ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")
        for when in ("current", "peak", "allocated", "freed")
    ),
)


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
    common = Properties(card.name, *divmod(arch, 10), memory, card.multiprocessors, shared, shared + 1024, card.name)
    return replace(common, max_threads_per_multi_processor=card.most_warps * card.warp_size, L2_cache_size=card.cache)


class MemoryQueries:
    """Answers from the meters of `usage`, or else from a dry run's."""

    def allocated(self, device: Any = None) -> int:
        if dry_usages:
            return dry_usages[-1].live
        with torch._C.DisableTorchFunction():  # this finds the tensors that no rule has placed, or that were resized
            for tensor in [one for one in gc.get_objects() if type(one) in (torch.Tensor, torch.nn.Parameter)]:
                if (storage := storage_of(tensor)) is not None:
                    usage.count(storage, place_of(tensor).device)
        return usage.meters[device_index(device)].live

    def most_allocated(self, device: Any = None) -> int:
        self.allocated(device)
        return dry_usages[-1].recent_peak if dry_usages else usage.meters[device_index(device)].peak

    def reset_peak(self, device: Any = None) -> None:
        if dry_usages:
            dry_usages[-1].reset_recent_peak()
        usage.meters[device_index(device)].peak = 0 if dry_usages else self.allocated(device)

    def free_and_total(self, device: Any = None) -> tuple[int, int]:
        total = properties().total_memory
        return max(total - self.allocated(device), 0), total

    def statistics(self, device: Any = None) -> dict[str, int]:
        figures = {"current": self.allocated(device), "peak": self.most_allocated(device)}
        kinds = ("allocated", "reserved", "active", "requested")
        known = {f"{kind}_bytes.all.{when}": figures[when] for kind in kinds for when in figures}
        return defaultdict(int, dict.fromkeys(_UNCOUNTED, 0) | known)

    def summary(self, device: Any = None, abbreviated: bool = False) -> str:
        now, peak = self.allocated(device), self.most_allocated(device)
        return f"triton-san's CUDA stand-in: {now} bytes allocated, {peak} at the most"
