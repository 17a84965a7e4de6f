"""Sees a long or faulty launch to its end, and hands what the runtime found to the checks and the recorder."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

from triton_san import settings
from triton_san.abi import Status
from triton_san.description import Description
from triton_san.diagnosis.tensors import TensorFacts
from triton_san.launch.events import Grid
from triton_san.process import runtime
from triton_san.process.progress import Progress
from triton_san.report.recorder import recorder

if TYPE_CHECKING:
    from triton_san.launch.execution import Executable

time_limit: ContextVar[float | None] = ContextVar("time_limit", default=None)  # in seconds; replaces --timeout

_FIRST_STRETCH_SECONDS = 0.1  # how long the runtime works before it pauses


@dataclass(frozen=True)
class Part:
    """A run that serves a launch which someone else counts and reports."""

    # Takes the launch's facts, its faults, and whether it has ended. Returning True stops it.
    receive: Callable[[Any, list[Any], bool], bool]
    programs: tuple[int, int] = (0, 0)  # the address and the count of the numbers of those to run, if not all


def _is_paused() -> bool:
    return runtime.library().status() == Status.PAUSED


class Supervisor:
    """The checks are imported as they are needed, since a clean run with a warm cache does without them."""

    def __init__(
        self,
        executable: Executable,
        variant: Description,
        grid: Grid,
        tensors: list[TensorFacts],
        constants: dict[str, str],
        part: Part | None,
    ) -> None:
        from triton_san.diagnosis.facts import LaunchFacts

        self._launch = LaunchFacts(variant, grid, tensors, constants)
        self._label, self._part = executable.label, part
        self._is_watched = bool(executable.target.tool) or not settings.current().tool
        self._halts = self._is_stopped = self._had_faults = False

    def finish(self, is_interrupted: bool, taken: bytes | None = None) -> None:
        """Reports the faults at each pause and at the end. `taken` has them, if they are already in hand."""
        from triton_san.checks import timeouts

        library = runtime.library()
        try:
            if not is_interrupted:
                self._resume()
        finally:
            if _is_paused() and not (self._halts or self._is_stopped):
                recorder.note_unchecked(timeouts.describe_interruption(self._launch))
            library.cancel()
            while _is_paused():
                library.resume()
            try:
                self._report(taken or library.take_faults())
            finally:
                library.release()
        if self._halts:
            recorder.halt()

    def needs_replay(self) -> bool:
        from triton_san import checks

        return self._had_faults and not self._launch.kernel.replays and checks.needs_replay(self._label)

    def _resume(self) -> None:
        library = runtime.library()
        limit, seconds = time_limit.get() or settings.current().timeout, _FIRST_STRETCH_SECONDS
        with Progress(self._launch.kernel.name) as progress:
            while _is_paused() and not (self._halts or self._is_stopped):
                if limit and seconds >= limit:
                    return self._time_out(limit)
                self._report(library.take_faults())
                progress.show(f"{library.programs_started()} of {prod(self._launch.grid)} programs started")
                start = time.monotonic()
                library.resume()
                seconds += time.monotonic() - start

    def _time_out(self, limit: float) -> None:
        from triton_san import checks
        from triton_san.checks import timeouts

        if self._launch.kernel.replays:
            return  # the launch itself was in time, and only its trace is cut short
        self._is_stopped = True
        for finding in timeouts.timeout_findings(self._launch, limit):
            self._halts |= recorder.submit(checks.in_launch(self._launch, finding))

    def _report(self, text: bytes) -> None:
        from triton_san import checks

        has_ended = not _is_paused()
        faults = checks.read_faults(self._launch, text, has_ended)
        self._had_faults |= bool(faults)
        if self._part:
            self._is_stopped |= self._part.receive(self._launch, faults, has_ended)
        elif self._is_watched:
            for finding, ask_sanitizer in checks.explain(self._launch, faults):
                self._halts |= recorder.submit(finding, ask_sanitizer)
