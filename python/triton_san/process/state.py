"""The register of what this process remembers of the program, so that a test can start from nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

from triton_san.process.events import Announcement

T = TypeVar("T")

test_began: Announcement[[]] = Announcement()  # a runner emits it before each of the user's tests

_resets: list[Callable[[], object]] = []


def on_reset(undo: Callable[[], object]) -> None:
    _resets.append(undo)


def resettable(value: T) -> T:
    """Registers an empty container, or an object whose class takes no arguments, and returns it."""
    held: Any = value
    on_reset(held.clear if hasattr(held, "clear") else lambda: (vars(held).clear(), held.__init__()))
    return value


def reset() -> None:
    """Forgets everything but patches, compiled kernels and findings. Streams and graphs from before are void."""
    for undo in _resets:
        undo()
    test_began.emit()
