"""Lets a feature see launches, or take them over, without the launch path knowing it by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from triton_san.launch.execution import Executable

Grid = tuple[int, int, int]


@dataclass(slots=True)  # a frozen one takes several times as long to make
class Launch:
    executable: Executable
    grid: Grid
    arguments: Sequence[Any]
    stream: int | None = None  # its handle; None for the current one


Proceed = Callable[[Launch], None]
Interposer = Callable[[Launch, Proceed], None]

NEAREST = 1 << 40  # the depth of an interposer that must see only the launches that really run, as they run

dispatch: Proceed | None = None  # takes a launch through the interposers, if there are any
_depths: dict[Interposer, int] = {}
dormant: list[tuple[Callable[[], object], Interposer, int]] = []


def interpose(interposer: Interposer, depth: int = 0) -> None:
    """From now on each launch goes through `interposer(launch, proceed)`. A deeper one is nearer to the kernel."""
    _depths[interposer] = depth
    _link()


def interpose_once(is_needed: Callable[[], object], interposer: Interposer, depth: int = 0) -> None:
    """Interposes at the first launch at which `is_needed()`. Until then a launch pays only for that call."""
    if (entry := (is_needed, interposer, depth)) not in dormant:
        dormant.append(entry)


def wake() -> None:
    for entry in dormant:
        if entry[0]():
            dormant.remove(entry)
            interpose(*entry[1:])
            return wake()


def withdraw(interposer: Interposer) -> None:
    if _depths.pop(interposer, None) is not None:
        _link()


def _run(launch: Launch) -> None:
    launch.executable.run(launch.grid, launch.arguments)


def _around(proceed: Proceed, interposer: Interposer) -> Proceed:
    return lambda launch: interposer(launch, proceed)


def _link() -> None:
    global dispatch
    proceed: Proceed = _run
    for interposer in reversed(sorted(_depths, key=_depths.__getitem__)):
        proceed = _around(proceed, interposer)
    dispatch = proceed if _depths else None
