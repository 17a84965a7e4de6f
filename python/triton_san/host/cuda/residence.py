"""Which side a tensor is on: the host or the device.

The answer is a mark on the storage, so views share it. Torch's C++ makes tensors that no rule sees, gradients above
all. They count as on the device, once the program has used it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from triton_san.host.interception import storage_of
from triton_san.process.hollow import is_hollow

HOST, DEVICE = torch.device("cpu"), torch.device("cuda", 0)

_ON_HOST = "_triton_san_on_host"
_device_is_used = False


def names_device(device: Any) -> bool:
    """Whether a `device` argument means the CUDA device."""
    if isinstance(device, str) and device.startswith("cuda"):
        device = torch.device(device)
    if isinstance(device, torch.device) and device.type == "cuda":
        device = device.index or 0
    if type(device) is not int:
        return False
    if device:
        raise RuntimeError(f"CUDA error: invalid device ordinal {device}: triton-san stands in for one device, cuda:0")
    return True


def place_storage(storage: Any, on_host: bool) -> None:
    global _device_is_used
    _device_is_used |= not on_host
    setattr(storage, _ON_HOST, on_host)


def place(result: Any, on_host: bool) -> Any:
    for tensor in tensors_in((result,)):
        if (storage := storage_of(tensor)) is not None:
            place_storage(storage, on_host)
    return result


def is_on_device(tensor: torch.Tensor) -> bool:
    storage = storage_of(tensor)
    if storage is None:
        with torch._C.DisableTorchFunction():
            return _device_is_used and tensor.is_cpu
    return storage_is_on_device(storage)


def storage_is_on_device(storage: Any) -> bool:
    on_host = getattr(storage, _ON_HOST, None)
    if on_host is None:
        # Memory that belongs to numpy, a file or another process is the host's.
        on_host = not _device_is_used or not (storage.resizable() or is_hollow(storage)) or storage.is_shared()
        setattr(storage, _ON_HOST, on_host)
    return not on_host


def known_side(tensor: torch.Tensor) -> torch.device | None:
    """None for a tensor that has not been placed, which stays so."""
    on_host = getattr(storage_of(tensor), _ON_HOST, None)
    return None if on_host is None else HOST if on_host else DEVICE


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (tuple, list)) and value and not isinstance(value[0], (int, float)):
            yield from tensors_in(value)


def any_on_device(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(map(is_on_device, tensors_in((*args, *kwargs.values()))))
