"""Launches a compiled kernel of any language, and hands what the runtime found to the checks and the recorder."""

import os
import struct
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from triton_san import settings
from triton_san.abi import LaunchHeader, Status, Tool
from triton_san.cards import GRID_LIMITS
from triton_san.compile import keys, pipeline
from triton_san.description import Description
from triton_san.ir.core import Kernel
from triton_san.launch import events
from triton_san.launch.arguments import Packer, Parameter, tensor_facts
from triton_san.launch.events import Grid, Launch
from triton_san.launch.loader import LoadedKernel
from triton_san.process import runtime
from triton_san.process.progress import Progress
from triton_san.report.recorder import recorder
from triton_san.target import Target

time_limit: ContextVar[float | None] = ContextVar("time_limit", default=None)  # in seconds; replaces --timeout

_FIRST_STRETCH_SECONDS = 0.1  # how long the runtime works before it pauses
_turn = threading.Lock()  # launches from several threads take turns, as on one stream


def _renew_lock() -> None:
    global _turn
    _turn = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


@dataclass(frozen=True)
class Source:
    """A kernel's IR, for those who analyse or change it. `key` is as `pipeline.build` takes it."""

    key: str
    read: Callable[[], Kernel]  # a fresh copy


@dataclass(frozen=True)
class Part:
    """A run that serves a launch which someone else counts and reports."""

    receive: Callable[
        [Any, list[Any], bool], bool
    ]  # the launch's facts, its faults, whether it has ended; True stops it
    programs: tuple[int, int] = (0, 0)  # the address and the count of the numbers of those to run, if not all


class Executable:
    """`build` compiles the kernel for a target: `target` itself, or a variant that some launch's arguments need.

    `constants` gives what a report should say of the values that were fixed at compile time, given the arguments.
    """

    def __init__(
        self,
        description: Description,
        parameters: list[Parameter],
        target: Target,
        build: Callable[[Target], tuple[bytes, Description]],
        constants: Callable[[Sequence[Any]], dict[str, str]],
        source: Source | None = None,
    ) -> None:
        self.source, self._parameters = source, parameters
        self.description, self.target, self._build, self.constants = description, target, build, constants
        self.packer = Packer(parameters, description, target.tool == Tool.ASAN)
        self._variants: dict[tuple[int, ...], LoadedKernel] = {}
        self._replays: dict[tuple[int, ...], LoadedKernel] = {}
        root = description.functions[-1] if description.functions else None
        self.label = f"{description.name} ({root.file if root else ''}:{root.line if root else 0})"

    def derive(self, name: object, read: Callable[[], Kernel]) -> "Executable":
        """A changed kernel with the same parameters. The `repr` of `name` must tell it from other changes."""
        assert self.source
        build = partial(pipeline.build, self.description.name, keys.digest(self.source.key, name), read)
        return Executable(build(self.target)[1], self._parameters, self.target, build, self.constants)

    def check_grid(self, grid: Grid) -> None:
        """Raises where a GPU would. Triton launches only a grid whose extents have a positive product."""
        (x, y, z), (most_x, most_y, most_z) = grid, GRID_LIMITS
        if not (0 < x <= most_x and 0 < y <= most_y and 0 < z <= most_z) and x * y * z > 0:
            from triton_san.checks.limits import grid_finding

            if self.target.tool:
                recorder.report(grid_finding(self.description.name, grid))
            raise RuntimeError(
                f"the grid {grid} of {self.description.name} is outside CUDA's limits, 1 to {GRID_LIMITS}"
            )

    def _load(self, unwritten: tuple[int, ...], replay: bool = False) -> LoadedKernel:
        code, description = self._build(replace(self.target, unwritten=frozenset(unwritten), replay=replay))
        kernel = LoadedKernel(code, description, self.target.tool)
        (self._replays if replay else self._variants)[unwritten] = kernel
        return kernel

    def launch(self, grid: Grid, arguments: Sequence[Any], stream: int | None = None) -> None:
        if min(grid) <= 0:
            return
        if events.interposers:
            events.dispatch(
                Launch(self, grid, arguments, stream), lambda last: last.executable.run(last.grid, last.arguments)
            )
        else:
            self.run(grid, arguments)

    def run(self, grid: Grid, arguments: Sequence[Any], part: Part | None = None) -> None:
        """The launch itself, which no interposer sees."""
        words, found = self.packer.pack(arguments)
        unwritten = tuple(found)
        kernel = self._variants.get(unwritten) or self._load(unwritten)
        with _turn:
            if self.target.tool and not part:
                recorder.count_launch(self.label)
            if self._execute(kernel, grid, words, arguments, part) != Status.CLEAN and self._has_suspects():
                self._execute(self._replays.get(unwritten) or self._load(unwritten, True), grid, words, arguments, part)

    def _execute(
        self, kernel: LoadedKernel, grid: Grid, words: list[int], arguments: Sequence[Any], part: Part | None
    ) -> int:
        header = LaunchHeader(kernel.address, *grid, *(part.programs if part else ()))
        packed = struct.pack(f"{len(header) + len(words)}Q", *header, *words)
        library = runtime.library()
        status = None
        try:
            status = library.launch(packed)
        finally:  # Ctrl-C may come before the status is in hand
            is_interrupted = status is None
            status = library.status() if status is None else status
            if status != Status.CLEAN or self.target.instrument_all:
                self._finish_and_report(status, kernel, grid, arguments, is_interrupted, part)
            else:
                kernel.coverage.collect()
        return status

    def _has_suspects(self) -> bool:
        """Whether programs stored a NaN or an infinity, and can be replayed; see runtime/checks/specials.h."""
        if runtime.call("lost_suspects"):
            recorder.note_unchecked(
                f"{self.label} stored a NaN or an infinity, and read too much of what it writes to be traced"
            )
        return bool(runtime.call("suspects"))

    def _finish_and_report(
        self,
        status: int,
        kernel: LoadedKernel,
        grid: Grid,
        arguments: Sequence[Any],
        is_interrupted: bool,
        part: Part | None,
    ) -> None:
        """Resumes a long launch until it ends, and reports its faults at each pause and at the end."""
        from triton_san import checks
        from triton_san.checks import timeouts
        from triton_san.diagnosis.facts import LaunchFacts

        library = runtime.library()
        tensors = [tensor_facts(tensor.name, tensor.get(arguments)) for tensor in self.packer.tensors]
        launch = LaunchFacts(kernel.description, grid, tensors, self.constants(arguments))
        is_watched = self.target.tool or not settings.current().tool
        limit, seconds = time_limit.get() or settings.current().timeout, _FIRST_STRETCH_SECONDS
        halts = is_stopped = False

        def report() -> None:
            nonlocal halts, is_stopped
            faults = checks.read_faults(launch, library.take_faults(), has_ended=library.status() != Status.PAUSED)
            if part:
                is_stopped |= part.receive(launch, faults, library.status() != Status.PAUSED)
            for finding, ask_sanitizer in checks.explain(launch, faults) if is_watched and not part else ():
                halts |= recorder.submit(finding, ask_sanitizer)

        try:
            with Progress(self.description.name) as progress:
                while status == Status.PAUSED and not (halts or is_stopped or is_interrupted):
                    if limit and seconds >= limit:
                        if kernel.description.replays:
                            break  # the launch itself was in time, and only its trace is cut short
                        for finding in timeouts.timeout_findings(launch, limit):
                            halts |= recorder.submit(checks.in_launch(launch, finding))
                        is_stopped = True
                        break
                    report()
                    progress.show(f"{library.programs_started()} of {grid[0] * grid[1] * grid[2]} programs started")
                    start = time.monotonic()
                    status = library.resume()
                    seconds += time.monotonic() - start
        finally:
            if library.status() == Status.PAUSED and not halts and not is_stopped:
                recorder.note_unchecked(timeouts.describe_interruption(launch))
            library.cancel()
            while library.status() == Status.PAUSED:
                library.resume()
            try:
                report()
            finally:
                library.release()
                kernel.coverage.collect()
        if halts:
            recorder.halt()
