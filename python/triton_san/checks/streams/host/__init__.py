"""Decides when work is recorded, so that a program with one stream and no pinned memory pays little.

A second stream may race with work from before it was made. So the start of a program or a test is recorded in any case,
as far as an allowance goes. If a stream is made later than that, and doesn't wait for the work that went unrecorded,
the report says "not checked".
"""

import weakref
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch

from triton_san import settings
from triton_san.checks.streams.host import races
from triton_san.device import operations, residence, streams
from triton_san.hooks import calls
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.hooks.calls import CallStage, Function, Rule
from triton_san.launch import events
from triton_san.process import state

_ALLOWANCE = 1000  # of operators and launches
_AFTER_A_WAIT = 32
_LAUNCHES_OF_A_KERNEL = 3  # recording one costs in proportion to its size


@dataclass
class _Watch:
    is_on: bool = False
    left: int = _ALLOWANCE
    launches: Counter[str] = field(default_factory=Counter)  # by kernel
    # The live streams and pinned storages, by id
    reasons: weakref.WeakValueDictionary[int, Any] = field(default_factory=weakref.WeakValueDictionary)
    has_gap: bool = False  # work has gone unrecorded since the host last waited for everything


_watch = _Watch()


def _start() -> None:
    if not _watch.is_on:
        _watch.is_on = True
        if _watch.has_gap:
            races.note_gap()
        events.interpose(events.LaunchStage.STREAMS, _see_launch)
        operations.interpose(operations.OperationStage.STREAMS, _see_operation)


def _stop() -> None:
    _watch.is_on, _watch.has_gap = False, True
    events.withdraw(_see_launch)
    operations.withdraw(_see_operation)
    races.forget_history()


def _spend() -> None:
    _watch.left -= 1
    if _watch.left < 0 and not _watch.reasons and not races.is_other_stream_busy():
        _stop()


def _see_launch(launch: events.Launch, proceed: events.Proceed) -> None:
    _watch.launches[launch.executable.label] += 1
    if (
        _watch.reasons
        or _watch.launches[launch.executable.label] <= _LAUNCHES_OF_A_KERNEL
        or races.is_other_stream_busy(launch.stream)
    ):
        races.watch_launch(launch, proceed)
    else:
        proceed(launch)
        races.note_gap()
    _spend()


def _see_operation(operation: operations.DeviceOperation, proceed: Any) -> Any:
    result = races.watch_operation(operation, proceed)
    _spend()
    return result


def _add_reason(reason: Any) -> None:
    _watch.reasons[id(reason)] = reason
    _start()


def _note_device_use() -> None:
    if _watch.left > 0:
        _start()


def _note_full_wait() -> None:
    """Records a little again, so that a program which waits and then makes a stream has no gap."""
    _watch.has_gap, _watch.left = False, max(_watch.left, _AFTER_A_WAIT)
    _start()


def _renew_allowance() -> None:
    _watch.left = _ALLOWANCE
    _watch.launches.clear()


def _reset() -> None:
    _stop()
    vars(_watch).update(vars(_Watch()))


def _record_stream(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    races.record_stream(*args, *kwargs.values())
    return rule(function, args, kwargs)


def install() -> None:
    if not settings.current().cuda:
        return
    streams.stream_made.listen(_add_reason)
    streams.device_awaited.listen(_note_full_wait)
    residence.pinned.listen(_add_reason)
    residence.pinned.listen(races.note_pinning)
    streams.cache_emptied.listen(races.forget_releases)
    operations.upload_coming.listen(_note_device_use)
    operations.download_coming.listen(_start)
    state.test_began.listen(_renew_allowance)
    state.on_reset(_reset)
    calls.subscribe(CallStage.CHECKS, _record_stream, [torch.Tensor.record_stream])
