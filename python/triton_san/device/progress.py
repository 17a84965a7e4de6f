"""Notes which streams have work that the host has not waited for, so that `query` and `elapsed_time` can tell.

Seeing every operation is slow. So this starts when an event is recorded, and ends some operations later, by when a GPU
has reached the event. It stays on while `torch.cuda.set_sync_debug_mode` asks for every wait to be seen.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from triton_san.device import operations, streams
from triton_san.launch import events
from triton_san.process import state
from triton_san.process.selection import selection

_ALLOWANCE = 200  # of operations and launches


@dataclass
class _Budget:
    left: int = 0


_budget = _Budget()


def follow() -> None:
    _budget.left = _ALLOWANCE
    operations.interpose(operations.OperationStage.PROGRESS, _see_operation)
    events.interpose(events.LaunchStage.STREAMS, _see_launch)


def _stop() -> None:
    operations.withdraw(_see_operation)
    events.withdraw(_see_launch)


def _spend() -> None:
    _budget.left -= 1
    if _budget.left < 0 and not streams.sync_debug.level:
        _stop()


def _see_operation(operation: operations.DeviceOperation, proceed: Callable[[], Any]) -> Any:
    if operation.queue and operation.uses:
        operation.queue.stamp()
    _spend()
    return proceed()


def _see_launch(launch: events.Launch, proceed: events.Proceed) -> None:
    streams.queue_of(selection.device, launch.stream).stamp()
    _spend()
    proceed(launch)


def install() -> None:
    streams.progress_wanted.listen(follow)
    state.on_reset(_stop)
