"""Asks torch's meta device what an operation would return, and remembers the answer."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from triton_san.host.dry.allocator import Layout

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_MOST_REMEMBERED = 1 << 16
_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk")
_OVERWRITES = ("fill_", "zero_", "copy_", "normal_", "uniform_", "random_", "bernoulli_", "exponential_")


@dataclass(frozen=True)
class Traits:
    """Of one of torch's operators."""

    name: str
    written: tuple[tuple[int, str], ...]  # the position and the name of each argument that it changes
    is_view: bool
    is_composite: bool  # it is defined by other operators
    is_pointwise: bool
    has_out: bool
    takes_device: bool
    ignores_first: bool  # the values of its first argument

    def written_arguments(self, args: Args, kwargs: Kwargs) -> list[Any]:
        return [args[position] if position < len(args) else kwargs.get(name) for position, name in self.written]


@cache
def traits_of(operator: Any) -> Traits:
    name, parameters = operator._opname, operator._schema.arguments
    written = [(at, one) for at, one in enumerate(parameters) if one.alias_info and one.alias_info.is_write]

    def has_kernel(key: str) -> bool:
        return torch._C._dispatch_has_kernel(operator.name()) and operator.has_kernel_for_dispatch_key(
            getattr(torch._C.DispatchKey, key)
        )

    changes_view = torch.Tag.inplace_view in operator.tags and not name.startswith("resize")
    return Traits(
        name,
        tuple((at, one.name) for at, one in written),
        operator.is_view or changes_view or name in _UNDECLARED_VIEWS,
        has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU"),
        torch.Tag.pointwise in operator.tags,
        any(one.kwarg_only for _, one in written) or name.startswith("resize"),
        any(one.name == "device" and one.kwarg_only for one in parameters),
        name in _OVERWRITES or name.endswith("_like") or name.startswith(("new_", "resize")),
    )


@dataclass(frozen=True)
class Prediction:
    """`result` has a Layout for each new tensor, and an `Operand` for each that the operator was given."""

    result: Any
    new: tuple[Layout, ...]
    resized: dict[int, Layout]  # by operand


@dataclass(frozen=True)
class Operand:
    number: int


def map_leaves(function: Any, value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map_leaves(function, item) for item in value)
    return function(value)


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

    args, kwargs = map_leaves(to_meta, args), {name: map_leaves(to_meta, value) for name, value in kwargs.items()}
    if traits_of(operator).takes_device:
        kwargs |= {"device": torch.device("meta")} | ({"pin_memory": False} if "pin_memory" in kwargs else {})
    new: list[Layout] = []

    def describe(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if traits_of(operator).written:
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
    """Raises what the meta device does."""
    keeps_floats = not traits_of(operator).is_pointwise
    key = operator, torch.get_default_dtype(), *kwargs, _signature((*args, *kwargs.values()), keeps_floats)
    if key not in _remembered:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = _ask_meta(operator, args, kwargs)
    return _remembered[key]
