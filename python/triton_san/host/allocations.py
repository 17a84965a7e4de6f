"""Watches `torch.empty` and its relatives, and the addresses that a program takes with `data_ptr()`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from triton_san.backend import storages

_FUNCTIONS = ("empty", "empty_like", "empty_strided", "empty_permuted")
_METHODS = ("new_empty", "new_empty_strided")
_WIDE_FLOATS = (torch.float32, torch.float64, torch.bfloat16)


def _storage_of(tensor: Any) -> Any:
    """None unless the tensor is plain memory of this process."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or torch.compiler.is_compiling():
        return None
    if tensor.layout != torch.strided or not torch._C._has_storage(tensor) or torch._is_functional_tensor(tensor):
        return None
    storage = tensor.untyped_storage()
    return None if tensor.is_meta else storage


def _marking(allocate: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(allocate)
    def allocate_and_mark(*args: Any, **kwargs: Any) -> Any:
        tensor = allocate(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            # With deterministic algorithms torch fills the memory itself, and programs may rely on that.
            if (
                kwargs.get("out") is None
                and not torch.are_deterministic_algorithms_enabled()
                and (storage := _storage_of(tensor)) is not None
            ):
                storages.note_allocation(storage)
                storages.mark_unwritten(storage, tensor.dtype in _WIDE_FLOATS)
        return tensor

    return allocate_and_mark


def _data_ptr(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        if (storage := _storage_of(tensor)) is not None:
            storages.note_address_taken(storage)
    return torch._C.TensorBase.data_ptr(tensor)


def install() -> None:
    for owner, names in ((torch, _FUNCTIONS), (torch.Tensor, _METHODS)):
        for name in names:
            setattr(owner, name, _marking(getattr(owner, name)))
    torch.Tensor.data_ptr = _data_ptr
