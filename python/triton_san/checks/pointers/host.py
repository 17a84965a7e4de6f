"""Finds `host-pointer`. Launches are looked at only while some tensor is surely out of the device's reach."""

import weakref
from typing import Any

import torch

from triton_san import settings
from triton_san.checks.pointers.wording import stray_finding
from triton_san.device import residence
from triton_san.device.residence import MAYBE_ON_HOST, ON_HOST, is_pinned, mark_of, put
from triton_san.diagnosis.tensors import TensorFacts
from triton_san.hooks.calls import Function
from triton_san.launch import events
from triton_san.launch.arguments import tensor_facts
from triton_san.patching import Patches
from triton_san.process.selection import selection
from triton_san.report.recorder import recorder

patches = Patches()
_on_host: weakref.WeakSet[Any] = weakref.WeakSet()


@patches.wrap("torch:from_numpy", "know that an array's tensor is on the host")
def _from_numpy(stock: Function, array: Any) -> Any:
    tensor = stock(array)
    with torch._C.DisableTorchFunction():
        return put(tensor, ON_HOST)


def _note_host_storage(storage: Any) -> None:
    if not _on_host:
        events.interpose(events.LaunchStage.ARGUMENTS, _check_launch)
    _on_host.add(storage)


def _check_launch(launch: events.Launch, proceed: events.Proceed) -> None:
    if not _on_host and settings.current().devices == 1:
        events.withdraw(_check_launch)
    # A program or a test that has not used the device was written for a CPU or the interpreter.
    elif launch.executable.target.tool and residence.use.by_this_test:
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
    if sure == {None} and MAYBE_ON_HOST in marks:
        return
    refused = []
    strays = {
        parameter: where.device
        for parameter, storage in zip(packer.tensors, storages, strict=True)
        if (where := mark_of(storage)) and not where.is_guess and where.device != device and not is_pinned(storage)
        if storage.nbytes()
    }
    for parameter, home in strays.items():
        tensor = tensor_facts(parameter.name, parameter.get(launch.arguments))
        if 0 not in (tensor.shape or ()) and _report(launch, tensor, home) and home is None:
            refused.append(parameter.name)
    if refused:
        raise ValueError(f"Pointer argument `{refused[0]}` cannot be accessed from Triton (cpu tensor?)")


def _report(launch: events.Launch, tensor: TensorFacts, home: int | None) -> bool:

    return recorder.report(stray_finding(launch.executable.description.name, tensor, home, selection.device))


def install() -> None:
    if not settings.current().cuda:
        return
    residence.put_on_host.listen(_note_host_storage)
    patches.apply()
    if settings.current().devices > 1:
        events.interpose(events.LaunchStage.ARGUMENTS, _check_launch)
