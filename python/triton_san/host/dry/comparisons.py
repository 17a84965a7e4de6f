"""Lets a program's comparisons of hollow tensors pass, so that a test reaches its backward pass."""

from typing import Any

import torch

from triton_san.hooks.arguments import storage_of
from triton_san.hooks.calls import Function
from triton_san.hooks.hollow import is_hollow
from triton_san.patching import Patches

_REASON = "let a comparison of hollow tensors pass in a dry run"

patches = Patches()


def _any_hollow(*values: Any) -> bool:
    with torch._C.DisableTorchFunction():
        return any(isinstance(value, torch.Tensor) and is_hollow(storage_of(value)) for value in values)


@patches.wrap("torch.testing._comparison:TensorLikePair._compare_values", _REASON)
def _compare_values(stock: Function, pair: Any, actual: Any, expected: Any) -> None:
    """Shapes and types have been compared by now."""
    if not _any_hollow(actual, expected):
        stock(pair, actual, expected)


@patches.wrap("triton.testing:assert_close", _REASON)
def _assert_close(stock: Function, x: Any, y: Any, *args: Any, **kwargs: Any) -> None:
    if not _any_hollow(x, y):
        stock(x, y, *args, **kwargs)
