"""Decides when `races` is on, so that a program with one stream and no pinned memory doesn't even import it.

A second stream may race with work from before it was made. So the watch begins as soon as a device tensor is made by
code from a file that makes streams. It ends when the host has waited for everything, and no such reason is left.
"""

import weakref
from typing import Any

import torch

from triton_san.host.cuda import operations, order, residence, streams
from triton_san.host.cuda.mentions import Mention
from triton_san.host.interception import Function, rule

_MAKES_STREAMS = Mention(r"\bStream\(")

_reasons: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # streams and pinned storages
_is_on = False


def _start() -> None:
    global _is_on
    from triton_san.host.cuda import races

    if not _is_on:
        _is_on = True
        races.start()


def _add_reason(reason: Any) -> None:
    _reasons[id(reason)] = reason
    _start()


def _look_ahead() -> None:
    if not _is_on and _MAKES_STREAMS.is_in_callers():
        _start()


def _stop_if_idle() -> None:
    global _is_on
    is_idle = _is_on and not _reasons and all(queue.worked <= queue.finished for queue in streams.all_queues())
    if is_idle and not _MAKES_STREAMS.is_in_callers():
        from triton_san.host.cuda import races

        _is_on = False
        races.stop()


def _record_stream(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    from triton_san.host.cuda import races

    races.record_stream(*args, *kwargs.values())


def install() -> None:
    streams.stream_watchers.append(_add_reason)
    residence.pin_watchers.append(_add_reason)
    operations.device_watchers.append(_look_ahead)
    operations.download_watchers.append(_start)
    order.wait_watchers.append(_stop_if_idle)
    rule(torch.Tensor.record_stream)(_record_stream)
