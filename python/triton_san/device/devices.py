"""What `--devices` adds: the current device, and results that stay on the device of their inputs."""

from typing import Any

import torch

from triton_san import settings
from triton_san.device.residence import mark_of, place_of_inputs, put_storage
from triton_san.device.streams import device_index
from triton_san.hooks import calls
from triton_san.hooks.arguments import storage_of, tensors_in
from triton_san.hooks.calls import Function, Rule
from triton_san.process.selection import selection


def exchange(device: Any) -> int:
    """Returns the device that was current. A negative index selects nothing."""
    if type(device) is int and device < 0:
        return -1
    previous, selection.device = selection.device, device_index(device)
    return previous


def _keep_device(rule: Rule, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = rule(function, args, kwargs)
    if isinstance(result, (torch.Tensor, tuple, list)) and (where := place_of_inputs(args, kwargs)).device is not None:
        for storage in map(storage_of, tensors_in((result,))):
            if storage is not None and (not (mark := mark_of(storage)) or (mark.is_guess and mark.device is not None)):
                put_storage(storage, where)
    return result


def install() -> None:
    if settings.current().devices > 1:
        calls.subscribe(calls.CallStage.PLACEMENT, _keep_device)
