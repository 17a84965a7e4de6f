"""Finds `host-pointer`. Launches are looked at only while some tensor is surely out of the device's reach."""

import sys
import weakref
from collections.abc import Hashable
from typing import Any

import torch

from triton_san import settings
from triton_san.host.cuda import residence
from triton_san.host.cuda.mentions import Mention
from triton_san.host.cuda.residence import MAYBE_ON_HOST, ON_HOST, is_pinned, mark_of, put
from triton_san.host.interception import Function
from triton_san.launch import events
from triton_san.launch.arguments import Parameter, tensor_facts
from triton_san.launch.repeats import Repeats
from triton_san.patching import Patches
from triton_san.process.callers import starting_file, user_lines
from triton_san.process.selection import selection
from triton_san.report.recorder import recorder

_DEPTH = -200  # outside a graph's capture, where a GPU refuses the launch too
# A program that never asks for the device was written for a CPU or the interpreter, and has left nothing behind.
# What the libraries that it calls say doesn't count, nor does a comparison or a compiler's target.
_ASKS_FOR_DEVICE = Mention(r"""(?<![=!]= )(?<!Target\()["']cuda(:.*)?["']|\.cuda\(""")

patches = Patches()
_on_host: weakref.WeakSet[Any] = weakref.WeakSet()
_repeats = Repeats()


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


def _is_written_for_cpu() -> bool:
    """A script stays so until it uses the device, and until then its launches aren't looked at."""
    if _ASKS_FOR_DEVICE.is_in(file := starting_file()):
        return False
    if file == getattr(sys.modules.get("__main__"), "__file__", None) and not residence.device_is_used():
        events.withdraw(_check_launch)
        events.interpose_once(residence.device_is_used, _check_launch, _DEPTH)
    return True


def _check_arguments(launch: events.Launch) -> None:
    packer, device = launch.executable.packer, selection.device
    storages = packer.storages(launch.arguments)
    marks = set(map(mark_of, storages))
    sure = {where.device for where in marks if where and not where.is_guess}
    if sure <= {device}:
        return
    # A tensor may be on the host only because it was made beside one that we guessed to be there.
    if sure == {None} and (MAYBE_ON_HOST in marks or _is_written_for_cpu()):
        return
    strays = {
        parameter: where.device
        for parameter, storage in zip(packer.tensors, storages, strict=True)
        if (where := mark_of(storage)) and not where.is_guess and where.device != device and not is_pinned(storage)
        if storage.nbytes()
    }
    key = launch.executable.label, user_lines(), *(parameter.name for parameter in strays)
    if strays and not _repeats.count_again(key):
        _report(launch, strays, key)


def _report(launch: events.Launch, strays: dict[Parameter, int | None], key: Hashable) -> None:
    from triton_san.checks.pointers import stray_finding

    with recorder.tally() as tally:
        for parameter, home in strays.items():
            tensor = tensor_facts(parameter.name, parameter.get(launch.arguments))
            if 0 in (tensor.shape or ()):
                tally.is_repeatable = False  # the next launch may have elements there
            else:
                recorder.report(stray_finding(launch.executable.description.name, tensor, home, selection.device))
    _repeats.remember(key, tally)


def install() -> None:
    residence.host_watchers.append(_note_host_storage)
    patches.apply()
    if settings.current().devices > 1:
        events.interpose(_check_launch, _DEPTH)
