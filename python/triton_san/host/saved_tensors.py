"""Finds the kernels that change a tensor which an autograd node has saved, and later uses.

Once a program uses autograd, a launch keeps a copy of what it changes in a storage that some node may have saved.
While such copies exist, each node of a backward pass first compares its saved tensors with them.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from triton_san.host.interception import Function, storage_of
from triton_san.launch import events
from triton_san.patching import Patches
from triton_san.process import callers, copies
from triton_san.report.finding import Frame
from triton_san.report.recorder import recorder

if TYPE_CHECKING:
    from triton_san.checks.stale import Writer
    from triton_san.diagnosis.facts import LaunchFacts
    from triton_san.launch.writes import Written

_CHANGES, _BORN = "_triton_san_changes", "_triton_san_born"  # on a storage
_SAVED_AT, _OWN = "_triton_san_saved_at", "_triton_san_own_changes"  # on a custom node
_CHANGES_KEPT = 3  # for each storage
_LARGEST_COPY = 256 << 20  # a write to a larger view is taken to change all of it
_RAW = "_raw_saved_"
# These nodes save their input only for its shape.
_SHAPE_ONLY = re.compile(r"(Gather|NllLoss|\w*Pool|\w*Pad|Take|Put)\w*Backward\d\.self")

_nodes_made = torch._C._autograd._get_sequence_nr
patches = Patches()


@dataclass(frozen=True, eq=False)
class _Change:
    span: range  # of the storage's bytes
    before: copies.Bytes | None
    nodes_made: int  # by its thread, when it happened
    saves: int
    in_forward: bool  # of a custom function, which may hold the tensor once that has ended
    thread: int
    launch: LaunchFacts
    writer: Writer
    launched_at: Frame | None


@dataclass
class _Pass:
    roots: list[Any]
    handles: list[Any] | None = None  # of its hooks, once it has them


class _State(threading.local):
    def __init__(self) -> None:
        self.passes: list[_Pass] = []  # that are under way


_local = _State()
_changes: weakref.WeakSet[_Change] = weakref.WeakSet()
_saving: weakref.WeakSet[Any] = weakref.WeakSet()  # custom functions whose forward pass may not have ended
_saves = 0  # how many times a custom function has asked to save
_has_used_hooks = False


def note_birth(storage: Any) -> None:
    """No node can hold a storage until the next one is made, or saves something."""
    setattr(storage, _BORN, _nodes_made() + _saves)


@patches.wrap("torch.autograd.function:FunctionCtx.save_for_backward", "know from when on a custom node holds a tensor")
def _note_save(save: Function, context: Any, /, *tensors: Any) -> None:
    global _saves
    _saves += 1
    setattr(context, _SAVED_AT, _saves)
    _saving.add(context)
    save(context, *tensors)


@patches.wrap("torch.autograd.graph:saved_tensors_hooks.__init__", "never unpack a tensor that a hook has packed")
def _note_hooks(initialise: Function, /, *args: Any, **kwargs: Any) -> None:
    global _has_used_hooks
    _has_used_hooks = True
    initialise(*args, **kwargs)


def _unfinished() -> list[Any]:
    """A custom node holds its tensors as they are when its forward pass ends, and torch then clears `to_save`."""
    contexts = [context for context in _saving if getattr(context, "to_save", None)]
    _saving.intersection_update(contexts)
    return contexts


def _span(written: Written) -> range:
    first, end = written.storage.nbytes(), 0
    for tensor in written.tensors.values():
        start = tensor.storage_offset()
        last = start + sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
        if tensor.numel():
            first, end = min(first, start * tensor.element_size()), max(end, (last + 1) * tensor.element_size())
    return range(first, min(end, written.storage.nbytes()))


def _is_kept_already(written: Written, span: range, now: int) -> bool:
    """Whether a change since the last node was made has a copy of all these bytes."""
    return any(
        change.nodes_made + change.saves == now and change.span.start <= span.start <= span.stop <= change.span.stop
        for change in getattr(written.storage, _CHANGES, ())
        if not change.in_forward
    )


def _see(launch: events.Launch, proceed: events.Proceed) -> None:
    """Most launches write only new tensors, and must stay quick."""
    now, is_new = _nodes_made() + _saves, True
    with torch._C.DisableTorchFunction():
        for pointer in launch.executable.packer.written:
            tensor = pointer.get(launch.arguments)
            is_new &= type(tensor) is torch.Tensor and getattr(tensor.untyped_storage(), _BORN, None) == now
    return proceed(launch) if is_new else _watch(launch, proceed, now)


def _watch(launch: events.Launch, proceed: events.Proceed, now: int) -> None:
    from triton_san.launch.writes import facts_of, written_by

    watched = []
    for written in written_by(launch) if launch.executable.target.tool else ():
        if getattr(written.storage, _BORN, None) != now:
            with torch._C.DisableTorchFunction():
                span = _span(written)
            if span and not _is_kept_already(written, span, now):
                before = copies.read(written.storage, span) if len(span) <= _LARGEST_COPY else None
                watched.append((written, span, before))
    proceed(launch)
    for written, span, before in watched:
        if (before is None or not copies.holds(written.storage, before, span.start)) and (writer := written.writer()):
            place = facts_of(launch), writer, callers.user_frame()
            time = _nodes_made(), _saves, bool(_unfinished()), threading.get_ident()
            _keep(written.storage, _Change(span, before, *time, *place))


def _keep(storage: Any, change: _Change) -> None:
    setattr(storage, _CHANGES, [*getattr(storage, _CHANGES, [])[1 - _CHANGES_KEPT :], change])
    _changes.add(change)
    for context in _unfinished():
        vars(context).setdefault(_OWN, []).append(weakref.ref(change))
    for backward in _local.passes:
        _add_hooks(backward)


def _came_after(change: _Change, node: Any) -> bool:
    if (saved_at := getattr(node, _SAVED_AT, None)) is not None:
        return change.saves >= saved_at and weakref.ref(change) not in getattr(node, _OWN, ())
    return change.thread == threading.get_ident() and node._sequence_nr() < change.nodes_made


def _alters(change: _Change, tensor: torch.Tensor, storage: Any) -> bool:
    """Whether some byte of the tensor is not what it was before the change."""
    if change.span.stop > storage.nbytes():
        return False
    span, size = slice(change.span.start, change.span.stop), tensor.element_size()
    differs = torch.zeros(storage.nbytes(), dtype=torch.bool, device="cpu")
    if change.before is None:
        differs[span] = True
    else:
        before = torch.frombuffer(change.before, dtype=torch.uint8)
        differs[span] = before.new_empty(0).set_(storage)[span] != before
    strides = [stride * size for stride in tensor.stride()]
    return bool(differs.as_strided([*tensor.shape, size], [*strides, 1], tensor.storage_offset() * size).any())


@cache
def _saved_names(type: Any) -> list[str]:
    names = (name.removeprefix(_RAW) for name in dir(type) if name.startswith(_RAW))
    return [name for name in names if not _SHAPE_ONLY.fullmatch(f"{type.__name__}.{name}")]


def _saved_tensors(node: Any) -> Iterator[tuple[str, torch.Tensor]]:
    for name in _saved_names(node.__class__):
        try:
            raw = getattr(node, _RAW + name)
            # Unpacking would run a hook, which may recompute or free. Older torch doesn't say which tensors have one.
            if any(
                getattr(one, "unpack_hook", _has_used_hooks) for one in (raw if type(raw) is tuple else [raw]) if one
            ):
                continue
            is_custom = isinstance(node, torch.autograd.function.BackwardCFunction)
            saved = node.saved_tensors if is_custom else getattr(node, f"_saved_{name}")
        except RuntimeError:  # they are freed, or their version has changed, and the node is about to say so itself
            continue
        if isinstance(saved, tuple):
            yield from ((f"saved_{name}[{index}]", one) for index, one in enumerate(saved) if one is not None)
        elif saved is not None:
            yield f"saved `{name}`", saved


def _check(gradients: Any) -> None:
    node = torch._C._current_autograd_node()
    with torch._C.DisableTorchFunction(), torch.no_grad():
        for name, tensor in _saved_tensors(node):
            storage = storage_of(tensor)
            changes = reversed(getattr(storage, _CHANGES, ()))
            if change := next(
                (one for one in changes if _came_after(one, node) and _alters(one, tensor, storage)), None
            ):
                _report(change, node.name().rpartition("::")[2], name)


def _report(change: _Change, node: str, saved: str) -> None:
    from triton_san import checks
    from triton_san.checks.stale import saved_tensor_finding

    finding = checks.in_launch(change.launch, saved_tensor_finding(change.launch, change.writer, node, saved))
    recorder.report(replace(finding, launched_at=change.launched_at))


def _add_hooks(backward: _Pass) -> None:
    if backward.handles is not None:
        return
    with torch._C.DisableTorchFunction():
        pending = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in backward.roots]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    backward.handles = [node.register_prehook(_check) for node in seen if _saved_names(node.__class__)]


@patches.wrap("torch.autograd:_engine_run_backward", "check the tensors that each node has saved")
def _run_backward(run: Function, roots: Any, /, *args: Any, **kwargs: Any) -> Any:
    _local.passes.append(backward := _Pass(roots))
    try:
        if _changes:
            _add_hooks(backward)
        return run(roots, *args, **kwargs)
    finally:
        _local.passes.pop()
        for handle in backward.handles or ():
            handle.remove()


def install() -> None:
    patches.apply()
    events.interpose_once(_nodes_made, _see, events.NEAREST)
