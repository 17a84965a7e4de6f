"""Runs variants on every core. Those that are likely to be asked for next start while the search awaits one."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

import psutil

from triton_san import settings
from triton_san.explore.engine.outcome import Outcome
from triton_san.explore.engine.variant import Variant
from triton_san.explore.runners.forks import MOST_DELAY, MOST_MEMORY, POLL_SECONDS, Fork

_MOST_AHEAD = 4  # finished outcomes for each core that may wait to be asked for


def usable_cores() -> int:
    """Returns how many forks may run at once. xdist's workers share the cores, and each fork needs its memory."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    fitting = psutil.virtual_memory().available // MOST_MEMORY
    return max(min(settings.current().worker_threads, fitting) // workers, 1)


class ForkPool:
    """`start` forks a process for a variant."""

    def __init__(self, start: Callable[[Variant], Fork], cores: int) -> None:
        self._start, self._cores = start, cores
        self._running: dict[Variant, Fork] = {}
        self.finished: dict[Variant, Outcome] = {}  # and not yet asked for

    def _fill(self, upcoming: Iterable[Variant]) -> None:
        for variant in upcoming:
            if len(self._running) >= self._cores or len(self.finished) >= _MOST_AHEAD * self._cores:
                return
            if variant not in self._running and variant not in self.finished:
                self._running[variant] = self._start(variant)

    def run(self, variant: Variant, upcoming: Iterable[Variant], seconds: float, tick: Callable[[], None]) -> Outcome:
        """Returns a variant's outcome, charged with the time for which it was awaited. That is at most `seconds`."""
        start, waiting = time.monotonic(), iter(upcoming)
        if variant not in self.finished and variant not in self._running:
            self._running[variant] = self._start(variant)
        awaited = self._running.get(variant)
        before = spent = awaited.stopwatch.read() if awaited else 0
        while variant not in self.finished:
            if len(self._running) < self._cores:
                self._fill(waiting)
            select.select(list(self._running.values()), [], [], POLL_SECONDS)
            spent = self._running[variant].stopwatch.read()
            for one, fork in list(self._running.items()):
                if ending := fork.check(is_out_of_time=one == variant and spent - before > seconds):
                    self.finished[one] = self._running.pop(one).finish(ending)
            tick()
        # Forking and reaping take time too.
        return replace(self.finished.pop(variant), seconds=max(spent - before, (time.monotonic() - start) / MOST_DELAY))

    def close(self) -> None:
        """Ends the forks that are still running."""
        while self._running:
            self._running.popitem()[1].abandon()
