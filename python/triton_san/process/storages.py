"""What this process knows about storages beyond what torch does: which are unwritten, and which were freed."""

import mmap
import os
import random
import struct
import weakref
from collections import OrderedDict
from ctypes import CDLL, c_int, c_long, c_size_t, c_void_p, memmove
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from triton_san.process import hollow, runtime
from triton_san.process.callers import user_frame
from triton_san.report.finding import Frame
from triton_san.report.text import place

_UNWRITTEN, _ALLOCATED_AT, _WATCHED = "_triton_san_unwritten", "_triton_san_allocated_at", "_triton_san_watched"
_STANDS_FOR = "_triton_san_stands_for"
_LAZY_BYTES = 16 << 20  # from this size on, pages get the pattern only when they are touched
_MAP_FIXED = 0x10
_SURE_WITH_FOUR_BYTES = 1 << 18  # in a larger storage of integers, four bytes could match by chance
_LIFETIMES_KEPT = 4096

_random = random.Random(0)


def _new_pattern() -> int:
    """As any float it is a tiny negative number, which does little harm to a program that reads it on the host."""
    return int.from_bytes(
        bytes(byte for _ in range(4) for byte in (_random.randrange(1, 256), 0x81)), "little", signed=True
    )


def _new_nan_pattern() -> int:
    """It is a NaN as any float of 16 bits or more, and none that arithmetic makes."""
    return sum(_random.randrange(0x7FF9, 0x7FFF) << shift for shift in (0, 16, 32, 48))


@dataclass(frozen=True)
class Receiver:
    """A pointer parameter of a kernel."""

    kernel: str
    defined_at: Frame | None
    parameter: str
    writes: bool


outputs: dict[int, int] = {}  # for each live `Given` that has no excuse, its id and where its storage begins


class Given:
    """Says that a kernel was given a storage which may still have unwritten bytes."""

    __slots__ = ("receiver",)

    def __init__(self, receiver: Receiver, begin: int) -> None:
        self.receiver, outputs[id(self)] = receiver, begin

    def __del__(self, forget: Any = outputs.pop) -> None:  # the module's names may be gone by then
        forget(id(self), None)


@dataclass
class Unwritten:
    """Memory from torch.empty is filled with a pattern. Whoever writes to it, the pattern goes."""

    pattern: int
    window: int  # how many aligned bytes must match
    position: int = 0  # no earlier byte is unwritten
    given: Given | None = None

    @property
    def is_nan(self) -> bool:
        return self.pattern >> 56 == 0x7F


@cache
def _pattern_file() -> tuple[int, int]:
    pattern, descriptor = _new_pattern(), os.memfd_create("triton-san-unwritten")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(struct.pack("<q", pattern) * (_LAZY_BYTES // 8))
    return pattern, descriptor


def _fill_lazily(begin: int, size: int) -> int:
    """Maps copy-on-write pages of the pattern over a large allocation, which has its mapping to itself."""
    pattern, descriptor = _pattern_file()
    first, end = begin + -begin % mmap.PAGESIZE, (begin + size) // mmap.PAGESIZE * mmap.PAGESIZE
    map_pages = CDLL(None).mmap
    map_pages.restype, map_pages.argtypes = c_void_p, [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
    for start in range(first, end, _LAZY_BYTES):
        rights, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        if map_pages(start, min(_LAZY_BYTES, end - start), rights, flags, descriptor, 0) != start:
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
    """For a storage that was just allocated. `holds_floats` says that they have at least a bf16's range."""
    begin, size = storage.data_ptr(), storage.nbytes()
    if not _can_mark(storage):
        return
    if size >= _LAZY_BYTES and not with_nan:
        pattern = _fill_lazily(begin, size)
    else:
        pattern = _new_nan_pattern() if with_nan else _new_pattern()
        runtime.library().fill_unwritten(begin, size, pattern)
    setattr(storage, _UNWRITTEN, Unwritten(pattern, _window(storage, holds_floats or with_nan)))


def expect_unwritten(storage: Any, holds_floats: bool, first: int = 0, pattern: int | None = None) -> Unwritten | None:
    """For a storage into which the caller will put the pattern, from byte `first` on. It keeps one that it has."""
    if not _can_mark(storage):
        return None
    state = getattr(storage, _UNWRITTEN, None) or Unwritten(pattern or _new_pattern(), 0, first)
    state.window, state.position = _window(storage, holds_floats or state.is_nan), min(state.position, first)
    setattr(storage, _UNWRITTEN, state)
    return state


def mark_added_unwritten(storage: Any, holds_floats: bool, first: int) -> None:
    """For a storage that has grown from `first` bytes."""
    if state := expect_unwritten(storage, holds_floats, first):
        begin, aligned = storage.data_ptr(), min(first + -first % 8, storage.nbytes())
        memmove(begin + first, struct.pack("<q", state.pattern)[first % 8 :], aligned - first)
        runtime.library().fill_unwritten(begin + aligned, storage.nbytes() - aligned, state.pattern)


def give(storage: Any, receiver: Receiver) -> bool:
    """Notes that a kernel gets the storage. False if all of it is known to be written."""
    state: Unwritten | None = getattr(storage, _UNWRITTEN, None)
    if state and (receiver.writes or not state.given):
        state.given = Given(receiver, storage.data_ptr())
    return state is not None


def excuse(begins: set[int]) -> None:
    """What the last launches left unwritten in the storages that begin there is no finding."""
    for key in [key for key, begin in list(outputs.items()) if begin in begins]:
        outputs.pop(key, None)


def is_output(storage: Any) -> bool:
    """Whether a kernel was given the storage, and some of it is still unwritten."""
    state: Unwritten | None = getattr(storage, _UNWRITTEN, None)
    return bool(state and id(state.given) in outputs and not hollow.is_hollow(storage) and find_unwritten(storage))


def find_unwritten(storage: Any) -> Unwritten | None:
    """None unless some of the storage is still unwritten. All calls together read it at most once."""
    state: Unwritten | None = getattr(storage, _UNWRITTEN, None)
    if state:
        find = runtime.library().find_unwritten
        state.position = find(storage.data_ptr(), storage.nbytes(), state.position, state.pattern, state.window)
        if state.position < 0:
            delattr(storage, _UNWRITTEN)
            return None
    return state


def restore_unwritten(storage: Any, state: Unwritten) -> None:
    """For a storage whose bytes have been put back as they were when `find_unwritten` gave `state`."""
    setattr(storage, _UNWRITTEN, replace(state))


def note_allocation(storage: Any) -> None:
    setattr(storage, _ALLOCATED_AT, user_frame())


def inherit_allocation(copy: Any, source: Any) -> None:
    """A report of a copy's unwritten elements should name the line that left them so."""
    setattr(copy, _ALLOCATED_AT, allocated_at(source))


def allocated_at(storage: Any) -> Frame | None:
    return getattr(storage, _ALLOCATED_AT, None)


@dataclass
class Lifetime:
    """Of a storage whose address the program has taken, and so may have put in a table."""

    begin: int
    size: int
    allocated_at: Frame | None
    taken_at: Frame | None
    freed_at: Frame | None = None

    def notes(self) -> list[str]:
        events = {"allocated": self.allocated_at, "its address was taken": self.taken_at, "freed": self.freed_at}
        return [f"{event} at {place(frame)}" for event, frame in events.items() if frame]


_freed: OrderedDict[int, Lifetime] = OrderedDict()
_taken: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _note_free(lifetime: Lifetime) -> None:
    lifetime.freed_at = user_frame()
    _freed.pop(lifetime.begin, None)
    _freed[lifetime.begin] = lifetime
    if len(_freed) > _LIFETIMES_KEPT:
        _freed.popitem(last=False)


def note_address_taken(storage: Any) -> None:
    if not hasattr(storage, _WATCHED):
        setattr(storage, _WATCHED, True)
        _taken[id(storage)] = storage
        lifetime = Lifetime(storage.data_ptr(), storage.nbytes(), allocated_at(storage), user_frame())
        weakref.finalize(storage, _note_free, lifetime).atexit = False


def with_address_taken() -> list[Any]:
    """The live storages that a table of pointers may name."""
    return list(_taken.values())


def mark_as_freed(empty: Any, lifetime: Lifetime) -> None:
    """Has a storage with no bytes stand for one that was freed."""
    setattr(empty, _STANDS_FOR, lifetime)


def freed_lifetime(storage: Any) -> Lifetime | None:
    return getattr(storage, _STANDS_FOR, None)


def note_reuse(begin: int, size: int) -> None:
    """What was freed at these addresses no longer explains a fault there."""
    for start in [start for start, one in list(_freed.items()) if -one.size < start - begin < size]:
        _freed.pop(start, None)


def find_freed(address: int) -> Lifetime | None:
    return next((one for one in reversed(list(_freed.values())) if 0 <= address - one.begin < one.size), None)
