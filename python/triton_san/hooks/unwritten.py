"""Fills memory from `torch.empty` with a pattern, by which the bytes that nothing wrote are found again."""

import mmap
import os
import random
import struct
from ctypes import CDLL, c_int, c_long, c_size_t, c_void_p, memmove
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from triton_san.hooks import hollow
from triton_san.hooks.storages import peek, state_of
from triton_san.process import runtime

LAZY_BYTES = 64 << 20  # from this size on, pages get the pattern only when they are touched
_FILE_BYTES = 16 << 20  # of the file that holds the pattern, which is mapped over and over
_MAP_FIXED = 0x10
_SURE_WITH_FOUR_BYTES = 1 << 18  # in a larger storage of integers, four bytes could match by chance

_random = random.Random(0)


def _new_pattern() -> int:
    """As any float it is a tiny negative number, which does little harm to a program that reads it on the host."""
    return int.from_bytes(
        bytes(byte for _ in range(4) for byte in (_random.randrange(1, 256), 0x81)), "little", signed=True
    )


def _new_nan_pattern() -> int:
    """It is a NaN as any float of 16 bits or more, and none that arithmetic makes."""
    return sum(_random.randrange(0x7FF9, 0x7FFF) << shift for shift in (0, 16, 32, 48))


@dataclass
class Unwritten:
    """The pattern in one storage. Whoever writes to the storage, the pattern goes."""

    pattern: int
    window: int  # how many aligned bytes must match
    position: int = 0  # no earlier byte is unwritten
    output: Any = None  # for the check of outputs, which kernel was given the storage

    @property
    def is_nan(self) -> bool:
        return self.pattern >> 56 == 0x7F


@cache
def _pattern_file() -> tuple[int, int]:
    pattern, descriptor = _new_pattern(), os.memfd_create("triton-san-unwritten")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(struct.pack("<q", pattern) * (_FILE_BYTES // 8))
    return pattern, descriptor


def _fill_lazily(begin: int, size: int) -> int:
    """Maps copy-on-write pages of the pattern over a large allocation, which has its mapping to itself."""
    pattern, descriptor = _pattern_file()
    first, end = begin + -begin % mmap.PAGESIZE, (begin + size) // mmap.PAGESIZE * mmap.PAGESIZE
    map_pages = CDLL(None).mmap
    map_pages.restype, map_pages.argtypes = c_void_p, [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
    for start in range(first, end, _FILE_BYTES):
        rights, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        if map_pages(start, min(_FILE_BYTES, end - start), rights, flags, descriptor, 0) != start:
            raise MemoryError(f"triton-san could not map {size} bytes for torch.empty")
    for start, stop in ((begin, first), (end, begin + size)):
        runtime.library().fill_unwritten(start, stop - start, pattern)
    return pattern


def _can_mark(storage: Any) -> bool:
    begin = storage.data_ptr()
    return storage.nbytes() >= 4 and begin and not begin % 8 and not hollow.holds_nothing(storage)


def _window(storage: Any, holds_floats: bool) -> int:
    return 4 if holds_floats or storage.nbytes() <= _SURE_WITH_FOUR_BYTES else 8


def mark_unwritten(storage: Any, holds_floats: bool, with_nan: bool = False) -> None:
    """Fills a storage that was just allocated. `holds_floats` says that they have at least a bf16's range."""
    begin, size = storage.data_ptr(), storage.nbytes()
    if not _can_mark(storage):
        return
    if size >= LAZY_BYTES and not with_nan:
        pattern = _fill_lazily(begin, size)
    else:
        pattern = _new_nan_pattern() if with_nan else _new_pattern()
        runtime.library().fill_unwritten(begin, size, pattern)
    state_of(storage).unwritten = Unwritten(pattern, _window(storage, holds_floats or with_nan))


def expect_unwritten(storage: Any, holds_floats: bool, first: int = 0, pattern: int | None = None) -> Unwritten | None:
    """Notes that the caller will put the pattern into a storage, from byte `first` on. An old pattern is kept."""
    if not _can_mark(storage):
        return None
    state = peek(storage).unwritten or Unwritten(pattern or _new_pattern(), 0, first)
    state.window, state.position = _window(storage, holds_floats or state.is_nan), min(state.position, first)
    state_of(storage).unwritten = state
    return state


def mark_added_unwritten(storage: Any, holds_floats: bool, first: int) -> None:
    """Fills the new end of a storage that has grown from `first` bytes."""
    if state := expect_unwritten(storage, holds_floats, first):
        begin, aligned = storage.data_ptr(), min(first + -first % 8, storage.nbytes())
        memmove(begin + first, struct.pack("<q", state.pattern)[first % 8 :], aligned - first)
        runtime.library().fill_unwritten(begin + aligned, storage.nbytes() - aligned, state.pattern)


def find_unwritten(storage: Any) -> Unwritten | None:
    """None unless some of the storage is still unwritten. All calls together read it at most once."""
    state: Unwritten | None = peek(storage).unwritten
    if state:
        find = runtime.library().find_unwritten
        state.position = find(storage.data_ptr(), storage.nbytes(), state.position, state.pattern, state.window)
        if state.position < 0:
            state_of(storage).unwritten = None
            return None
    return state


def restore_unwritten(storage: Any, state: Unwritten) -> None:
    """Notes that a storage's bytes are back as they were when `find_unwritten` gave `state`."""
    state_of(storage).unwritten = replace(state)
