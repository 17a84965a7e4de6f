"""Finds the kernels that change a tensor which an autograd node has saved, and later uses.

Once a program uses autograd, a launch keeps a copy of what it changes in a storage that some node may have saved.
While such copies exist, each node of a backward pass first compares its saved tensors with them.
"""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import torch

from triton_san import checks
from triton_san.diagnosis.facts import LaunchFacts, noun_of
from triton_san.hooks import allocations, backward
from triton_san.hooks.arguments import storage_of
from triton_san.hooks.calls import Function
from triton_san.hooks.copies import StorageCopy
from triton_san.hooks.storages import Slot
from triton_san.launch import events
from triton_san.launch.writes import Writer, Written, written_by
from triton_san.patching import Patches
from triton_san.process import callers
from triton_san.process.callers import host_site
from triton_san.process.state import resettable
from triton_san.report.finding import Finding, Frame
from triton_san.report.recorder import recorder

_CHANGES: Slot[list[_Change]] = Slot("changes")
_BORN: Slot[int] = Slot("born")  # the value of `_now` when the storage was allocated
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
    """A launch's write to a storage that some node may have saved."""

    span: range  # of the storage's bytes
    before: StorageCopy | None
    nodes_made: int  # by its thread, when it happened
    saves: int
    in_forward: bool  # of a custom function, which may hold the tensor once that has ended
    thread: int
    launch: LaunchFacts
    writer: Writer
    launched_at: Frame | None


@dataclass
class _Autograd:
    """What the program has done with autograd so far."""

    changes: weakref.WeakSet[_Change] = field(default_factory=weakref.WeakSet)
    saving: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)  # custom functions that may not have ended
    saves: int = 0  # how many times a custom function has asked to save
    has_used_hooks: bool = False


_autograd = resettable(_Autograd())


def _now() -> int:
    """A clock that moves whenever a node is made, or saves something."""
    return _nodes_made() + _autograd.saves


def _note_birth(storage: Any) -> None:
    _BORN.set(storage, _now())


@patches.wrap("torch.autograd.function:FunctionCtx.save_for_backward", "know from when on a custom node holds a tensor")
def _note_save(save: Function, context: Any, /, *tensors: Any) -> None:
    _autograd.saves += 1
    setattr(context, _SAVED_AT, _autograd.saves)
    _autograd.saving.add(context)
    save(context, *tensors)


@patches.wrap("torch.autograd.graph:saved_tensors_hooks.__init__", "never unpack a tensor that a hook has packed")
def _note_hooks(initialise: Function, /, *args: Any, **kwargs: Any) -> None:
    _autograd.has_used_hooks = True
    initialise(*args, **kwargs)


def _unfinished() -> list[Any]:
    """The custom functions whose forward pass is running. When it ends, torch takes their tensors from `to_save`."""
    contexts = [context for context in _autograd.saving if getattr(context, "to_save", None)]
    _autograd.saving.intersection_update(contexts)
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
        for change in _CHANGES.get(written.storage) or ()
        if not change.in_forward
    )


def _see(launch: events.Launch, proceed: events.Proceed) -> None:
    """Watches a launch, unless it writes only new tensors, as most do."""
    now, is_new = _now(), True
    with torch._C.DisableTorchFunction():
        for pointer in launch.executable.packer.written:
            tensor = pointer.get(launch.arguments)
            is_new &= type(tensor) is torch.Tensor and _BORN.get(tensor.untyped_storage()) == now
    return proceed(launch) if is_new else _watch(launch, proceed, now)


def _watch(launch: events.Launch, proceed: events.Proceed, now: int) -> None:

    watched = []
    for written in written_by(launch) if launch.executable.target.tool else ():
        if _BORN.get(written.storage) != now:
            with torch._C.DisableTorchFunction():
                span = _span(written)
            if span and not _is_kept_already(written, span, now):
                before = StorageCopy(written.storage, span) if len(span) <= _LARGEST_COPY else None
                watched.append((written, span, before))
    proceed(launch)
    for written, span, before in watched:
        if (before is None or not before.equals(written.storage)) and (writer := written.writer()):
            place = launch.facts(), writer, callers.user_frame()
            time = _nodes_made(), _autograd.saves, bool(_unfinished()), threading.get_ident()
            _keep(written.storage, _Change(span, before, *time, *place))


def _keep(storage: Any, change: _Change) -> None:
    _CHANGES.set(storage, [*(_CHANGES.get(storage) or [])[1 - _CHANGES_KEPT :], change])
    is_first = not _autograd.changes
    _autograd.changes.add(change)
    for context in _unfinished():
        vars(context).setdefault(_OWN, []).append(weakref.ref(change))
    for running in backward.under_way() if is_first else ():
        _add_hooks(running)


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
        before = torch.frombuffer(change.before.data, dtype=torch.uint8)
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
                getattr(one, "unpack_hook", _autograd.has_used_hooks)
                for one in (raw if type(raw) is tuple else [raw])
                if one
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
            changes = reversed(_CHANGES.get(storage) or ())
            if change := next(
                (one for one in changes if _came_after(one, node) and _alters(one, tensor, storage)), None
            ):
                _report(change, node.name().rpartition("::")[2], name)


def _finding(launch: LaunchFacts, writer: Writer, node: str, saved: str) -> Finding:
    """Words the finding, while `node` is about to run with the backward pass's line on the stack."""
    noun, name = noun_of(launch.kernel.sites[writer.site]), launch.tensors[writer.origin].name
    return Finding(
        "saved-tensor-write",
        launch.kernel.name,
        f"{noun} through `{name}` changes a tensor that {node} has saved for its backward pass",
        [writer.locate(launch), host_site(f"then {node} uses its {saved}", access="read")],
        notes=[
            "a kernel's write leaves the version counter as it was, so autograd raises no error",
            *launch.tensor_notes(writer.origin),
        ],
        help="write to a new tensor, or give the kernel a clone",
    )


def _report(change: _Change, node: str, saved: str) -> None:
    finding = checks.in_launch(change.launch, _finding(change.launch, change.writer, node, saved))
    recorder.report(replace(finding, launched_at=change.launched_at))


def _add_hooks(running: backward.BackwardPass) -> None:
    for node in running.nodes if _autograd.changes else ():
        if _saved_names(node.__class__):
            running.hook(node, _check)


def install() -> None:
    patches.apply()
    allocations.allocated.listen(_note_birth)
    backward.pass_began.listen(_add_hooks)
    events.interpose_when(_nodes_made, events.LaunchStage.WRITES, _see)
