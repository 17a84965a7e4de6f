"""Address space that reads as zeros, and takes memory only where it is written.

A pointer from a table has no known tensor, so the sanitizer alone can judge it. For its sake a mapping has redzones,
and its addresses are not used again soon after it is freed.
"""

import ctypes
import mmap
import weakref
from collections import deque
from functools import cache
from typing import Any

import torch

from triton_san.hooks import lifetimes
from triton_san.report.dry_run import show_bytes

_MAP_NORESERVE, _NO_ACCESS = 0x4000, 0
_REDZONE = mmap.PAGESIZE
_MOST_QUARANTINED_BYTES = 64 << 30  # for one mapping

_quarantine: deque[mmap.mmap] = deque(maxlen=128)


@cache
def _function(name: str) -> Any:
    function = ctypes.CDLL(None)[name]
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return function


def _mark_redzones(function: str, begin: int, size: int) -> None:
    _function(function)(begin - _REDZONE, _REDZONE)
    _function(function)(begin + size, _REDZONE - size % 8)


def _release(pages: mmap.mmap, begin: int, size: int) -> None:
    _mark_redzones("__asan_unpoison_memory_region", begin, size)
    if size <= _MOST_QUARANTINED_BYTES:
        pages.madvise(mmap.MADV_DONTNEED)
        _function("mprotect")(begin - _REDZONE, len(pages), _NO_ACCESS)
        _quarantine.append(pages)


def map_zeros(size: int) -> Any:
    """Returns a storage of this many bytes."""
    try:
        pages = mmap.mmap(-1, size + 2 * _REDZONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    except (OSError, OverflowError) as error:
        raise torch.OutOfMemoryError(
            f"triton-san has no address space for a hollow tensor of {show_bytes(size)}: {error}"
        ) from None
    storage = torch.frombuffer(pages, dtype=torch.uint8, offset=_REDZONE, count=size).untyped_storage()
    lifetimes.note_reuse(storage.data_ptr() - _REDZONE, len(pages))
    _mark_redzones("__asan_poison_memory_region", storage.data_ptr(), size)
    weakref.finalize(storage, _release, pages, storage.data_ptr(), size).atexit = False
    return storage
