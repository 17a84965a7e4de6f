"""Finds `host-pointer`. Launches are looked at only while some tensor is surely out of the device's reach."""

import weakref
from typing import Any

import torch

from triton_san import settings
from triton_san.host.cuda import residence
from triton_san.host.cuda.mentions import Mention
from triton_san.host.cuda.residence import MAYBE_ON_HOST, ON_HOST, is_pinned, mark_of, put
from triton_san.host.interception import Function, storage_of
from triton_san.launch import events
from triton_san.patching import Patches
from triton_san.process.selection import selection
from triton_san.report.recorder import recorder

_DEPTH = -200  # outside a graph's capture, where a GPU refuses the launch too
# A program that never asks for the device was written for a CPU or the interpreter, and has left nothing behind.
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
        with torch._C.DisableTorchFunction():
            _check_arguments(launch)
    proceed(launch)


def _check_arguments(launch: events.Launch) -> None:
    from triton_san.launch.arguments import as_tensor, tensor_facts

    marks, strays = set(), []
    for parameter in launch.executable.packer.tensors:
        tensor = as_tensor(parameter.get(launch.arguments))
        if tensor is not None and (where := mark_of(storage := storage_of(tensor))):
            marks.add(where)
            if not where.is_guess and where.device != selection.device and not is_pinned(storage) and tensor.numel():
                strays.append((parameter.name, tensor, where.device))
    if not strays:
        return
    uses_device = any(where.device is not None and not where.is_guess for where in marks)
    for name, tensor, home in strays:
        # A tensor may be on the host only because it was made beside one that we guessed to be there.
        if home is not None or uses_device or (MAYBE_ON_HOST not in marks and _ASKS_FOR_DEVICE.is_in_callers()):
            from triton_san.checks.pointers import stray_finding

            kernel = launch.executable.description.name
            recorder.report(stray_finding(kernel, tensor_facts(name, tensor), home, selection.device))


def install() -> None:
    residence.host_watchers.append(_note_host_storage)
    patches.apply()
    if settings.current().devices > 1:
        events.interpose(_check_launch, _DEPTH)
