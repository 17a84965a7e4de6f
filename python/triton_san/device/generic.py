"""`torch.Stream` and `torch.Event`, which serve whichever accelerator there is."""

from typing import Any

import torch

from triton_san.device import streams
from triton_san.device.residence import names_device
from triton_san.patching import Patches

patches = Patches()


def _facade(stock: Any, ours: Any, takes_device: bool) -> type:
    """A class that makes one of ours for the device, and that counts all of the stock class's as its own."""

    class Family(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return issubclass(type(instance), cls)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return type.__subclasscheck__(stock if cls is facade else cls, subclass)

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        device = args[0] if args else kwargs.get("device")
        if cls is not facade or "stream_id" in kwargs or len(args) > 2 or not (device is None or names_device(device)):
            return stock.__new__(cls, *args, **kwargs)
        options = {name: value for name, value in kwargs.items() if name != "device"}
        made = ours.__new__(ours)
        made.__init__(*[device] * takes_device, *args[1:], **options)
        return made

    facade = Family(stock.__name__, (stock,), {"__new__": new, "__module__": torch.__name__, "__slots__": ()})
    return facade


patches.replace("torch:Stream", "make the stand-in's streams")(lambda stock: _facade(stock, streams.Stream, True))
patches.replace("torch:Event", "make the stand-in's events")(lambda stock: _facade(stock, streams.Event, False))
