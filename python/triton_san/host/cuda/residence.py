"""Where a tensor is: on the host, or on one of the devices.

The answer is a mark on the storage, so views share it. Torch's C++ makes tensors that no rule sees, gradients above
all. They are guessed to be on the current device, once the program has used one.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from triton_san import settings
from triton_san.host.interception import storage_of
from triton_san.process.hollow import is_hollow
from triton_san.process.selection import selection

HOST, DEVICE = torch.device("cpu"), torch.device("cuda", 0)


class Place(NamedTuple):
    device: int | None  # None is the host
    is_guess: bool = False


ON_HOST, MAYBE_ON_HOST = Place(None), Place(None, is_guess=True)

host_watchers: list[Callable[[Any], None]] = []  # each is given the storages that are surely on the host
pin_watchers: list[Callable[[Any], None]] = []

_PLACE, _PINNED = "_triton_san_place", "_triton_san_pinned"
_device_is_used = _test_uses_device = False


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


def test_uses_device() -> bool:
    """Whether the running test, or else the program, has put a tensor on a device."""
    return _test_uses_device


def begin_test() -> None:
    global _test_uses_device
    _test_uses_device = False


def put_storage(storage: Any, where: Place) -> None:
    global _device_is_used, _test_uses_device
    if where.device is not None:
        _device_is_used = _test_uses_device = True
    setattr(storage, _PLACE, where)
    for watch in host_watchers if where == ON_HOST else ():
        watch(storage)


def put(result: Any, where: Place) -> Any:
    for storage in _storages_in(result):
        put_storage(storage, where)
    return result


def settle(result: Any, where: Place) -> Any:
    """As `put`, but for the tensors whose place is sure already."""
    for storage in _storages_in(result):
        if getattr(storage, _PLACE, MAYBE_ON_HOST).is_guess:
            put_storage(storage, where)
    return result


def place(result: Any, on_host: bool) -> Any:
    return put(result, ON_HOST if on_host else Place(selection.device))


def mark_of(storage: Any) -> Place | None:
    """None if nothing has asked or said where it is."""
    return getattr(storage, _PLACE, None)


def place_of(tensor: torch.Tensor) -> Place:
    storage = storage_of(tensor)
    if storage is None:
        with torch._C.DisableTorchFunction():
            return Place(selection.device if _device_is_used and tensor.is_cpu else None, is_guess=True)
    return place_of_storage(storage)


def place_of_storage(storage: Any) -> Place:
    where = getattr(storage, _PLACE, None)
    if where is None:
        # Memory that belongs to numpy, a file or another process is the host's.
        on_host = not _device_is_used or not (storage.resizable() or is_hollow(storage)) or storage.is_shared()
        setattr(storage, _PLACE, where := Place(None if on_host else selection.device, is_guess=True))
    return where


def place_of_inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Place:
    """That of the first tensor on a device, or else the host."""
    found = ON_HOST
    for tensor in tensors_in((*args, *kwargs.values())):
        if (where := place_of(tensor)).device is not None:
            return where
        found = where if where.is_guess else found
    return found


def is_on_device(tensor: torch.Tensor) -> bool:
    return place_of(tensor).device is not None


def storage_is_on_device(storage: Any) -> bool:
    return place_of_storage(storage).device is not None


def any_on_device(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return place_of_inputs(args, kwargs).device is not None


def pin(tensor: torch.Tensor) -> torch.Tensor:
    if (storage := storage_of(tensor)) is not None:
        setattr(storage, _PINNED, True)
        for watch in pin_watchers:
            watch(storage)
    return tensor


def is_pinned(storage: Any) -> bool:
    return hasattr(storage, _PINNED)


def known_side(tensor: torch.Tensor) -> torch.device | None:
    """None for a tensor that has not been placed, which stays so."""
    where = mark_of(storage_of(tensor))
    return None if where is None else HOST if where.device is None else DEVICE


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (tuple, list)) and value and not isinstance(value[0], (int, float)):
            yield from tensors_in(value)


def _storages_in(result: Any) -> Iterator[Any]:
    return (storage for tensor in tensors_in((result,)) if (storage := storage_of(tensor)) is not None)
