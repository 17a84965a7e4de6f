"""Places where torch looks at a tensor's device, or runs the program's code, out of the stand-in's sight.

What they take for the host leads to copies that a GPU wouldn't make, whose waits hide races and break captures.
"""

from collections import defaultdict
from typing import Any

import torch

from triton_san.hooks.calls import Function, intercepted
from triton_san.patching import Patches

patches = Patches()


@patches.wrap("torch:_C._group_tensors_by_device_and_dtype", "group gradients and optimizers' states by their devices")
def _group_by_device(stock: Function, lists: list[list[Any]], with_indices: bool) -> dict[Any, Any]:
    grouped = {}
    for (_, dtype), (members, indices) in stock(lists, with_indices).items():
        by_device = defaultdict(list)
        for position, tensor in enumerate(members[0]):
            by_device[tensor.device].append(position)
        for device, positions in by_device.items():
            *chosen, numbers = ([whole[at] for at in positions] if whole else [] for whole in (*members, indices))
            grouped[device, dtype] = chosen, numbers
    return grouped


@patches.wrap("torch:_C._autograd._push_saved_tensors_default_hooks", "see what hooks do with saved tensors")
def _push_intercepted(stock: Function, *hooks: Function) -> None:
    """A compiler inlines the hooks that are graphs, and must know them again."""
    stock(*(hook if isinstance(hook, torch.nn.Module) else intercepted(hook) for hook in hooks))
