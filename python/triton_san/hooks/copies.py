"""A copy of a storage's bytes, to compare the storage with later or to put back."""

import ctypes
from dataclasses import replace
from typing import Any

import numpy

from triton_san.hooks.unwritten import find_unwritten, restore_unwritten

_compare = ctypes.CDLL(None).memcmp
_compare.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


class StorageCopy:
    """The bytes of a `span` of a storage, by default all, and which of them nothing had written.

    Page faults are most of what a large copy costs. So it is a NumPy array, for which NumPy asks for huge pages, and a
    comparison makes no second one. It doesn't keep the storage alive.
    """

    def __init__(self, storage: Any, span: range | None = None) -> None:
        self.span = range(storage.nbytes()) if span is None else span
        self.data = numpy.empty(len(self.span), numpy.uint8)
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
