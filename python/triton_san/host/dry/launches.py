"""Takes over each launch that has hollow tensors."""

from typing import Any

import numpy
import torch

from triton_san.abi import UNKNOWN_ORIGIN, Use
from triton_san.analysis.slicing import Argument
from triton_san.hooks import lifetimes
from triton_san.hooks.hollow import contents, holds_nothing, set_contents
from triton_san.hooks.storages import Contents
from triton_san.hooks.unwritten import (
    find_unwritten,
)
from triton_san.host.dry.allocator import Allocator, holds_floats
from triton_san.host.dry.judging import DryLaunch
from triton_san.host.dry.plans import plan_for
from triton_san.launch.events import Launch, Proceed
from triton_san.report.recorder import recorder

_WRITES = Use.WRITES | Use.WRITES_ATOMICALLY


def _describe(allocator: Allocator, tensors: list[Any]) -> tuple[Argument, ...]:
    """A large tensor that has memory, such as a mapped file's, costs too much to compute with."""
    found: list[Argument] = []
    first: dict[int, int] = {}
    for origin, tensor in enumerate(tensors):
        if tensor is None:
            found.append(Argument(Contents.REAL, False, origin))
            continue
        storage, is_float = tensor.untyped_storage(), holds_floats(tensor.dtype)
        is_costly = is_float and allocator.is_large(tensor.dtype, storage.nbytes())
        state = max(contents(storage), Contents.DERIVED if is_costly else Contents.REAL)
        found.append(Argument(state, is_float, first.setdefault(id(storage), origin)))
    return tuple(found)


def _mark_derived(storage: Any) -> None:
    """Marks a storage as untrue. The launch has left out stores to it, so what looks unwritten may not be."""
    if holds_nothing(storage):
        return
    set_contents(storage, Contents.DERIVED)
    if state := find_unwritten(storage):
        memory = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
        words = memory[: len(memory) // 4 * 4].view(numpy.uint32)
        words[numpy.isin(words, numpy.array([state.pattern], numpy.int64).view(numpy.uint32))] = 0


def _take_over(launch: Launch, tensors: list[Any], kinds: tuple[Argument, ...], exposed: list[Any]) -> None:
    executable = launch.executable
    if executable.source:
        plan = plan_for(executable, kinds)
        DryLaunch(launch, plan, tensors, exposed).run()
        left_untrue = plan.left_untrue
    else:
        recorder.note_unchecked(f"{executable.description.name} has hollow tensors, and its language has no dry run")
        left_untrue = set(range(len(tensors)))
    for origin in left_untrue - {UNKNOWN_ORIGIN}:
        if tensors[origin] is not None:
            _mark_derived(tensors[origin].untyped_storage())
    for storage in exposed if executable.description.uses[UNKNOWN_ORIGIN] & _WRITES else ():
        _mark_derived(storage)


def launch_dry(allocator: Allocator, launch: Launch, proceed: Proceed) -> None:
    executable = launch.executable
    with torch._C.DisableTorchFunction():
        tensors = launch.tensors()
        kinds = _describe(allocator, tensors)
        exposed = lifetimes.with_address_taken() if executable.description.uses[UNKNOWN_ORIGIN] else []
        if any(map(holds_nothing, exposed)) or any(kind.contents for kind in kinds):
            return _take_over(launch, tensors, kinds, exposed)
    proceed(launch)
