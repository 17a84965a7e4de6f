"""How a tensor on the device describes itself to other libraries: DLPack and CUDA's array interface."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import DLDeviceType

from triton_san.device.residence import is_surely_on_device, place_of, put
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.hooks.calls import Function, rule
from triton_san.patching import Patches

patches = Patches()


@patches.wrap("torch.utils.dlpack:from_dlpack", "keep a tensor's place through DLPack")
@patches.wrap("torch:from_dlpack", "keep a tensor's place through DLPack")
def _from_dlpack(stock: Function, ext_tensor: Any, **options: Any) -> Any:
    if type(ext_tensor) is not Tensor or options:
        return stock(ext_tensor, **options)
    with torch._C.DisableTorchFunction():
        return put(stock(ext_tensor), place_of(ext_tensor))


def _dlpack_device(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return (DLDeviceType.kDLCUDA, place_of(args[0]).device) if is_surely_on_device(args[0]) else function(*args)


def _array_interface(function: Function, args: Args, kwargs: Kwargs) -> Any:
    (tensor,) = args
    if place_of(tensor).device is None or tensor.is_sparse:
        return function(tensor)
    if tensor.requires_grad:
        raise RuntimeError("Can't get __cuda_array_interface__ on Variable that requires grad. Use var.detach().")
    return {
        "typestr": torch._tensor._dtype_to_typestr(tensor.dtype),
        "shape": tuple(tensor.shape),
        "strides": None if tensor.is_contiguous() else tuple(step * tensor.itemsize for step in tensor.stride()),
        "data": (tensor.data_ptr() if tensor.numel() else 0, False),
        "version": 2,
    }


def install() -> None:
    rule(Tensor.__dlpack_device__)(_dlpack_device)
    rule(Tensor.__cuda_array_interface__.__get__)(_array_interface)
    patches.apply()
