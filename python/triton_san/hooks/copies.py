"""A copy of a storage's bytes, to compare the storage with later or to put back."""

import ctypes
from dataclasses import replace
from typing import Any

import numpy
import torch

from triton_san.hooks.unwritten import find_unwritten, restore_unwritten

_compare = ctypes.CDLL(None).memcmp
_compare.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


class _Bytes:
    """New memory that NumPy can view, and that no torch mode sees."""

    def __init__(self, size: int) -> None:
        self._storage = torch.UntypedStorage(size or 1)
        self.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (self._storage.data_ptr(), False)}


class StorageCopy:
    """The bytes of a `span` of a storage, by default all, and which of them nothing had written.

    Page faults are most of what a large copy costs. So its memory comes from torch's allocator, which reuses pages, and
    a comparison makes no second one. It doesn't keep the storage alive.
    """

    def __init__(self, storage: Any, span: range | None = None) -> None:
        self.span = range(storage.nbytes()) if span is None else span
        self.data = numpy.asarray(_Bytes(len(self.span)))
        self._memory = storage.data_ptr(), storage.nbytes()
        ctypes.memmove(self.data.ctypes.data, storage.data_ptr() + self.span.start, self.data.size)
        unwritten = find_unwritten(storage) if span is None else None
        self._unwritten = unwritten and replace(unwritten)

    def equals(self, storage: Any) -> bool:
        return not _compare(storage.data_ptr() + self.span.start, self.data.ctypes.data, self.data.size)

    def put_back(self, storage: Any) -> None:
        """Restores the storage, unless it has been resized since."""
        if (storage.data_ptr(), storage.nbytes()) != self._memory:
            return
        if not self.equals(storage):  # a tensor that no kernel changes may be mapped read-only
            ctypes.memmove(storage.data_ptr() + self.span.start, self.data.ctypes.data, self.data.size)
        if self._unwritten:
            restore_unwritten(storage, self._unwritten)
