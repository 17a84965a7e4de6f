"""Asks torch's meta device what an operation would return, and remembers the answer."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from triton_san.hooks.arguments import Args, Kwargs, map_leaves
from triton_san.hooks.effects import effects_of
from triton_san.host.dry.allocator import Layout

_MOST_REMEMBERED = 1 << 16


@dataclass(frozen=True)
class Prediction:
    """`result` has a Layout for each new tensor, and an `Operand` for each that the operator was given."""

    result: Any
    new: tuple[Layout, ...]
    resized: dict[int, Layout]  # by operand


@dataclass(frozen=True)
class Operand:
    number: int


def _signature(value: Any, keeps_floats: bool) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, (list, tuple)):
        return tuple(_signature(item, keeps_floats) for item in value)
    return type(value), None if isinstance(value, torch.Generator) or (
        type(value) is float and not keeps_floats
    ) else value


def _ask_meta(operator: Any, args: Args, kwargs: Kwargs) -> Prediction:
    operands: list[tuple[Tensor, Layout]] = []

    def to_meta(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return None if isinstance(value, torch.Generator) else value
        twin = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
        operands.append((twin, Layout.of(value)))
        return twin

    args, kwargs = map_leaves(to_meta, (args, kwargs))
    if effects_of(operator).takes_device:
        kwargs |= {"device": torch.device("meta")} | ({"pin_memory": False} if "pin_memory" in kwargs else {})
    new: list[Layout] = []

    def describe(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if effects_of(operator).may_write:
            for number, (twin, _) in enumerate(operands):
                if twin is value:
                    return Operand(number)
        new.append(Layout.of(value))
        return new[-1]

    result = map_leaves(describe, operator(*args, **kwargs))
    resized = {number: Layout.of(twin) for number, (twin, old) in enumerate(operands) if twin.shape != old.shape}
    return Prediction(result, tuple(new), resized)


_remembered: dict[Hashable, Prediction] = {}


def predict(operator: Any, args: Args, kwargs: Kwargs) -> Prediction:
    """Returns what the operator would give, or raises what the meta device does."""
    keeps_floats = not effects_of(operator).is_pointwise
    key = operator, torch.get_default_dtype(), *kwargs, _signature((*args, *kwargs.values()), keeps_floats)
    if key not in _remembered:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = _ask_meta(operator, args, kwargs)
    return _remembered[key]
