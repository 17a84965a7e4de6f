"""Shows torch's operations to the features that need them: on which queue each runs, and what it touches.

They are seen only inside the program's calls into torch, and only while a feature has interposed.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import partial
from typing import Any

import torch
from torch import Tensor

from triton_san.device import capture, effects, streams
from triton_san.device.order import Queue
from triton_san.device.residence import is_pinned, mark_of, place_of, put_storage
from triton_san.hooks import backward, calls, operators
from triton_san.hooks.arguments import Args, Kwargs, storage_of, tensors_in
from triton_san.hooks.calls import TORCH_NAMESPACES, TRACED, Function, Rule
from triton_san.hooks.effects import effects_of, has_python_kernel
from triton_san.hooks.storages import Place
from triton_san.process.events import Announcement, Chain
from triton_san.report.finding import Frame

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_COPIES = ("copy_", "_to_copy", "lift_fresh")
_UNPINNED_COPY = "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU tensor is pinned."
_WAITING_NODES = ("ProdBackward0", "ProdBackward1", "CumprodBackward0")
_LENDS_MEMORY = (Tensor.numpy, Tensor.__array__)
_READS_UNSEEN = (Tensor.tolist, Tensor.__repr__, *_LENDS_MEMORY)  # these use no operator
_BUILDS_BESIDE = (Tensor.new_tensor, Tensor.new)
_WAITS_ONLY_ON_A_CPU = (torch.nn.functional.one_hot, torch.quantile, Tensor.quantile)  # they check their input there


@dataclass(frozen=True)
class DeviceOperation:
    """One of torch's operators, or a read by the host, with the queue that does it and the tensors that it uses."""

    name: str
    queue: Queue | None  # None if the host does it
    uses: list[effects.TensorUse]
    operator: Any = None  # None if it is only a read by the host
    args: Args = ()
    kwargs: Kwargs = field(default_factory=dict)
    lends_memory: bool = False  # its result is an array, through which the host reads later
    stack: list[Frame] | None = None  # where it was captured, if this is a replay

    @property
    def named(self) -> Kwargs:
        return effects_of(self.operator).name_arguments(self.args, self.kwargs)

    def fresh_results(self, result: Any) -> list[Tensor]:
        given = {id(storage_of(tensor)) for tensor in tensors_in((*self.args, *self.kwargs.values()))}
        return [
            tensor for tensor in tensors_in((result,)) if has_memory(tensor) and id(storage_of(tensor)) not in given
        ]


Interposer = Callable[[DeviceOperation, Callable[[], Any]], Any]  # calls its second argument to have the operation done

upload_coming: Announcement[[]] = Announcement()  # the program is about to put a tensor on a device
download_coming: Announcement[[]] = Announcement()  # it is about to copy one to the host, without blocking


class OperationStage(IntEnum):
    """The order of the interposers, outermost first."""

    CAPTURE = auto()  # keeps an operation for a graph's replays
    PROGRESS = auto()  # notes that its stream is busy
    STREAMS = auto()  # counts it as work on its stream


def _follow_interposers() -> None:
    if _interposers.handlers:
        calls.subscribe(calls.CallStage.OPERATIONS, _watch_call)
    else:
        calls.unsubscribe(_watch_call)
        for queue in streams.all_queues():
            queue.out_of_sight = queue.mark().ticks[queue]


_interposers: Chain[Interposer] = Chain(_follow_interposers)
interpose, withdraw = _interposers.add, _interposers.remove


class _CallContext(threading.local):
    """What the stand-in knows of the call into torch that this thread is making."""

    goal: Place | None = None  # where the program wants its result
    device: int | None = None  # that of its arguments
    may_wait = True
    is_unseen = False
    forwarded: Any = None  # an operator that has been seen already
    is_running = False  # the program's operator itself, and not an interposer's work around it


_call = _CallContext()


def has_memory(tensor: Tensor) -> bool:
    if type(tensor).__torch_dispatch__ is not operators.PLAIN_DISPATCH or torch._is_functional_tensor(tensor):
        return False
    return (storage := storage_of(tensor)) is not None and storage.nbytes() > 0


def in_memory_order(tensor: Tensor) -> Tensor:
    """Returns a view whose axes go from the largest stride to the smallest."""
    return tensor.permute(sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis)))


def is_dense(tensor: Tensor) -> bool:
    """Whether a tensor's elements fill one block of memory, in any order."""
    return in_memory_order(tensor).is_contiguous()


def _wait_in_backward(running: backward.BackwardPass) -> None:
    """These nodes look for zeros on the host, but not under a dispatch mode."""

    def wait(gradients: Args) -> None:
        with torch._C.DisableTorchFunction():
            devices = {place_of(gradient).device for gradient in tensors_in(gradients)}
        for device in devices:
            if device is not None:
                streams.wait_on_host(streams.queue_of(device), "the gradient of a product")

    for node in running.nodes if _interposers.handlers else ():
        if node.name() in _WAITING_NODES:
            running.hook(node, wait)


backward.pass_began.listen(_wait_in_backward)


def perform(operation: DeviceOperation, run: Callable[[], Any]) -> Any:
    for interposer in reversed(_interposers.handlers):
        run = partial(interposer, operation, run)
    return run()


def _carry_out(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    signature, named = effects_of(operator), effects_of(operator).name_arguments(args, kwargs)
    uses = [use for use in effects.uses_of(signature, named) if has_memory(use.tensor)]
    marks = [(tensor, mark) for tensor in tensors_in(named.values()) if (mark := mark_of(storage_of(tensor)))]
    hosted = [tensor for tensor, mark in marks if mark.device is None]
    devices = [mark.device for _, mark in marks if mark.device is not None]
    if signature.name == "lift_fresh":  # it announces a tensor that was just built from Python's numbers
        home = _call.goal.device if _call.goal else None
        put_storage(storage_of(args[0]), Place(home, is_guess=True))
        uses, hosted, devices = [], [args[0]], []
    elif signature.name == "copy_" and (mark := mark_of(storage_of(args[0]))):
        home = mark.device
    else:
        home = _call.goal.device if _call.goal else devices[0] if devices else None if marks else _call.device
    device = devices[-1] if signature.name in _COPIES and devices else home
    queue = None if device is None else streams.queue_of(device)
    operation = DeviceOperation(signature.name, queue, uses, operator, args, kwargs)

    if queue and signature.name in _COPIES and (hosted or home is None) and args[0].numel():
        # The result of a non-blocking move to the host is pinned.
        is_pageable = not (all(map(is_pinned, map(storage_of, hosted))) if hosted else named.get("non_blocking"))
        # A copy that is not of one dense block goes through a pageable temporary.
        is_pageable |= signature.name == "copy_" and not all(map(is_dense, hosted))
        # A copy out of pageable memory may be left in flight. One into it is complete when the call returns.
        waits = not named.get("non_blocking") or (is_pageable and home is None)
    else:
        is_pageable = bool(queue) and effects.copies_from_host(signature.name, named, hosted)
        waits = bool(queue) and _call.may_wait and (is_pageable or effects.makes_host_wait(operator, named, hosted))
    if queue and queue.capture and is_pageable:
        raise RuntimeError(_UNPINNED_COPY)
    if waits:
        capture.forbid_wait(f"`{signature.name}`", queue)

    # Torch fences a copy between devices on both sides, with their current streams.
    partner = streams.queue_of(home) if home is not None and home != device else None
    if queue and partner:
        streams.wait_for(queue, partner)
    result = perform(operation, partial(_run, operation, Place(home, is_guess=True)))
    _mark_results(operation, result, Place(home, is_guess=True))
    if queue and partner:
        streams.wait_for(partner, queue)
    if queue and waits:
        streams.wait_on_host(queue, f"`{signature.name}`")
    return result


def _run(operation: DeviceOperation, home: Place) -> Any:
    with running(True):
        result = operation.operator(*operation.args, **operation.kwargs)
    _mark_results(operation, result, home)
    return result


@contextmanager
def running(is_running: bool) -> Iterator[None]:
    outer, _call.is_running = _call.is_running, is_running
    try:
        yield
    finally:
        _call.is_running = outer


def is_running() -> bool:
    """Whether one of the program's operators is under way. Torch functions are off then, as for our own calls."""
    return _call.is_running


def _mark_results(operation: DeviceOperation, result: Any, home: Place) -> None:
    for storage in map(storage_of, operation.fresh_results(result)):
        if not mark_of(storage):
            put_storage(storage, home)


def _runs_the_programs_code(operator: Any) -> bool:
    keys = ("CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    return operator.namespace not in TORCH_NAMESPACES and any(has_python_kernel(operator, key) for key in keys)


def _names_real_cuda(kwargs: Kwargs) -> bool:
    """Whether a call names CUDA itself, as only a tracer does when it moves a number to its fake tensors' device."""
    return getattr(kwargs.get("device"), "type", None) == "cuda"


def _see_operator(operator: Any, types: Any, args: Args, kwargs: Kwargs) -> Any:
    if not TRACED.isdisjoint(types) or _names_real_cuda(kwargs):
        return operator(*args, **kwargs)  # no work is done, and these expect their own mode to come next
    if any(kind.__torch_dispatch__ is not operators.PLAIN_DISPATCH for kind in types):
        return NotImplemented  # the subclass goes first, and what it does with plain tensors comes here
    if not isinstance(operator, torch._ops.OpOverload) or _runs_the_programs_code(operator):
        _call.forwarded = operator
        try:
            return operator(*args, **kwargs)
        finally:
            _call.forwarded = None
    with torch._C.DisableTorchFunction():
        if (
            operator.namespace == "aten"
            and effects_of(operator).is_composite
            and not has_python_kernel(operator, "CUDA")
        ):
            with watching():
                return operator._op_dk(_COMPOSITE, *args, **kwargs)
        is_lift = operator is torch.ops.aten.lift_fresh.default and has_memory(args[0])
        if _call.is_unseen or (effects_of(operator).touches_no_elements and not is_lift):
            return operator(*args, **kwargs)
        return _carry_out(operator, args, kwargs)


def watching() -> operators.watching:
    """A context in which this thread's operators are shown to the interposers."""
    return operators.watching(operators.OperatorStage.DEVICE, _see_operator)


@contextmanager
def unseen() -> Iterator[None]:
    """Hides the operators of a block: they are not the program's, or the caller shows them to `perform` itself."""
    outer, _call.is_unseen = _call.is_unseen, True
    try:
        yield
    finally:
        _call.is_unseen = outer


def towards(goal: Place, function: Function, *args: Any, **kwargs: Any) -> Any:
    """Makes a call whose result is meant for `goal`. Torch itself is only ever told of the CPU."""
    if goal.device is not None:
        upload_coming.emit()
    elif kwargs.get("non_blocking"):
        download_coming.emit()
    if not _interposers.handlers:
        return function(*args, **kwargs)
    outer, _call.goal = _call.goal, goal
    try:
        with watching():
            return function(*args, **kwargs)
    finally:
        _call.goal = outer


def read_on_host(name: str, tensor: Tensor, read: Callable[[], Any], lends_memory: bool = False) -> Any:
    """Has `read` count as a blocking copy of the tensor to the host, which uses no operator."""
    if not (_interposers.handlers and has_memory(tensor)):
        return read()
    device = place_of(tensor).device
    queue = None if device is None else streams.queue_of(device)
    if queue:
        capture.forbid_wait(f"`{name}`", queue)
    result = perform(
        DeviceOperation(name, queue, [effects.TensorUse(tensor, writes=False)], lends_memory=lends_memory), read
    )
    if queue:
        streams.wait_on_host(queue, f"`{name}`")
    return result


def _watch_call(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    if function is _call.forwarded:
        _call.forwarded = None
        return rule(function, args, kwargs)
    places = [place_of(tensor) for tensor in tensors_in((*args, *kwargs.values()))]
    if function in _READS_UNSEEN and has_memory(args[0]):
        return read_on_host(
            function.__name__, args[0], partial(rule, function, args, kwargs), function in _LENDS_MEMORY
        )
    outer = _call.goal, _call.device, _call.may_wait
    _call.goal = places[0] if function in _BUILDS_BESIDE else None
    _call.device = next((where.device for where in places if where.device is not None), None)
    counts_classes = function is torch.nn.functional.one_hot and (*args[1:], *kwargs.values(), -1)[0] == -1
    _call.may_wait = counts_classes or function not in _WAITS_ONLY_ON_A_CPU
    try:
        with watching():
            return rule(function, args, kwargs)
    finally:
        _call.goal, _call.device, _call.may_wait = outer
