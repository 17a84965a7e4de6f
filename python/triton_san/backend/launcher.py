"""Launches a kernel, and hands what the runtime found to the recorder."""

import json
import operator
import os
import struct
import threading
from collections.abc import Sequence
from typing import Any

from triton_san import settings
from triton_san.abi import Checks, Status
from triton_san.backend import pipeline, runtime
from triton_san.backend.arguments import Packer, flatten
from triton_san.backend.loader import LoadedKernel
from triton_san.backend.progress import Progress
from triton_san.description import Description
from triton_san.report.recorder import recorder

_GRID_LIMITS = (2**31 - 1, 65535, 65535)

_turn = threading.Lock()  # launches from several threads take turns, as on one stream


def _renew_lock() -> None:
    global _turn
    _turn = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        description = Description.from_json(metadata.description)
        self.source, self.metadata = source, metadata
        self.checks = pipeline.checks_for(description.name)
        self.packer = Packer(flatten(source, len(description.parameters)), description, self.checks == Checks.ADDRESS)
        self.description = description
        self.variants: dict[tuple[int, ...], LoadedKernel] = {}
        root = description.functions[-1] if description.functions else {"file": "", "line": 0}
        self.label = f"{description.name} ({root['file']}:{root['line']})"

    def _load(self, code: bytes, unwritten: tuple[int, ...]) -> LoadedKernel:
        description = self.description
        if unwritten:
            code, description = pipeline.build_variant(self.metadata, frozenset(unwritten))
        self.variants[unwritten] = LoadedKernel(code, description, self.checks)
        return self.variants[unwritten]

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: Any,
        code: bytes,
        packed: Any,
        launch_metadata: Any,
        on_enter: Any,
        on_exit: Any,
        *arguments: Any,
    ) -> None:
        grid = operator.index(x), operator.index(y), operator.index(z)
        if min(grid) < 0 or any(map(operator.gt, grid, _GRID_LIMITS)):
            raise RuntimeError(
                f"the grid {grid} of {self.description.name} is outside CUDA's limits, 0 to {_GRID_LIMITS}"
            )
        if on_enter:
            on_enter(launch_metadata)
        if 0 not in grid:
            self._run(grid, code, arguments)
        if on_exit:
            on_exit(launch_metadata)

    def _run(self, grid: tuple[int, int, int], code: bytes, arguments: Sequence[Any]) -> None:
        words, found = self.packer.pack(arguments)
        unwritten = tuple(found)
        kernel = self.variants.get(unwritten) or self._load(code, unwritten)
        packed = struct.pack(f"{len(words) + 4}Q", kernel.address, *grid, *words)
        library = runtime.library()
        with _turn:
            if self.checks:
                recorder.count_launch(self.label)
            status = None
            try:
                status = library.launch(packed)
            finally:  # Ctrl-C may come before the status is in hand
                status = library.status() if status is None else status
                if status != Status.CLEAN or self.description.accessors:
                    self._see_through(status, kernel, grid, arguments)

    def _see_through(
        self, status: int, kernel: LoadedKernel, grid: tuple[int, int, int], arguments: Sequence[Any]
    ) -> None:
        """Deals with a launch that is long, or faulty, or both."""
        from triton_san.backend.diagnosis import Launch, explain, settle_live_reports, with_implied, without_echoes

        library = runtime.library()
        launch = Launch.of(kernel.description, grid, self.source, self.packer.tensors, arguments)
        is_watched = self.checks or not settings.current().tool
        halts = False

        def report() -> None:
            nonlocal halts
            faults = with_implied(launch, without_echoes(json.loads(library.take_faults())))
            if library.status() != Status.PAUSED:
                settle_live_reports(launch, faults)
            for fault in faults if is_watched else ():
                halts |= recorder.submit(*explain(launch, fault))

        try:
            with Progress(self.description.name) as progress:
                while status == Status.PAUSED and not halts:
                    report()
                    progress.show(f"{library.programs_started()} of {grid[0] * grid[1] * grid[2]} programs started")
                    status = library.resume()
        finally:
            library.cancel()
            while library.status() == Status.PAUSED:
                library.resume()
            try:
                report()
            finally:
                library.release()
        if halts:
            recorder.halt()
