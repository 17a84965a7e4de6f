"""The legacy tensor types, such as `torch.LongTensor` and `torch.cuda.LongTensor`, whose calls no mode sees."""

from functools import partial
from typing import Any

import torch

from triton_san.device.residence import ON_HOST, is_on_device, put
from triton_san.device.streams import device_index
from triton_san.hooks import allocations
from triton_san.hooks.arguments import are_sizes
from triton_san.hooks.calls import Function
from triton_san.patching import Patches

_KINDS = ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")

patches = Patches()


def _put_on_host(tensor: torch.Tensor, args: tuple[Any, ...]) -> None:
    """Place what a legacy constructor has made, unless it shares another tensor's memory."""
    if not (args and (isinstance(args[0], torch.Tensor) or torch.is_storage(args[0]))):
        with torch._C.DisableTorchFunction():
            put(tensor, ON_HOST)


class _LegacyType(type):
    """Takes the place of one of torch's types. Its own name is the qualified one, by which torch's C++ knows it."""

    stock: Any  # the host's
    is_cuda: bool

    @property
    def __name__(cls) -> str:  # type: ignore[override]
        return cls.__qualname__

    def __call__(cls, *args: Any, **options: Any) -> torch.Tensor:
        if not cls.is_cuda:
            _put_on_host(tensor := cls.stock(*args, **options), args)
            return tensor
        device = torch.device("cuda", device_index(options.get("device")))
        if are_sizes(args):
            return torch.empty(*args, dtype=cls.stock.dtype, device=device)
        return cls.stock(*args).to(device, copy=True)

    def __instancecheck__(cls, instance: Any) -> bool:
        if not isinstance(instance, cls.stock):
            return False
        with torch._C.DisableTorchFunction():
            return is_on_device(instance) == cls.is_cuda

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.stock, name)


def _legacy_type(module: str, stock: Any, _: Any) -> _LegacyType:
    name = stock.__name__
    made = _LegacyType(
        f"{module}.{name}",
        (),
        {"__module__": module, "__qualname__": name, "stock": stock, "is_cuda": module != "torch"},
    )
    torch._tensor_classes.update(() if made.is_cuda else [made])
    return made


@patches.replace("torch:_C._set_default_tensor_type", "let a default tensor type set the default device too")
def _with_default_device(stock: Function) -> Function:
    was_on_device = False

    def set_type(chosen: Any) -> None:
        nonlocal was_on_device
        to_device = isinstance(chosen, _LegacyType) and chosen.is_cuda
        stock(chosen.stock if isinstance(chosen, _LegacyType) else chosen)
        if was_on_device or to_device:
            torch.set_default_device("cuda" if to_device else None)
        was_on_device = to_device

    return set_type


for _stock in [getattr(torch, f"{kind}Tensor") for kind in _KINDS]:
    for _module in ("torch", "torch.cuda"):
        patches.replace(f"{_module}:{_stock.__name__}", "place the tensors of a legacy type")(
            partial(_legacy_type, _module, _stock)
        )
allocations.constructed.listen(_put_on_host)
