"""Copies of a storage's bytes, to compare it with later or to put back.

Page faults are most of what a large copy costs. So a copy is a NumPy array, for which NumPy asks for huge pages, and a
comparison makes no second one.
"""

import ctypes
from typing import Any

import numpy
from numpy.typing import NDArray

Bytes = NDArray[numpy.uint8]

_compare = ctypes.CDLL(None).memcmp
_compare.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def read(storage: Any, span: range | None = None) -> Bytes:
    span = range(storage.nbytes()) if span is None else span
    data = numpy.empty(len(span), numpy.uint8)
    ctypes.memmove(data.ctypes.data, storage.data_ptr() + span.start, data.size)
    return data


def holds(storage: Any, data: Bytes, start: int = 0) -> bool:
    return not _compare(storage.data_ptr() + start, data.ctypes.data, data.size)


def put_back(storage: Any, data: Bytes) -> None:
    if not holds(storage, data):  # a tensor that no kernel changes may be mapped read-only
        ctypes.memmove(storage.data_ptr(), data.ctypes.data, data.size)
