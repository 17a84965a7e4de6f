"""Where storages were allocated, whose addresses the program has taken, and which of those were freed."""

import weakref
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from triton_san.hooks.storages import peek, state_of
from triton_san.process.callers import user_frame
from triton_san.process.state import resettable
from triton_san.report.finding import Frame
from triton_san.report.text import place

_LIFETIMES_KEPT = 4096


def note_allocation(storage: Any) -> None:
    state_of(storage).allocated_at = user_frame()


def inherit_allocation(copy: Any, source: Any) -> None:
    """Gives a copy its source's line, which a report of the copy's unwritten elements should name."""
    state_of(copy).allocated_at = allocated_at(source)


def allocated_at(storage: Any) -> Frame | None:
    return peek(storage).allocated_at


@dataclass
class Lifetime:
    """The history of a storage whose address the program has taken, and so may have put in a table."""

    begin: int
    size: int
    allocated_at: Frame | None
    taken_at: Frame | None
    freed_at: Frame | None = None

    def notes(self) -> list[str]:
        events = {"allocated": self.allocated_at, "its address was taken": self.taken_at, "freed": self.freed_at}
        return [f"{event} at {place(frame)}" for event, frame in events.items() if frame]


_freed: OrderedDict[int, Lifetime] = resettable(OrderedDict())
_taken: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _note_free(lifetime: Lifetime) -> None:
    lifetime.freed_at = user_frame()
    _freed.pop(lifetime.begin, None)
    _freed[lifetime.begin] = lifetime
    if len(_freed) > _LIFETIMES_KEPT:
        _freed.popitem(last=False)


def note_address_taken(storage: Any) -> None:
    if not peek(storage).has_address_taken:
        state_of(storage).has_address_taken = True
        _taken[id(storage)] = storage
        lifetime = Lifetime(storage.data_ptr(), storage.nbytes(), allocated_at(storage), user_frame())
        weakref.finalize(storage, _note_free, lifetime).atexit = False


def with_address_taken() -> list[Any]:
    """The live storages that a table of pointers may name."""
    return list(_taken.values())


def mark_as_freed(empty: Any, lifetime: Lifetime) -> None:
    """Has a storage with no bytes stand for one that was freed."""
    state_of(empty).stands_for = lifetime


def freed_lifetime(storage: Any) -> Lifetime | None:
    return peek(storage).stands_for


def note_reuse(begin: int, size: int) -> None:
    """Forgets what was freed at these addresses, as it no longer explains a fault there."""
    for start in [start for start, one in list(_freed.items()) if -one.size < start - begin < size]:
        _freed.pop(start, None)


def freed_addresses() -> list[int]:
    return list(_freed)


def find_freed(address: int) -> Lifetime | None:
    return next((one for one in reversed(list(_freed.values())) if 0 <= address - one.begin < one.size), None)
