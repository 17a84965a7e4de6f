"""What the adapters of the autotuners have in common, and how a check sees a tuner at work."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from triton_san.process.events import Announcement
from triton_san.report.recorder import autotune_config

if TYPE_CHECKING:
    from triton_san.host.autotune import TunerCall

# One of Triton's tuners is called.
tuner_called: Announcement[[TunerCall]] = Announcement()
# It is about to try its configs and then launch one. The stack is closed when it has.
tuning_began: Announcement[[TunerCall, ExitStack]] = Announcement()
# It has no config that the card accepts, and raises this `OutOfResources`.
tuner_exhausted: Announcement[[TunerCall, Any]] = Announcement()
# Each says whether a tuner that chooses for itself must pass over a config.
vetoes: list[Callable[[TunerCall, Any], bool]] = []


def describe_config(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


@contextmanager
def naming(config: str | None) -> Iterator[None]:
    """A block whose findings name an autotune config."""
    token = autotune_config.set(config)
    try:
        yield
    finally:
        autotune_config.reset(token)
