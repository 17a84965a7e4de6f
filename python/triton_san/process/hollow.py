"""Which storages hold no true values, because of a dry run. Checks of values must say nothing about those."""

from enum import IntEnum
from typing import Any

_CONTENTS = "_triton_san_contents"


class Contents(IntEnum):
    REAL = 0
    DERIVED = 1  # it has memory, and values that were made from hollow data
    NOTHING = 2  # it reads as zeros, and nothing may write to it, since that would take memory


def contents(storage: Any) -> Contents:
    return getattr(storage, _CONTENTS, Contents.REAL)


def set_contents(storage: Any, new: Contents) -> None:
    setattr(storage, _CONTENTS, new)


def is_hollow(storage: Any) -> bool:
    """Whether its values are not those of a real run. Never, outside a dry run."""
    return bool(getattr(storage, _CONTENTS, False))


def holds_nothing(storage: Any) -> bool:
    """Whether it may be larger than the machine, so that it must not be copied, filled or scanned."""
    return contents(storage) is Contents.NOTHING
