"""Says which storages hold no true values, because of a dry run. Checks of values must say nothing about those."""

from typing import Any

from triton_san.hooks.storages import Contents, peek, state_of


def contents(storage: Any) -> Contents:
    return peek(storage).contents


def set_contents(storage: Any, new: Contents) -> None:
    state_of(storage).contents = new


def is_hollow(storage: Any) -> bool:
    """Whether its values are not those of a real run. Never, outside a dry run."""
    return bool(peek(storage).contents)


def holds_nothing(storage: Any) -> bool:
    """Whether it may be larger than the machine, so that it must not be copied, filled or scanned."""
    return peek(storage).contents is Contents.NOTHING
