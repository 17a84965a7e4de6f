"""The record of a launch, and the ways in which a feature or a check sees launches or takes them over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import reduce
from typing import TYPE_CHECKING, Any

from triton_san.cards import Excess
from triton_san.process.events import Announcement, Chain

if TYPE_CHECKING:
    from triton_san.description import Description
    from triton_san.diagnosis.facts import Fault, LaunchFacts
    from triton_san.launch.execution import Executable

Grid = tuple[int, int, int]


@dataclass(slots=True)  # a frozen one takes several times as long to make
class Launch:
    """One call of a compiled kernel."""

    executable: Executable
    grid: Grid
    arguments: Sequence[Any]
    stream: int | None = None  # its handle; None for the current one

    def tensors(self) -> list[Any]:
        """The tensor of each pointer parameter, by origin, or None where it was given something else."""
        return self.executable.packer.tensors_of(self.arguments)

    def facts(self) -> LaunchFacts:
        """What a report says of the launch."""
        return self.executable.facts_of(self.grid, self.arguments)


class LaunchStage(IntEnum):
    """The order of the interposers, outermost first."""

    TRACING = auto()  # puts a kernel's stepped build in its place
    REPRODUCERS = auto()  # saves the arguments as the launch finds them
    EXPLORING = auto()  # sees every launch that the program asks for
    ARGUMENTS = auto()  # refuses a launch, as a GPU does even while a graph is captured
    CAPTURE = auto()  # keeps a launch for a graph's replays, each of which starts at the first stage again
    TRIALS = auto()  # saves what a trial must undo
    STREAMS = auto()  # counts a launch as work on its stream
    DRY_RUN = auto()  # takes over a launch that has hollow tensors
    WIDE = auto()  # runs it on the float64 twins of its tensors too
    WRITES = auto()  # compares memory before and after a launch that really runs
    TAPE = auto()  # reads what the kernel shows to Python


Proceed = Callable[[Launch], None]
Interposer = Callable[[Launch, Proceed], None]
Condition = Callable[[Grid, Any], None]  # is given the stream too, and raises where a GPU would


def _run(launch: Launch) -> None:
    launch.executable.run(launch.grid, launch.arguments)


def _around(inner: Proceed, chain: Chain[Interposer]) -> Proceed:
    def surround(proceed: Proceed, interposer: Interposer) -> Proceed:
        return lambda launch: interposer(launch, proceed)

    return reduce(surround, reversed(chain.handlers), inner)


@dataclass
class _Route:
    """The way that launches take to their kernels."""

    first: Proceed | None = None  # None while there is no interposer
    dormant: list[tuple[Callable[[], object], LaunchStage, Interposer]] = field(default_factory=list)

    def link(self) -> None:
        self.first = _around(_run, interposers) if interposers.handlers else None


route = _Route()
interposers: Chain[Interposer] = Chain(route.link)
# Each takes a launch whose grid a GPU refuses. The innermost `proceed` raises, and one that returns lets it run.
grid_refusals: Chain[Interposer] = Chain()

# The card is about to refuse to load a kernel, with this source and metadata, for this reason.
kernel_refused: Announcement[[Any, Any, Excess]] = Announcement()
# A Triton kernel is about to be launched for the first time. With its source and metadata comes the list of its
# conditions, to which a listener may add.
kernel_prepared: Announcement[[Executable, Any, Any, list[Condition]]] = Announcement()
# The program asks Triton for a launch, which a GPU may yet refuse.
launch_asked: Announcement[[Launch]] = Announcement()
# A compiled kernel, with this source, is launched without Triton having chosen it for these arguments.
launched_directly: Announcement[[Executable, Any, Sequence[Any]]] = Announcement()
# A TileLang function is called: its name, itself, its options, and what TileLang compiled.
tilelang_called: Announcement[[str, Any, dict[str, Any], Any]] = Announcement()
# Under asan, a kernel is given a storage that may have unwritten bytes. With the parameter's name comes whether the
# kernel may write through it.
unwritten_given: Announcement[[Description, str, bool, Any]] = Announcement()
# A launch has ended with these faults, in these storages. Their sites are those of the description.
faults_found: Announcement[[Description, Sequence[Fault[object]], list[Any]]] = Announcement()


def interpose(stage: LaunchStage, interposer: Interposer) -> None:
    """Has each launch go through `interposer(launch, proceed)`, until `withdraw`."""
    interposers.add(stage, interposer)


def interpose_when(is_needed: Callable[[], object], stage: LaunchStage, interposer: Interposer) -> None:
    """Interposes at the first launch at which `is_needed()`. Until then a launch pays only for that call."""
    route.dormant.append((is_needed, stage, interposer))


def wake() -> None:
    for entry in route.dormant:
        if entry[0]():
            route.dormant.remove(entry)
            interpose(*entry[1:])
            return wake()


def withdraw(interposer: Interposer) -> None:
    interposers.remove(interposer)


def refuse_grid(launch: Launch, error: RuntimeError) -> None:
    def refuse(launch: Launch) -> None:
        raise error

    _around(refuse, grid_refusals)(launch)
