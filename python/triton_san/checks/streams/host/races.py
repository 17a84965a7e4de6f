"""Finds `stream-race`: compares each launch and each of torch's operations with the work that may be in flight."""

from __future__ import annotations

import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from triton_san.checks.streams.host import extents
from triton_san.checks.streams.host.extents import Extents
from triton_san.checks.streams.host.history import History, Rival, StreamAccess
from triton_san.checks.streams.host.touches import SiteTouch, touches_of
from triton_san.checks.streams.wording import Party, race_finding, reuse_finding
from triton_san.device import effects, operations, streams
from triton_san.device.operations import DeviceOperation
from triton_san.device.order import Mark, Queue
from triton_san.device.residence import is_pinned, mark_of, place_of
from triton_san.diagnosis.facts import access_of
from triton_san.diagnosis.source import frames_of
from triton_san.hooks import lifetimes
from triton_san.hooks.arguments import storage_of
from triton_san.hooks.effects import effects_of
from triton_san.hooks.storages import Slot, peek
from triton_san.launch import events
from triton_san.launch.arguments import as_tensor, tensor_facts
from triton_san.process.callers import user_frame, user_stack
from triton_san.process.selection import DEFAULT_STREAM, selection
from triton_san.process.state import resettable
from triton_san.report.finding import Finding, Frame, Site
from triton_san.report.recorder import recorder
from triton_san.report.text import place

_HISTORY: Slot[History] = Slot("history")
_LARGEST_SMALL_BLOCK = 1 << 20  # torch's allocator keeps small blocks and large ones apart

_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


@dataclass(frozen=True)
class _Release:
    """The freeing of a storage that another stream may still use."""

    stack: list[Frame]
    user: Rival


# By the queue that may reuse the memory, and whether the block is small. One is kept for each pair of places.
_releases: dict[tuple[Queue, bool], dict[Hashable, _Release]] = resettable(defaultdict(dict))
_pinned_releases: dict[int, dict[Hashable, _Release]] = resettable(defaultdict(dict))  # by `_pinned_size`
_tracked: weakref.WeakSet[Any] = resettable(weakref.WeakSet())
_gaps: dict[Queue, int] = resettable({})  # the stamp of the latest unrecorded work on each queue


def _party(access: StreamAccess) -> Party:
    name, variable = (access.queue.name, access.queue.variable) if access.queue else (None, None)
    return Party(access.what, access.site(), name, variable, access.kernel, access.launched_at)


def _note_release(history: History) -> None:
    """A finalizer, which may run in the middle of anything."""
    if history.is_pinned:
        rivals = list(history.unordered(None))
        # Torch holds a pinned block back until its own copies are done, and so whatever came before them.
        copies = [one for one in rivals if not one.access.kernel]
        for rival in (one for one in rivals if one.access.kernel):
            if not any(copy.stamp >= rival.stamp and copy.access.queue is rival.access.queue for copy in copies):
                _pinned_releases[_pinned_size(history.size)][user_frame(), rival.access.source] = _Release(
                    user_stack(), rival
                )
    for rival in list(history.unordered(history.home)) if history.home else ():
        # A backward pass records the streams of its gradients itself.
        if history.home and rival.access.queue not in history.shared_with and not rival.access.in_backward:
            releases = _releases[history.home, history.size <= _LARGEST_SMALL_BLOCK]
            releases[user_frame(), rival.access.queue, rival.access.source] = _Release(user_stack(), rival)


def _note_allocation(storage: Any, queue: Queue) -> None:
    """Reports the early releases on a queue. Each is harmless until the queue allocates, and a wait may come first."""
    _history_of(storage, queue)
    for release in _releases.pop((queue, storage.nbytes() <= _LARGEST_SMALL_BLOCK), {}).values():
        if not release.user.precedes(queue):
            freer = Party("", Site("write", None, [], release.stack), queue.name, queue.variable)
            recorder.report(reuse_finding(freer, _party(release.user.access), user_frame()))


def _pinned_size(size: int) -> int:
    """Torch reuses a pinned block for any request that rounds up to the same power of two."""
    return (size - 1).bit_length()


def note_pinning(storage: Any) -> None:
    """Reports the pinned blocks that were freed under a kernel, and that this allocation may be given."""
    for release in _pinned_releases.pop(_pinned_size(storage.nbytes()), {}).values():
        if not release.user.precedes(None):
            freer = Party("", Site("write", None, [], release.stack), None, None)
            recorder.report(reuse_finding(freer, _party(release.user.access), user_frame()))
    _history_of(storage, None).is_pinned = True


def forget_releases() -> None:
    """Memory that has gone back to the driver is not handed out again while it is in use."""
    _releases.clear()


def _history_of(storage: Any, home: Queue | None) -> History:
    if not (history := _HISTORY.get(storage)) or storage not in _tracked:
        is_reused = not (is_pinned(storage) or peek(storage).graph_pool)
        _HISTORY.set(storage, history := History(home if is_reused else None, storage.nbytes()))
        weakref.finalize(storage, _note_release, history).atexit = False
        _tracked.add(storage)
    return history


def _default_queue(storage: Any) -> Queue:
    where = mark_of(storage)
    return streams.queue_of(selection.device if not where or where.device is None else where.device, DEFAULT_STREAM)


def record_stream(tensor: Tensor, stream: streams.Stream) -> None:
    if operations.has_memory(tensor):
        _history_of(storage := storage_of(tensor), _default_queue(storage)).shared_with.add(stream.queue)


def _is_shared_with_streams(storage: Any) -> bool:
    """A copy from pageable memory has read it by the time its call returns."""
    where = mark_of(storage)
    return not where or where.device is not None or is_pinned(storage)


def _explain(access: StreamAccess, rival: Rival, name: str | None, tensor: Tensor | None, storage: Any) -> Finding:
    earlier = _party(rival.access)
    facts = tensor_facts(name or earlier.site.argument or "tensor", tensor)
    allocated_at = lifetimes.allocated_at(storage)
    notes = [f"the tensor was allocated at {place(allocated_at)}"] if allocated_at else []
    assert rival.access.queue
    awaited_at = access.queue.awaited.get(rival.access.queue) if access.queue else None
    return race_finding(_party(access), earlier, facts.element_at(rival.address), notes, awaited_at)


def _compare(
    access: StreamAccess, storage: Any, touched: Extents, tensor: Tensor | None, name: str | None = None
) -> Iterator[tuple[Rival, Finding]]:
    """Adds the access to the storage's history, and gives what it races with."""
    # A tensor from out of our sight was probably allocated by whoever writes it first.
    is_unseen = access.writes and not lifetimes.allocated_at(storage)
    history = _history_of(storage, access.queue if is_unseen else _default_queue(storage))
    for queue, stamp in list(_gaps.items()) if access.queue and history.home is not access.queue else ():
        if access.queue and access.queue.device == queue.device and not queue.precedes(stamp, access.queue):
            del _gaps[queue]
            recorder.note_unchecked(
                f"races of {access.queue.name} with earlier work on {queue.name}, which it may not have waited for: "
                "too much work came before the program made a second stream, and some went unrecorded"
            )
    for rival in list(history.unordered(access.queue, touched)):
        if rival.access.conflicts_with(access):
            yield rival, _explain(access, rival, name, tensor, storage)
    if access.queue:
        history.add(access, touched)


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _extents_of(operation: DeviceOperation, use: effects.TensorUse) -> Extents | None:
    tensor, size = use.tensor, use.tensor.element_size()
    begin = storage_of(tensor).data_ptr()
    if use.is_picked:
        starts, run = effects.picked_runs(operation.name, operation.named, tensor)
        return extents.of_elements(begin + starts.flatten().numpy() * size, run * size) if starts.numel() else None
    data = begin + tensor.storage_offset() * size
    if not tensor.numel():
        return None
    if tensor.is_contiguous():
        return Extents(data, data + tensor.numel() * size)
    return extents.of_view(data, size, tuple(tensor.shape), tensor.stride())


def _report_unless_awaited(rival: Rival, finding: Finding) -> None:
    if not rival.precedes(None):
        recorder.report(finding)


def watch_operation(operation: DeviceOperation, proceed: Callable[[], Any]) -> Any:
    result, queue = proceed(), operation.queue
    with _lock, torch._C.DisableTorchFunction():
        uses = [use for use in operation.uses if _is_shared_with_streams(storage_of(use.tensor))]
        for tensor in operation.fresh_results(result) if queue else ():
            if (device := place_of(tensor).device) is not None:
                _note_allocation(storage_of(tensor), streams.queue_of(device))
            else:
                _history_of(storage_of(tensor), None)  # the result of a non-blocking copy is about to be pinned
            uses += [effects.TensorUse(tensor, writes=True)] * (not effects_of(operation.operator).only_allocates)
        stack = (operation.stack or user_stack()) if uses else []
        for use in uses:
            if touched := _extents_of(operation, use):
                site = partial(Site, "write" if use.writes else "read", None, [], stack)
                source, what = (*stack[:1], use.writes), f"torch's `{operation.name}`"
                access = StreamAccess(queue, source, what, use.writes, site, in_backward=_is_in_backward())
                for rival, finding in _compare(access, storage_of(use.tensor), touched, use.tensor):
                    if operation.lends_memory and not queue:  # the wait may still come before the array is read
                        weakref.finalize(result, _report_unless_awaited, rival, finding)
                    else:
                        recorder.report(finding)
    return result


def _kernel_site(executable: Any, number: int, argument: str | None) -> Site:
    site, functions = executable.description.sites[number], executable.description.functions
    return Site(access_of(site), argument, [], frames_of(site.stack, functions))


def _targets(launch: events.Launch, touch: SiteTouch) -> Iterator[tuple[Any, Extents, Tensor | None, str | None]]:
    """The storages that a site's bytes lie in. A pointer that was made from an integer may lead to several."""
    parameter = launch.executable.packer.tensors[touch.origin] if touch.origin >= 0 else None
    tensor = as_tensor(parameter.get(launch.arguments)) if parameter else None
    if parameter and tensor is not None:
        if _is_shared_with_streams(storage := storage_of(tensor)):
            yield storage, Extents.of_sorted(touch.rows), tensor, parameter.name
        return
    for storage in {*_tracked, *lifetimes.with_address_taken()}:
        rows = touch.rows.clip(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        if len(rows := rows[rows[:, 0] < rows[:, 1]]) and _is_shared_with_streams(storage):
            yield storage, Extents.of_sorted(rows), None, None


def _acquire(queue: Queue, storage: Any, touched: Extents) -> None:
    """Orders a queue after the kernels that released what it acquires, as through a flag or a lock."""
    for rival in list(history.unordered(queue, touched)) if (history := _HISTORY.get(storage)) else ():
        if rival.access.releases and (other := rival.access.queue):
            other.mark()  # its later work is not covered
            queue.wait(Mark(other, {other: rival.stamp}, None))


def watch_launch(launch: events.Launch, proceed: events.Proceed) -> None:
    executable, queue = launch.executable, streams.queue_of(selection.device, launch.stream)
    with _lock:
        touches = touches_of(partial(proceed, launch))
        if not executable.target.tool:
            return
        name, sites, launched_at = executable.description.name, executable.description.sites, user_frame()
        with torch._C.DisableTorchFunction():
            found = [(touch.site, *target) for touch in touches for target in _targets(launch, touch)]
            for number, storage, touched, *_ in found:
                if sites[number].traits.acquires and sites[number].traits.observes:
                    _acquire(queue, storage, touched)
            for number, storage, touched, tensor, argument in found:
                traits, site = sites[number].traits, partial(_kernel_site, executable, number, argument)
                access = StreamAccess(
                    queue,
                    (executable, number, argument),
                    f"`{name}`",
                    bool(traits.writes),
                    site,
                    name,
                    launched_at,
                    bool(traits.atomic),
                    bool(traits.releases),
                    _is_in_backward(),
                )
                for _, finding in _compare(access, storage, touched, tensor, argument):
                    recorder.report(finding)


def note_gap() -> None:
    """Notes that the current device's default stream has been given work that went unrecorded."""
    queue = streams.queue_of(selection.device, DEFAULT_STREAM)
    _gaps[queue] = queue.stamp()


def is_other_stream_busy(launching_on: int | None = None) -> bool:
    """Whether a stream other than a default one has work that the host has not waited for, or is about to."""
    queues = (queue for queue in streams.all_queues() if queue.handle != DEFAULT_STREAM)
    return bool(launching_on or selection.streams) or any(queue.worked > queue.finished for queue in queues)


def forget_history() -> None:
    """Forgets all recorded work, since the host may wait for it unseen from now on."""
    _tracked.clear()
    _pinned_releases.clear()
    forget_releases()
