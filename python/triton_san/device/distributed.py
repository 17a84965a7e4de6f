"""Process groups that ask for NCCL are served by gloo, since their tensors are really on the CPU."""

import inspect
import weakref
from typing import Any

import torch

from triton_san.hooks.calls import Function
from triton_san.patching import Patches

_MODULES = ("torch.distributed.distributed_c10d", "torch.distributed")

patches = Patches()
_asked_for: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # each group's backend, to the program


def _with_gloo(stock: Function, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(stock).bind(*args, **kwargs).arguments
    backend = call.get("backend")
    if backend is None and torch.distributed.is_initialized():
        backend = _asked_for.get(torch.distributed.group.WORLD)
    elif backend is None:
        backend = "nccl"
    is_replaced = backend is not None and ("nccl" in backend.lower() or "cuda:" in backend.lower())
    group = stock(**(call | {"backend": "gloo", "pg_options": None} if is_replaced else call) | _no_device(call))
    made = torch.distributed.group.WORLD if group is None else group
    if is_replaced and isinstance(made, torch.distributed.ProcessGroup):
        _asked_for[made] = str(backend).lower()
    return group


def _no_device(call: dict[str, Any]) -> dict[str, Any]:
    return {"device_id": None} if "device_id" in call else {}


def _backend_asked_for(stock: Function, group: Any = None) -> Any:
    served_by = stock(group)
    return _asked_for.get(group or torch.distributed.group.WORLD, served_by)


def _barrier(stock: Function, *args: Any, **kwargs: Any) -> Any:
    return stock(**inspect.signature(stock).bind(*args, **kwargs).arguments | {"device_ids": None})


for _module in _MODULES:
    for _name in ("init_process_group", "new_group"):
        patches.wrap(f"{_module}:{_name}", "serve NCCL's process groups with gloo")(_with_gloo)
    patches.wrap(f"{_module}:barrier", "wait without NCCL's devices")(_barrier)
# Torch's own code asks distributed_c10d, and must learn the truth.
patches.wrap("torch.distributed:get_backend", "name the backend that the program asked for")(_backend_asked_for)
patches.wrap("torch.distributed:is_nccl_available", "look like a CUDA build")(lambda stock: True)
