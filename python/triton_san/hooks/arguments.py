"""Finds the tensors in the nested arguments and results of torch's calls, and their storages."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """Yields the tensors in some values and their containers. A list that starts with a number is taken for data."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (tuple, list)):
            if value and not isinstance(value[0], (int, float)):
                yield from tensors_in(value)
        elif isinstance(value, dict):
            yield from tensors_in(value.values())


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Rebuilds nested tuples, lists and dicts, with the function applied to everything else."""
    if isinstance(value, dict):
        return {name: map_leaves(function, inner) for name, inner in value.items()}
    if not isinstance(value, (tuple, list)):
        return function(value)
    items = [map_leaves(function, inner) for inner in value]
    return value._make(items) if hasattr(value, "_make") else items if isinstance(value, list) else tuple(items)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, torch.Tensor) else leaf, value)


def _storage_of(tensor: Any) -> Any:
    try:
        return tensor.untyped_storage() if tensor.is_cpu else None
    except RuntimeError:  # sparse and batched tensors have no storage
        return None


def storage_of(tensor: Any) -> Any:
    """Returns a tensor's storage if it has one on the CPU. Call it inside a rule, where the mode is off."""
    if type(tensor) is torch.Tensor:
        return _storage_of(tensor)
    with torch._C.DisableTorchFunction():
        return _storage_of(tensor)


def are_sizes(arguments: tuple[Any, ...]) -> bool:
    """Whether one of torch's legacy constructors is asked for an empty tensor, and not for a copy of some data."""
    return bool(arguments) and all(type(argument) in (int, torch.Size) for argument in arguments)
