"""Runs each node of a backward pass on the stream of its forward op and the device of its gradients, as torch does.

Torch orders a node after those that feed it, and the caller's stream after them all. Here each waits for whichever
ran before it. That is more order than a GPU has, so it can hide a race inside one pass, and never invents one.
"""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import torch

from triton_san import settings
from triton_san.device import streams
from triton_san.device.residence import mark_of, put_storage
from triton_san.hooks.arguments import storage_of, tensors_in
from triton_san.hooks.backward import BackwardPass
from triton_san.hooks.storages import Place
from triton_san.process.selection import selection

_FOR_A_LEAF = (1 << 64) - 1  # the sequence number of every node that adds to a `.grad`


def _switch(device: int, handles: Mapping[int, int]) -> None:
    before = streams.queue_of(selection.device)
    selection.device = device
    streams.choose_streams(handles)
    streams.wait_for(streams.queue_of(device), before)


def _storages_of(values: Iterable[Any]) -> list[Any]:
    with torch._C.DisableTorchFunction():
        return [storage for tensor in tensors_in(values) if (storage := storage_of(tensor)) is not None]


def _enter_node(handles: Mapping[int, int], gradients: Iterable[Any]) -> None:
    marks = map(mark_of, _storages_of(gradients))
    _switch(next((mark.device for mark in marks if mark and mark.device is not None), selection.device), handles)


def _leave_node(gradients: tuple[Any, ...], _: Any) -> None:
    for storage in _storages_of(gradients):
        if not mark_of(storage):
            put_storage(storage, Place(selection.device, is_guess=True))


def place_nodes(running: BackwardPass) -> None:
    """Has each node of a pass switch to its stream and device, and the caller's restored at the end."""
    has_several_devices = settings.current().devices > 1
    if not (streams.switches.log or has_several_devices):
        return
    log = list(streams.switches.log)
    for node in (node for node in running.nodes if node._sequence_nr() != _FOR_A_LEAF):
        after = bisect_right(log, node._sequence_nr(), key=itemgetter(0))
        handles = log[after - 1][1] if after else selection.streams
        running.hook(node, partial(_enter_node, handles), _leave_node if has_several_devices else None)
    running.at_end.callback(_switch, selection.device, selection.streams)
    _enter_node(selection.streams, running.roots)
