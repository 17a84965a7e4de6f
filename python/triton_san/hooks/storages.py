"""The one record of what triton-san knows about a storage beyond what torch does. Views share it."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

if TYPE_CHECKING:
    from triton_san.hooks.lifetimes import Lifetime
    from triton_san.hooks.unwritten import Unwritten
    from triton_san.report.finding import Frame

T = TypeVar("T")

ATTRIBUTE = "_triton_san"


class Place(NamedTuple):
    """Where a storage is, as the program sees it."""

    device: int | None  # None is the host
    is_guess: bool = False


class Contents(IntEnum):
    """How true a storage's values are. Outside a dry run they are always real."""

    REAL = 0
    DERIVED = 1  # it has memory, and values that were made from hollow data
    NOTHING = 2  # it reads as zeros, and nothing may write to it, since that would take memory


class StorageState:
    """The defaults are the class's, so that a record costs little to make."""

    place: Place | None = None  # None until something asks or says where it is
    is_pinned = False
    graph_pool: tuple[int, int] | None = None
    contents = Contents.REAL
    unwritten: Unwritten | None = None
    allocated_at: Frame | None = None
    has_address_taken = False
    stands_for: Lifetime | None = None  # the freed storage whose place this empty one takes


BLANK = StorageState()


def peek(storage: Any) -> StorageState:
    """The record of a storage, or of None, for reading only."""
    return getattr(storage, ATTRIBUTE, BLANK)


def state_of(storage: Any) -> StorageState:
    """The record of a storage, for changing."""
    if (state := getattr(storage, ATTRIBUTE, None)) is None:
        setattr(storage, ATTRIBUTE, state := StorageState())
    return state


class Slot(Generic[T]):
    """A field of the record that belongs to one check or feature."""

    def __init__(self, name: str) -> None:
        assert not hasattr(StorageState, name), f"{name} is taken"
        self._name = name
        setattr(StorageState, name, None)

    def get(self, storage: Any) -> T | None:
        return getattr(getattr(storage, ATTRIBUTE, BLANK), self._name)

    def set(self, storage: Any, value: T | None) -> None:
        setattr(state_of(storage), self._name, value)
