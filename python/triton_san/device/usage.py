"""Counts the bytes of each device's live tensors as they come and go, so that a peak includes temporaries."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from triton_san.hooks.storages import Slot

_BLOCK_BYTES = 512  # torch's CUDA allocator rounds up to this


@dataclass
class Meter:
    live: int = 0
    peak: int = 0


class _Allocation:
    """A storage's share of a meter. It lives in the storage's record, and so ends with it."""

    __slots__ = ("meter", "size")

    def __init__(self, meter: Meter, size: int) -> None:
        self.meter, self.size = meter, size + -size % _BLOCK_BYTES
        meter.live += self.size
        if meter.live > meter.peak:
            meter.peak = meter.live

    def __del__(self) -> None:
        self.meter.live -= self.size


meters: dict[int, Meter] = defaultdict(Meter)  # never reset, as storages outlive a test
_ALLOCATION: Slot[_Allocation] = Slot("allocation")


def count(storage: Any, device: int | None) -> None:
    """Count a storage at its present size on a device, or else nowhere."""
    if _ALLOCATION.get(storage):
        _ALLOCATION.set(storage, None)
    if device is not None:
        _ALLOCATION.set(storage, _Allocation(meters[device], storage.nbytes()))
