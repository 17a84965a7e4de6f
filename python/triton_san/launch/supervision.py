"""Sees a long or faulty launch to its end, and hands what the runtime found to the checks and the recorder."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

from triton_san import checks, settings
from triton_san.abi import Status
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.diagnosis.standing import describe_interruption
from triton_san.process import runtime
from triton_san.process.progress import Progress
from triton_san.report.finding import Finding
from triton_san.report.recorder import recorder

if TYPE_CHECKING:
    from triton_san.launch.execution import Executable

time_limit: ContextVar[float | None] = ContextVar("time_limit", default=None)  # in seconds; replaces --timeout
# Is called whenever the launch pauses, and when it ends with faults. It may resume the launch, and use the terminal.
on_pause: ContextVar[Callable[[], None] | None] = ContextVar("on_pause", default=None)

_FIRST_STRETCH_SECONDS = 0.1  # how long the runtime works before it pauses


@dataclass(frozen=True)
class PartialRun:
    """A run of some or all of a launch's programs, whose faults go to a callback instead of the report."""

    # Takes the launch's facts, its faults, and whether it has ended. Returning True stops it.
    receive: Callable[[Any, list[Any], bool], bool]
    programs: tuple[int, int] = (0, 0)  # the address and the count of the numbers of those to run, if not all


# Adds to a fault's finding by running the kernel again, and so is called only once the launch has been released.
Follow = Callable[[LaunchFacts, Fault[object], Finding], Finding]


def _is_paused() -> bool:
    return runtime.library().status() == Status.PAUSED


def _is_paused_after(listener: Callable[[], None] | None) -> bool:
    if listener:
        listener()
    return _is_paused()


class LaunchSupervisor:
    """Sees one launch to its end. The checks load only now, since a clean run with a warm cache does without them."""

    def __init__(
        self, executable: Executable, launch: LaunchFacts, part: PartialRun | None, follow: Follow | None = None
    ) -> None:
        self._launch, self._follow = launch, follow
        self.last_faults: list[Fault[object]] = []  # those of its end, with the ones that yield to a graver one
        self._label, self._part = executable.label, part
        self._is_watched = bool(executable.target.tool) or not settings.current().tool
        self._halts = self._is_stopped = self._had_faults = False

    def finish(self, is_interrupted: bool, taken: bytes | None = None) -> None:
        """Reports the faults at each pause and at the end. `taken` has them, if they are already in hand."""

        library = runtime.library()
        try:
            if not is_interrupted:
                self._resume()
        finally:
            if _is_paused() and not (self._halts or self._is_stopped):
                recorder.note_unchecked(describe_interruption(self._launch))
            while _is_paused():
                library.cancel()  # each time, since the runtime may go on to repeat the launch for its races
                library.resume()
            try:
                taken = taken or library.take_faults()
                if self._follow:
                    library.release()
                self._report(taken)
            finally:
                library.release()
        if self._halts:
            recorder.halt()

    def needs_replay(self) -> bool:

        return self._had_faults and not self._launch.kernel.replays and checks.needs_replay(self._label)

    def _resume(self) -> None:
        library = runtime.library()
        limit, seconds = time_limit.get() or settings.current().timeout, _FIRST_STRETCH_SECONDS
        with Progress(self._launch.kernel.name) as progress:
            while not (self._halts or self._is_stopped) and _is_paused_after(on_pause.get()):
                if limit and seconds >= limit:
                    return self._time_out(limit)
                if not self._follow:
                    self._report(library.take_faults())
                if not on_pause.get():
                    progress.show(f"{library.programs_started()} of {prod(self._launch.grid)} programs started")
                start = time.monotonic()
                library.resume()
                seconds += time.monotonic() - start

    def _time_out(self, limit: float) -> None:

        if self._launch.kernel.replays:
            return  # the launch itself was in time, and only its trace is cut short
        self._is_stopped = True
        for finding in checks.on_timeout(self._launch, limit):
            self._halts |= recorder.submit(checks.in_launch(self._launch, finding))

    def _report(self, text: bytes) -> None:

        has_ended = not _is_paused()
        self.last_faults = checks.read_faults(self._launch, text, has_ended)
        faults = checks.gravest(self.last_faults)
        self._had_faults |= bool(faults)
        if self._part:
            self._is_stopped |= self._part.receive(self._launch, faults, has_ended)
        elif self._is_watched:
            for finding, ask_sanitizer in checks.explain(self._launch, faults, self._follow):
                self._halts |= recorder.submit(finding, ask_sanitizer)
