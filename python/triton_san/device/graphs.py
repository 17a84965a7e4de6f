"""CUDA graphs. A capture keeps launches and torch's operations as steps, and does none of them; a replay does them."""

from __future__ import annotations

import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from triton_san.device import capture, effects, generators, held, kernels, operations, streams
from triton_san.device.capture import Capture
from triton_san.device.operations import DeviceOperation
from triton_san.device.order import Queue
from triton_san.device.residence import place_of_storage
from triton_san.hooks import calls
from triton_san.hooks.arguments import Args, Kwargs, map_tensors, storage_of, tensors_in
from triton_san.hooks.calls import Function, Rule
from triton_san.hooks.effects import effects_of
from triton_san.hooks.lifetimes import Lifetime
from triton_san.hooks.storages import state_of
from triton_san.launch import events
from triton_san.patching import Patches
from triton_san.process.callers import user_stack
from triton_san.process.events import Announcement
from triton_san.process.selection import DEFAULT_STREAM, selection
from triton_san.process.state import resettable
from triton_san.report.finding import Frame

_CAPTURE_STREAM = 1 << 10  # handles from here on are for streams that no program makes

patches = Patches()
# A replay meets a freed tensor, with this lifetime, in the operation of this name that was captured at this stack.
freed_tensor_replayed: Announcement[[str, list[Frame], Lifetime]] = Announcement()
_pools = itertools.count(1)
# The handle that a replay on one queue uses for what was captured on another
_branches: dict[tuple[Queue, Queue], int] = resettable(defaultdict(itertools.count(_CAPTURE_STREAM + 1).__next__))


def graph_pool_handle() -> tuple[int, int]:
    return 0, next(_pools)


def is_current_stream_capturing() -> bool:
    return streams.queue_of(selection.device).capture is not None


def _replay_launch(launch: events.Launch, queue: Queue) -> None:
    with torch._C.DisableTorchFunction():
        arguments = held.restore(launch.arguments, [])
    launch.executable.launch(launch.grid, arguments, queue.handle)


def _capture_launch(launch: events.Launch, proceed: events.Proceed) -> None:
    queue = streams.queue_of(selection.device, launch.stream)
    if not queue.capture:
        return proceed(launch)
    with torch._C.DisableTorchFunction():
        for storage in filter(None, launch.executable.packer.storages(launch.arguments)):
            place_of_storage(storage)  # the program has seen it, and so may free it
        arguments = held.hold(tuple(launch.arguments), queue.capture.pool)
    return queue.capture.add(queue, partial(_replay_launch, replace(launch, arguments=arguments)))


def _replay_operation(operator: Any, kept: Any, stack: list[Frame], queue: Queue) -> None:
    def run() -> None:
        with kernels.on_device(queue.device):
            result = operator(*args, **kwargs)
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.ScriptObject):  # the work of a collective
                leaf.wait()
        for output, value in zip(outputs, operation.fresh_results(result), strict=True):
            output.copy_(value)

    freed: list[held.Held] = []
    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast(), operations.unseen():
        args, kwargs, outputs = held.restore(kept, freed)
        operation = DeviceOperation(effects_of(operator).name, queue, [], operator, args, kwargs, stack=stack)
        if freed:
            return freed_tensor_replayed.emit(operation.name, stack, freed[0].lifetime)
        uses = [*effects.uses_of(effects_of(operator), operation.named)]
        uses += [effects.TensorUse(output, writes=True) for output in outputs]
        operations.perform(replace(operation, uses=[use for use in uses if operations.has_memory(use.tensor)]), run)


@contextmanager
def _drawing_nothing(operation: DeviceOperation) -> Iterator[None]:
    assert operation.queue
    source = generators.device_generator(operation.named.get("generator"), operation.queue.device)
    offset = source.philox.offset if source else 0
    try:
        yield
    finally:
        if source:
            source.philox.offset = offset


def _from_shapes_alone(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    given: dict[int, Tensor] = {}

    def to_meta(tensor: Tensor) -> Tensor:
        given[id(meta := tensor.to("meta"))] = tensor
        return meta

    meta_args, meta_kwargs = map_tensors(to_meta, (args, kwargs))
    return map_tensors(
        lambda meta: given[id(meta)] if id(meta) in given else torch.empty_like(meta, device="cpu"),
        operator(*meta_args, **meta_kwargs),
    )


def _rehearse(operation: DeviceOperation) -> Any:
    """The results that the operation will have, but for their values. It changes copies of its arguments."""
    operator, named = operation.operator, operation.named
    written = effects_of(operator).written_names(named) if operator.namespace != "c10d" else named
    originals = {id(tensor): tensor for name in written for tensor in tensors_in((named.get(name),))}
    copies = {key: tensor.detach().clone() for key, tensor in originals.items()}
    args, kwargs = map_tensors(lambda one: copies.get(id(one), one), (operation.args, operation.kwargs))
    with _drawing_nothing(operation):
        try:
            result = operator(*args, **kwargs)
        except (RuntimeError, IndexError):  # no earlier step has run, so an index or a divisor may be anything
            result = _from_shapes_alone(operator, args, kwargs)
    for key, copy in copies.items():
        if copy.shape != originals[key].shape:
            originals[key].resize_(copy.shape)
    by_copy = {id(copies[key]): original for key, original in originals.items()}
    result = map_tensors(lambda one: by_copy.get(id(one), one), result)
    for tensor in operation.fresh_results(result):
        tensor.untyped_storage().fill_(0)
    return result


def _capture_operation(operation: DeviceOperation, proceed: Callable[[], Any]) -> Any:
    queue = operation.queue
    if not (queue and queue.capture and operation.operator):
        return proceed()
    is_step = not effects_of(operation.operator).only_allocates
    result = _rehearse(operation) if is_step else proceed()
    outputs = operation.fresh_results(result)
    for output in outputs:
        state_of(storage_of(output)).graph_pool = queue.capture.pool
    if is_step:
        kept = held.hold((operation.args, operation.kwargs, outputs), queue.capture.pool)
        queue.capture.add(queue, partial(_replay_operation, operation.operator, kept, user_stack()))
    return result


def _stop_watching() -> None:
    if not capture.under_way:
        events.withdraw(_capture_launch)
        operations.withdraw(_capture_operation)


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        self._capture: Capture | None = None
        self._is_complete = False
        self._undo = ExitStack()
        self._generators: list[Any] = []

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global", **options: Any) -> None:
        queue = streams.queue_of(selection.device)
        if capture_error_mode not in capture.MODES:
            raise RuntimeError(f"Unknown capture error mode {capture_error_mode!r}: expected one of {capture.MODES}")
        if self._is_complete:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph: create a new one, or reset it.")
        if queue.handle == DEFAULT_STREAM:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        if queue.capture:
            queue.capture.refuse("operation not permitted when stream is capturing: captures cannot be nested")
        self._capture = Capture(queue, pool or graph_pool_handle(), capture_error_mode, generators=self._generators)
        self._capture.begin()
        events.interpose(events.LaunchStage.CAPTURE, _capture_launch)
        operations.interpose(operations.OperationStage.CAPTURE, _capture_operation)
        self._undo.callback(_stop_watching)
        # All the time, and not only inside rules: what went unseen would be missing from each replay.
        self._undo.enter_context(operations.watching())

    def capture_end(self) -> None:
        if self._capture not in capture.under_way or self._capture is None:
            raise RuntimeError("capture_end() was called with no capture under way.")
        with self._undo:
            self._capture.end()
        if streams.queue_of(selection.device) is not self._capture.origin:
            raise RuntimeError("Capture must end on the same stream it began on.")
        self._is_complete = True

    def _completed(self, method: str) -> Capture:
        if not (self._capture and self._is_complete):
            raise RuntimeError(f"Called CUDAGraph::{method} without a preceding successful capture.")
        return self._capture

    def replay(self) -> None:
        captured = self._completed("replay")
        device, caller = captured.origin.device, streams.queue_of(captured.origin.device)
        if caller.capture:
            raise RuntimeError("Cannot prepare for replay during capturing stage.")
        queues = {captured.origin: caller}
        for member in captured.lanes.keys() - {captured.origin}:
            queues[member] = streams.queue_of(device, _branches[caller, member])
            queues[member].name, queues[member].variable = f"the graph's branch for {member.name}", member.variable
        outer, selection.device = selection.device, device
        try:
            for member, step in captured.steps:
                step(queues[member])
        finally:
            selection.device = outer

    def reset(self) -> None:
        self._capture, self._is_complete = None, False

    def pool(self) -> tuple[int, int]:
        return self._completed("pool()").pool

    def instantiate(self) -> None:
        self._completed("instantiate")

    def register_generator_state(self, generator: Any) -> None:
        self._generators.append(generator)

    def enable_debug_mode(self) -> None:
        pass


class graph:
    """`torch.cuda.graph`."""

    default_capture_stream: streams.Stream | None = None

    def __init__(
        self, cuda_graph: CUDAGraph, pool: Any = None, stream: Any = None, capture_error_mode: str = "global", **_: Any
    ) -> None:
        self.cuda_graph, self.pool, self.capture_error_mode = cuda_graph, pool, capture_error_mode
        self.capture_stream = stream or self.default_capture_stream or streams.Stream(stream_id=_CAPTURE_STREAM)

    def __enter__(self) -> None:
        streams.synchronize()
        with ExitStack() as undo:
            undo.enter_context(self.capture_stream)
            self.cuda_graph.capture_begin(self.pool, self.capture_error_mode)
            undo.callback(self.cuda_graph.capture_end)
            self._undo = undo.pop_all()

    def __exit__(self, *exception: Any) -> None:
        self._undo.__exit__(*exception)


def _zero_torchs_own_gradients(rule: Rule, function: Function, args: Args, kwargs: Kwargs) -> Any:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("triton_san."):
        frame = frame.f_back
    is_torchs = function is torch.empty_like and frame.f_globals.get("__name__") == "torch.cuda.graphs"
    return rule(torch.zeros_like if is_torchs else function, args, kwargs)


@patches.wrap("torch.cuda:make_graphed_callables", "not blame the program for the unwritten gradients of its warm-up")
def _make_graphed_callables(stock: Function, *args: Any, **options: Any) -> Any:
    calls.subscribe(calls.CallStage.CHECKS, _zero_torchs_own_gradients)
    try:
        return stock(*args, **options)
    finally:
        calls.unsubscribe(_zero_torchs_own_gradients)
