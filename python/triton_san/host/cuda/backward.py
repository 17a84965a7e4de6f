"""Runs each node of a backward pass on the stream of its forward op and the device of its gradients, as torch does.

Torch orders a node after those that feed it, and the caller's stream after them all. Here each waits for whichever
ran before it. That is more order than a GPU has, so it can hide a race inside one pass, and never invents one.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import torch

from triton_san import settings
from triton_san.host.cuda import streams
from triton_san.host.cuda.residence import Place, mark_of, put_storage, tensors_in
from triton_san.host.interception import Function, storage_of
from triton_san.patching import Patches
from triton_san.process.selection import selection

_FOR_A_LEAF = (1 << 64) - 1  # the sequence number of every node that adds to a `.grad`

patches = Patches()


def _nodes(roots: Iterable[Any]) -> Iterator[Any]:
    seen, pending = set(), [root.grad_fn if hasattr(root, "grad_fn") else root.node for root in roots]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += (following for following, _ in node.next_functions)
            if node._sequence_nr() != _FOR_A_LEAF:
                yield node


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


@patches.wrap("torch.autograd:_engine_run_backward", "run each node on its forward op's stream and device")
def _run_backward(stock: Function, roots: tuple[Any, ...], *args: Any, **options: Any) -> Any:
    has_several_devices = settings.current().devices > 1
    if not (streams.switches.log or has_several_devices):
        return stock(roots, *args, **options)
    log, caller, hooks = list(streams.switches.log), (selection.device, selection.streams), []
    for node in _nodes(roots):
        after = bisect_right(log, node._sequence_nr(), key=itemgetter(0))
        handles = log[after - 1][1] if after else selection.streams
        hooks.append(node.register_prehook(partial(_enter_node, handles)))
        if has_several_devices:
            hooks.append(node.register_hook(_leave_node))
    try:
        _enter_node(selection.streams, roots)
        return stock(roots, *args, **options)
    finally:
        for hook in hooks:
            hook.remove()
        _switch(*caller)
