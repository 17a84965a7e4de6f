"""Finds `host-pointer`. Launches are looked at only while some tensor is surely out of the device's reach."""

import weakref
from typing import Any

import torch

from triton_san import settings
from triton_san.host.cuda import residence
from triton_san.host.cuda.mentions import Mention
from triton_san.host.cuda.residence import MAYBE_ON_HOST, ON_HOST, is_pinned, mark_of, put
from triton_san.host.interception import Function
from triton_san.launch import events
from triton_san.patching import Patches
from triton_san.process.callers import starting_file
from triton_san.process.selection import selection
from triton_san.report.recorder import recorder

_DEPTH = -200  # outside a graph's capture, where a GPU refuses the launch too
# A program that never asks for the device was written for a CPU or the interpreter, and has left nothing behind.
# What the libraries that it calls say doesn't count.
_ASKS_FOR_DEVICE = Mention(r"""["']cuda(:.*)?["']|\.cuda\(""")

patches = Patches()
_on_host: weakref.WeakSet[Any] = weakref.WeakSet()


@patches.wrap("torch:from_numpy", "know that an array's tensor is on the host")
def _from_numpy(stock: Function, array: Any) -> Any:
    tensor = stock(array)
    with torch._C.DisableTorchFunction():
        return put(tensor, ON_HOST)


def _note_host_storage(storage: Any) -> None:
    if not _on_host:
        events.interpose(_check_launch, _DEPTH)
    _on_host.add(storage)


def _check_launch(launch: events.Launch, proceed: events.Proceed) -> None:
    if not _on_host and settings.current().devices == 1:
        events.withdraw(_check_launch)
    elif launch.executable.target.tool:
        _check_arguments(launch)
    proceed(launch)


def _check_arguments(launch: events.Launch) -> None:
    packer, device = launch.executable.packer, selection.device
    storages = packer.storages(launch.arguments)
    marks = set(map(mark_of, storages))
    sure = {where.device for where in marks if where and not where.is_guess}
    if sure <= {device}:
        return
    # A tensor may be on the host only because it was made beside one that we guessed to be there.
    if sure == {None} and (MAYBE_ON_HOST in marks or not _ASKS_FOR_DEVICE.is_in(starting_file())):
        return
    from triton_san.checks.pointers import stray_finding
    from triton_san.launch.arguments import tensor_facts

    for parameter, storage in zip(packer.tensors, storages, strict=True):
        if (where := mark_of(storage)) and not where.is_guess and where.device != device and not is_pinned(storage):
            tensor = tensor_facts(parameter.name, parameter.get(launch.arguments))
            if 0 not in (tensor.shape or ()):
                recorder.report(stray_finding(launch.executable.description.name, tensor, where.device, device))


def install() -> None:
    residence.host_watchers.append(_note_host_storage)
    patches.apply()
    if settings.current().devices > 1:
        events.interpose(_check_launch, _DEPTH)
