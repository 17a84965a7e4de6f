"""Chooses the launches that Python watches, and the build of the kernel that each needs.

A kernel that only prints runs as it was compiled. For `trace` and for a debugger, its stepped build takes its place
before any check sees the launch.
"""

import operator
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from triton_san import settings
from triton_san.abi import NO_PROGRAM
from triton_san.compile.stepped import read_stepped
from triton_san.frontends.triton.markers import has_event
from triton_san.launch import events
from triton_san.launch.events import Grid, Launch, LaunchStage, Proceed
from triton_san.launch.execution import Executable
from triton_san.launch.tape.playing import Player, Variables, Watch
from triton_san.launch.trials import in_trial
from triton_san.process.state import resettable

_traces: list[tuple[Grid, list[Variables]]] = resettable([])  # the open blocks; the innermost gets the launches
_events: WeakKeyDictionary[Executable, set[str]] = WeakKeyDictionary()  # of the kernels that print or call Python
_stepped: WeakKeyDictionary[Executable, Executable] = WeakKeyDictionary()
_player: ContextVar[tuple[Executable, Player] | None] = ContextVar("player", default=None)
_one_at_a_time = threading.Lock()  # there is one tape


def _interpose() -> None:
    events.interpose(LaunchStage.TRACING, _choose)
    events.interpose(LaunchStage.TAPE, _play)


def watch_markers(executable: Executable, module_text: str) -> None:
    """Has the launches of a kernel act on its prints and its calls of Python."""
    _events[executable] = {event for event in ("print", "call") if has_event(module_text, event)}
    _interpose()


def _stepped_build(executable: Executable) -> Executable:
    source = executable.source
    if not (source and source.compiled and hasattr(source.compiled.source, "fn")):
        name = executable.description.name
        raise NotImplementedError(f"triton_san.trace reads @triton.jit and @gluon.jit kernels, and `{name}` is neither")
    if executable not in _stepped:
        read = partial(read_stepped, source.compiled.source, source.compiled.metadata)
        stepped = _stepped[executable] = executable.with_recording("stepped", read)
        _events[stepped] = _events.get(executable, set())
    return _stepped[executable]


def _watch_for(grid: Grid) -> Watch:
    (x, y, z), launches = _traces[-1]
    launches.append({})
    is_inside = x < grid[0] and y < grid[1] and z < grid[2]
    return Watch((z * grid[1] + y) * grid[0] + x if is_inside else NO_PROGRAM, launches[-1])


def _choose(launch: Launch, proceed: Proceed) -> None:
    if _one_at_a_time.locked() and _player.get():
        raise RuntimeError("a kernel can't be launched while another is stopped in a debugger, or is calling Python")
    own, chosen = _events.get(launch.executable, set()), settings.current()
    if not (own or _traces) or in_trial.get():
        return proceed(launch)
    watch = _watch_for(launch.grid) if _traces else None
    is_debugged = "call" in own and (chosen.dry_run or not chosen.is_sandboxed)  # nobody sees an invented run
    if watch or is_debugged:
        launch = replace(launch, executable=_stepped_build(launch.executable))
    token = _player.set((launch.executable, Player(launch, watch, is_debugged, "print" in own)))
    try:
        proceed(launch)
    finally:
        _player.reset(token)


def _play(launch: Launch, proceed: Proceed) -> None:
    chosen = _player.get()
    if not chosen or chosen[0] is not launch.executable:
        return proceed(launch)
    with _one_at_a_time:
        chosen[1].play(partial(proceed, launch))


@contextmanager
def tracing(program: int | Sequence[int]) -> Iterator[list[Variables]]:
    """See `triton_san.trace`."""
    position = [operator.index(axis) for axis in (program if isinstance(program, Sequence) else [program])]
    if not 1 <= len(position) <= 3 or min(position) < 0:
        raise ValueError(f"a program is one to three numbers from 0 up, such as (0, 0, 0), and not {program!r}")
    x, y, z, *_ = *position, 0, 0
    launches: list[Variables] = []
    _interpose()
    _traces.append(((x, y, z), launches))
    try:
        yield launches
    finally:
        _traces[:] = [block for block in _traces if block[1] is not launches]
