"""The arguments of a captured step, kept as a graph keeps them: by address, and without keeping them alive."""

from __future__ import annotations

import copy
import weakref
from typing import Any

import torch
from torch import Tensor

from triton_san.device.operations import has_memory
from triton_san.device.residence import is_pinned, mark_of
from triton_san.hooks import lifetimes
from triton_san.hooks.arguments import map_leaves, storage_of
from triton_san.hooks.storages import peek
from triton_san.process.callers import user_frame


class Held:
    """One view. Memory of the graph's own pool lives as long as the graph, and so does what the program never saw."""

    def __init__(self, tensor: Tensor, pool: tuple[int, int]) -> None:
        storage = storage_of(tensor)
        where = mark_of(storage)
        if where and where.device is None and not (tensor.dim() or is_pinned(storage)):  # it is passed by value
            tensor = tensor.detach().clone()
            storage, where = storage_of(tensor), None
        self._kept = storage if peek(storage).graph_pool == pool or not where else None
        self._form = tensor.storage_offset(), tensor.shape, tensor.stride()
        self._dtype, self._is_conjugate, self._is_negated = tensor.dtype, tensor.is_conj(), tensor.is_neg()
        self.lifetime = lifetime = lifetimes.Lifetime(
            storage.data_ptr(), storage.nbytes(), lifetimes.allocated_at(storage), user_frame()
        )
        self._storage = weakref.ref(storage, lambda _: setattr(lifetime, "freed_at", user_frame()))

    @property
    def is_freed(self) -> bool:
        """A storage that was resized has left its old memory too."""
        storage = self._storage()
        return storage is None or storage.data_ptr() != self.lifetime.begin

    def tensor(self) -> Tensor:
        """If it was freed, a tensor of the same form with no memory."""
        if self.is_freed:
            ghost = torch.empty_strided(*self._form[1:], dtype=self._dtype)
            lifetimes.mark_as_freed(ghost.untyped_storage().resize_(0), self.lifetime)
            return ghost
        tensor = torch.empty(0, dtype=self._dtype).set_(self._storage(), *self._form)
        torch._C._set_conj(tensor, self._is_conjugate)
        torch._C._set_neg(tensor, self._is_negated)
        return tensor


class _HeldWrapper:
    """A tensor descriptor, or the result of `triton.reinterpret`."""

    def __init__(self, wrapper: Any, pool: tuple[int, int]) -> None:
        self.shell = copy.copy(wrapper)
        self.fields = {name: hold(value, pool) for name, value in vars(wrapper).items()}
        vars(self.shell).clear()


def hold(values: Any, pool: tuple[int, int]) -> Any:
    """Replaces the tensors in nested arguments with what a graph keeps of them."""

    def hold_one(value: Any) -> Any:
        if isinstance(value, Tensor):
            return Held(value, pool) if has_memory(value) else value.detach()
        base = getattr(value, "base", None)
        return _HeldWrapper(value, pool) if hasattr(base, "data_ptr") and hasattr(value, "__dict__") else value

    return map_leaves(hold_one, values)


def restore(values: Any, freed: list[Held]) -> Any:
    """Undoes `hold`, and adds to `freed` the views that have lost their memory."""

    def restore_one(value: Any) -> Any:
        if isinstance(value, _HeldWrapper):
            wrapper = copy.copy(value.shell)
            vars(wrapper).update(restore(value.fields, freed))
            return wrapper
        if isinstance(value, Held) and value.is_freed:
            freed.append(value)
        return value.tensor() if isinstance(value, Held) else value

    return map_leaves(restore_one, values)
