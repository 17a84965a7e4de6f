"""Finds the autotuned kernels whose configs disagree. On a GPU, the fastest config would then decide the result.

Each config's outputs are compared with the first one's. Only where they differ by more than the output's type explains
do both launches run again, in float64, which tells a fault from rounding.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from triton_san import settings
from triton_san.checks.agreement.host.outputs import ConfigRun
from triton_san.hooks.unseen import unseen
from triton_san.launch import events, tuning
from triton_san.launch.trials import Snapshot
from triton_san.launch.writes import written_by
from triton_san.process.state import resettable
from triton_san.report.recorder import autotune_config


class _Watches(threading.local):
    def __init__(self) -> None:
        self.open: list[_ConfigWatch] = []


_watches = resettable(_Watches())


class _ConfigWatch:
    """Follows one tuner's launches."""

    def __init__(self, tuner: Any) -> None:
        self.tuner, self.is_over = tuner, False  # it is once it has a finding, or once a fault has spoilt the outputs
        self._first: ConfigRun | None = None

    def _is_tuners(self, launch: events.Launch) -> bool:
        functions = launch.executable.description.functions
        is_own = bool(functions) and functions[-1].name == self.tuner.base_fn.__name__
        return is_own and self in _watches.open and bool(launch.executable.target.tool)

    def see(self, launch: events.Launch, proceed: events.Proceed) -> None:
        if self.is_over or not self._is_tuners(launch):
            return proceed(launch)
        storages = [one.storage for one in written_by(launch)]
        run = ConfigRun(launch, autotune_config.get(), Snapshot(storages=storages))
        proceed(launch)
        if self._first is None:
            self._first, run.after = run, Snapshot(storages=storages)
        elif not self.is_over and run.config != self._first.config:
            with unseen():
                suspects = self._first.differing_outputs(run)
            if suspects:
                from triton_san.checks.agreement.host.judging import judge

                self.is_over = judge(self._first, run, suspects)


def _see_faults(description: Any, faults: Any, storages: Any) -> None:
    for watch in _watches.open if faults else ():
        watch.is_over = True


@contextmanager
def _watching(tuner: Any) -> Iterator[None]:
    _watches.open.append(watch := _ConfigWatch(tuner))
    events.interpose(events.LaunchStage.WIDE, watch.see)
    try:
        yield
    finally:
        events.withdraw(watch.see)
        _watches.open.remove(watch)


def _see_tuning(call: Any, until_launched: ExitStack) -> None:
    is_watched = any(watch.tuner is call.tuner for watch in _watches.open)  # a subclass's `run` may call Triton's
    if settings.current().autotune == "all" and not is_watched:
        until_launched.enter_context(_watching(call.tuner))


def install() -> None:
    tuning.tuning_began.listen(_see_tuning)
    events.faults_found.listen(_see_faults)
