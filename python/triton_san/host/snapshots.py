"""Puts a launch's tensors back as they were, down to which of their bytes nothing had written."""

import ctypes
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch

from triton_san.launch.arguments import as_tensor
from triton_san.process import storages

_compare = ctypes.CDLL(None).memcmp
_compare.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def _storages_in(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _storages_in(argument)
        # A descriptor's base may itself be reinterpreted.
        elif (tensor := as_tensor(getattr(argument, "base", argument))) is not None:
            yield tensor.untyped_storage()


class _Copy:
    def __init__(self, storage: Any) -> None:
        self.storage, self.begin, self.size = storage, storage.data_ptr(), storage.nbytes()
        self.saved = ctypes.create_string_buffer(self.size)
        ctypes.memmove(self.saved, self.begin, self.size)
        unwritten = storages.find_unwritten(storage)
        self.unwritten = unwritten and replace(unwritten)

    def restore(self) -> None:
        if (self.storage.data_ptr(), self.storage.nbytes()) != (self.begin, self.size):
            return  # a hook has resized it
        if _compare(self.begin, self.saved, self.size):  # an input may be mapped read-only
            ctypes.memmove(self.begin, self.saved, self.size)
        if self.unwritten:
            storages.restore_unwritten(self.storage, self.unwritten)


class Snapshot:
    """Copies whole storages, since a kernel may write outside the view that it was given."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        with torch._C.DisableTorchFunction():
            distinct = {id(storage): storage for storage in _storages_in(arguments)}
        self._copies = [_Copy(storage) for storage in distinct.values() if storage.data_ptr()]

    def restore(self) -> None:
        for copy in self._copies:
            copy.restore()
