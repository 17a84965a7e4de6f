"""Where a tensor is: on the host, or on one of the devices.

The answer is a mark on the storage, so views share it. Torch's C++ makes tensors that no rule sees, as in a backward
pass. They are guessed to be on the current device, once the program has used one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from triton_san import settings
from triton_san.device import usage
from triton_san.hooks.arguments import storage_of, tensors_in
from triton_san.hooks.hollow import is_hollow
from triton_san.hooks.storages import Place, peek, state_of
from triton_san.process import state
from triton_san.process.events import Announcement
from triton_san.process.selection import selection

HOST, DEVICE = torch.device("cpu"), torch.device("cuda", 0)


ON_HOST, MAYBE_ON_HOST = Place(None), Place(None, is_guess=True)

put_on_host: Announcement[[Any]] = Announcement()  # with a storage that is surely there
pinned: Announcement[[Any]] = Announcement()


@dataclass
class _DeviceUse:
    """Who has put a tensor on a device."""

    by_program: bool = False
    by_this_test: bool = False  # outside a test, the same as the program


use = state.resettable(_DeviceUse())
state.test_began.listen(lambda: setattr(use, "by_this_test", False))


def index_of(device: Any) -> int | None:
    """Which CUDA device a `device` argument means, if it means one."""
    if isinstance(device, str) and device.startswith("cuda"):
        device = torch.device(device)
    if isinstance(device, torch.device) and device.type == "cuda":
        device = selection.device if device.index is None else device.index
    if type(device) is not int:
        return None
    if not 0 <= device < (count := settings.current().devices):
        have = "one device" if count == 1 else f"{count} devices"
        raise RuntimeError(f"CUDA error: invalid device ordinal {device}: triton-san stands in for {have} (--devices)")
    return device


def names_device(device: Any) -> bool:
    return index_of(device) is not None


@cache
def guessed_device(device: int | None) -> torch.device:
    """Return the one object that answers for tensors which are guessed to be there, so that it is known again."""
    return torch.device("cpu") if device is None else torch.device("cuda", device)


def place_named(device: Any) -> Place:
    """Return the place that a `device` argument means. It is a guess if the program took it from one."""
    index = index_of(device)
    return Place(index, device is guessed_device(index))


def _mark(storage: Any, where: Place) -> Place:
    record = state_of(storage)
    if where.device != (record.place and record.place.device):
        usage.count(storage, where.device)
    record.place = where
    return where


def put_storage(storage: Any, where: Place) -> None:
    _mark(storage, where)
    if where.device is not None:
        use.by_program = use.by_this_test = True
    elif not where.is_guess:
        put_on_host.emit(storage)


def put(result: Any, where: Place) -> Any:
    for storage in _storages_in(result):
        put_storage(storage, where)
    return result


def settle(result: Any, where: Place) -> Any:
    """As `put`, but for the tensors whose place is sure already."""
    for storage in _storages_in(result):
        if (peek(storage).place or MAYBE_ON_HOST).is_guess:
            put_storage(storage, where)
    return result


def place(result: Any, on_host: bool) -> Any:
    return put(result, ON_HOST if on_host else Place(selection.device))


def mark_of(storage: Any) -> Place | None:
    """The storage's place, or None if nothing has asked or said where it is."""
    return peek(storage).place


def place_of(tensor: torch.Tensor) -> Place:
    storage = storage_of(tensor)
    if storage is None:
        with torch._C.DisableTorchFunction():
            return Place(selection.device if use.by_program and tensor.is_cpu else None, is_guess=True)
    return place_of_storage(storage)


def place_of_storage(storage: Any) -> Place:
    where = peek(storage).place
    if where is None:
        # Memory that belongs to numpy, a file or another process is the host's.
        on_host = not use.by_program or not (storage.resizable() or is_hollow(storage)) or storage.is_shared()
        where = _mark(storage, Place(None if on_host else selection.device, is_guess=True))
    return where


def place_of_inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Place:
    """The place of the first tensor that is on a device, or else the host."""
    found = ON_HOST
    for tensor in tensors_in((*args, *kwargs.values())):
        if (where := place_of(tensor)).device is not None:
            return where
        found = where if where.is_guess else found
    return found


def is_on_device(tensor: torch.Tensor) -> bool:
    return place_of(tensor).device is not None


def is_surely_on_device(tensor: torch.Tensor) -> bool:
    where = place_of(tensor)
    return where.device is not None and not where.is_guess


def storage_is_on_device(storage: Any) -> bool:
    return place_of_storage(storage).device is not None


def any_on_device(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return place_of_inputs(args, kwargs).device is not None


def pin(tensor: torch.Tensor) -> torch.Tensor:
    if (storage := storage_of(tensor)) is not None:
        state_of(storage).is_pinned = True
        pinned.emit(storage)
    return tensor


def is_pinned(storage: Any) -> bool:
    return peek(storage).is_pinned


def known_side(tensor: torch.Tensor) -> torch.device | None:
    """None for a tensor that has not been placed, which stays so."""
    where = mark_of(storage_of(tensor))
    return None if where is None else HOST if where.device is None else DEVICE


def _storages_in(result: Any) -> Iterator[Any]:
    return (storage for tensor in tensors_in((result,)) if (storage := storage_of(tensor)) is not None)
