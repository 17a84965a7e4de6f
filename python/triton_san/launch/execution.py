"""Launches a compiled kernel of any language, and has a supervisor take over unless it ends at once and clean."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

from triton_san.abi import LaunchHeader, Status, Tool
from triton_san.cards import grid_limits, platform_of
from triton_san.compile import keys, pipeline
from triton_san.description import Description
from triton_san.diagnosis.facts import LaunchFacts
from triton_san.ir.core import Kernel
from triton_san.launch import events
from triton_san.launch.arguments import Packer, Parameter, tensor_facts
from triton_san.launch.events import Grid, Launch
from triton_san.launch.loader import LoadedKernel
from triton_san.launch.repeats import Repeats
from triton_san.launch.supervision import Follow, LaunchSupervisor, PartialRun
from triton_san.process import runtime
from triton_san.report.recorder import recorder
from triton_san.target import PLAIN, KernelVariant, Target

_CLEAN, _ALL_PROGRAMS = int(Status.CLEAN), (0, 0)
_turn = threading.Lock()  # launches from several threads take turns, as on one stream


def _renew_lock() -> None:
    global _turn
    _turn = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


@cache
def _packing(words: int) -> Callable[..., bytes]:
    return struct.Struct(f"{len(LaunchHeader._fields) + words}Q").pack


@dataclass(frozen=True)
class CompiledByTriton:
    """What Triton compiled a kernel from, and the metadata that it made, which has the options."""

    source: Any
    metadata: Any


@dataclass(frozen=True)
class KernelSource:
    """A kernel's IR, for those who analyse or change it. `key` is as `pipeline.build` takes it."""

    key: str
    read: Callable[[], Kernel]  # a fresh copy
    compiled: CompiledByTriton | None = None


class Executable:
    """A compiled kernel of any language, ready to be launched.

    `build` compiles the kernel for a target: `target` itself, or a variant that some launch's arguments need.

    `constants` gives what a report should say of the values that were fixed at compile time, given the arguments.
    """

    def __init__(
        self,
        description: Description,
        parameters: list[Parameter],
        target: Target,
        build: Callable[[Target], tuple[bytes, Description]],
        constants: Callable[[Sequence[Any]], dict[str, str]],
        source: KernelSource | None = None,
        residents: int = 0,
    ) -> None:
        self._residents = residents
        self.source, self.parameters = source, parameters
        self.description, self.target, self._build, self.constants = description, target, build, constants
        self.packer = Packer(parameters, description, Tool.ASAN in target.tool)
        self._loaded: dict[KernelVariant, LoadedKernel] = {}
        self._repeats = Repeats()
        root = description.functions[-1] if description.functions else None
        self.label = f"{description.name} ({root.file if root else ''}:{root.line if root else 0})"

    def derive(self, name: object, read: Callable[[], Kernel]) -> Executable:
        """A changed kernel with the same parameters. The `repr` of `name` must tell it from other changes.

        Under `all` it has only asan's checks, since its races need not be the original's.
        """
        assert self.source
        build = partial(pipeline.build, self.description.name, keys.digest(self.source.key, name), read)
        target = replace(self.target, tool=self.target.tool & Tool.ASAN or self.target.tool)
        return Executable(build(target)[1], self.parameters, target, build, self.constants)

    def with_recording(self, name: object, read: Callable[[], Kernel]) -> Executable:
        """Like `derive`, for a kernel that only shows more of its values, and so keeps every check."""
        assert self.source
        source = replace(self.source, key=keys.digest(self.source.key, name), read=read)
        build = partial(pipeline.build, self.description.name, source.key, read)
        description = build(self.target)[1]
        return Executable(description, self.parameters, self.target, build, self.constants, source, self._residents)

    def facts_of(self, grid: Grid, arguments: Sequence[Any], variant: Description | None = None) -> LaunchFacts:
        tensors = [tensor_facts(tensor.name, tensor.get(arguments)) for tensor in self.packer.tensors]
        return LaunchFacts(variant or self.description, grid, tensors, self.constants(arguments))

    @cached_property
    def grid_limits(self) -> Grid:
        return grid_limits(self.target.numerics.arch, self.target.numerics.warps)

    def check_grid(self, grid: Grid) -> None:
        """Raises where a GPU would. Triton launches only a grid whose extents have a positive product."""
        (x, y, z), (most_x, most_y, most_z) = grid, self.grid_limits
        if not (0 < x <= most_x and 0 < y <= most_y and 0 < z <= most_z) and x * y * z > 0:
            limits = f"{platform_of(self.target.numerics.arch)}'s limits, 1 to {self.grid_limits}"
            message = f"the grid {grid} of {self.description.name} is outside {limits}"
            events.refuse_grid(Launch(self, grid, ()), RuntimeError(message))

    def _load(self, variant: KernelVariant) -> LoadedKernel:
        if variant not in self._loaded:
            code, description = self._build(replace(self.target, variant=variant))
            self._loaded[variant] = LoadedKernel(code, description, self.target.tool, self._residents)
        return self._loaded[variant]

    def launch(self, grid: Grid, arguments: Sequence[Any], stream: int | None = None) -> None:
        if grid[0] <= 0 or grid[1] <= 0 or grid[2] <= 0:
            self.packer.pack(arguments)  # its outputs are still this kernel's to write
            return
        events.wake()
        if dispatch := events.route.first:
            dispatch(Launch(self, grid, arguments, stream))
        else:
            self.run(grid, arguments)

    def run(self, grid: Grid, arguments: Sequence[Any], part: PartialRun | None = None) -> None:
        """Runs the launch itself, which no interposer sees."""
        words, unwritten = self.packer.pack(arguments)
        variant = KernelVariant(unwritten) if unwritten else PLAIN
        kernel = self._loaded.get(variant) or self._load(variant)
        with _turn:
            if self.target.tool and not part:
                recorder.count_launch(self.label)
            if self._execute(kernel, grid, words, arguments, part):
                self._replay(variant._replace(replay=True), grid, words, arguments, part)

    def _replay(
        self, variant: KernelVariant, grid: Grid, words: list[int], arguments: Sequence[Any], part: PartialRun | None
    ) -> None:
        from triton_san.launch.tape.following import follow_replayed

        def replay(build: Executable, part: PartialRun | None, follow: Follow | None = None) -> None:
            build._execute(build._load(variant), grid, words, arguments, part, follow)

        replay(self, part, None if part else partial(follow_replayed, self, replay))

    def _execute(
        self,
        kernel: LoadedKernel,
        grid: Grid,
        words: list[int],
        arguments: Sequence[Any],
        part: PartialRun | None,
        follow: Follow | None = None,
    ) -> bool:
        """Returns whether a check asks for a replay."""
        packed = _packing(len(words))(kernel.address, *grid, *(part.programs if part else _ALL_PROGRAMS), *words)
        library = runtime.library()
        status, needs_replay = None, False
        try:
            status = library.launch(packed)
        finally:  # Ctrl-C may come before the status is in hand
            try:
                if status != _CLEAN or self.target.instrument_all:
                    needs_replay = self._supervise(status, kernel, grid, arguments, part, follow)
            finally:
                kernel.coverage.collect()
        return needs_replay

    def _supervise(
        self,
        status: int | None,
        kernel: LoadedKernel,
        grid: Grid,
        arguments: Sequence[Any],
        part: PartialRun | None,
        follow: Follow | None,
    ) -> bool:
        library, faults, key = runtime.library(), None, None
        storages = self.packer.storages(arguments)
        if status == Status.FAULTY and not (part or self.target.instrument_all):
            faults = library.take_faults()
            key = self._repeats.key(kernel, faults, storages)
            if (known := self._repeats.count_again(key)) is not None:
                library.release()
                events.faults_found.emit(kernel.description, known, storages)
                return False
        supervisor = LaunchSupervisor(self, self.facts_of(grid, arguments, kernel.description), part, follow)
        with recorder.tally() as tally:
            supervisor.finish(is_interrupted=status is None, taken=faults)
        events.faults_found.emit(kernel.description, supervisor.last_faults, storages)
        if supervisor.needs_replay():
            return True
        self._repeats.remember(key, tally, supervisor.last_faults)
        return False
