"""The one table of what each of torch's operators reads and writes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tag, Tensor

from triton_san.hooks.arguments import Args, Kwargs, tensors_in

Named = Mapping[str, Any]  # an operator's arguments, by the names in its schema

_ALLOCATIONS = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_ONLY_METADATA = (
    *("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk", "set_", "resize_", "resize_as_"),
    *("is_same_size", "is_pinned", "is_set_to", "record_stream", "_has_compatible_shallow_copy_type"),
)
_IGNORES_FIRST = re.compile(
    r"\w+_like|new_\w+|resize\w*|_foreach_(zero|copy)_"
    r"|(fill|zero|copy|normal|uniform|random|bernoulli|exponential|geometric|cauchy|log_normal)_"
)
_MOVES = re.compile(
    r"clone|(\w+_)?copy|cat|stack|(_unsafe_)?index|index_(select|put|fill)|_index_put_impl|gather|take|put|where|flip"
    r"|roll|repeat|masked_(select|fill|scatter)|(\w+_)?scatter|tri[lu]|constant_pad_nd|(reflection|replication)_pad\dd"
    r"|embedding|(slice|select|diagonal)_backward|diag_embed|pixel_(un)?shuffle|im2col"
)
_WRITTEN_IN_TRAINING = {"native_batch_norm": ("running_mean", "running_var")}  # its schema doesn't say so


@dataclass(frozen=True)
class Effects:
    """What one operator does with its arguments."""

    name: str
    parameters: tuple[str, ...]
    may_write: tuple[str, ...]  # see `written_names`
    outs: tuple[str, ...]  # the parameters that only receive results
    ignores_first: bool  # it uses no value of its first argument
    touches_no_elements: bool  # as a view does
    resizes: bool
    only_allocates: bool
    may_only_move: bool  # it copies or selects elements, unless it is told to `accumulate` or `reduce`
    is_composite: bool  # it is defined by other operators, and reaches a mode whole only where autograd is off
    is_pointwise: bool
    takes_device: bool

    def name_arguments(self, args: Args, kwargs: Kwargs) -> Kwargs:
        return dict(zip(self.parameters, args, strict=False)) | kwargs

    def written_names(self, named: Named) -> tuple[str, ...]:
        return () if self.name in _WRITTEN_IN_TRAINING and not named["training"] else self.may_write

    def read_names(self, named: Named) -> list[str]:
        """The arguments whose values it uses."""
        ignored = (*self.outs, *self.parameters[: self.ignores_first])
        return [] if self.touches_no_elements else [name for name in named if name not in ignored]

    def written(self, named: Named) -> Iterator[Tensor]:
        return tensors_in(named.get(name) for name in self.written_names(named))

    def read(self, named: Named) -> Iterator[Tensor]:
        return tensors_in(named[name] for name in self.read_names(named))


@cache
def effects_of(operator: Any) -> Effects:
    def has_kernel(key: str) -> bool:
        return torch._C._dispatch_has_kernel(operator.name()) and operator.has_kernel_for_dispatch_key(
            getattr(torch._C.DispatchKey, key)
        )

    name, parameters = operator.overloadpacket.__name__, operator._schema.arguments
    if operator.namespace != "aten" and hasattr(torch.ops.aten, name):  # the tables of names mean aten's `scatter_`
        name = f"{operator.namespace}::{name}"
    written = [one for one in parameters if one.alias_info and one.alias_info.is_write]
    return Effects(
        name=name,
        parameters=tuple(one.name for one in parameters),
        may_write=(*(one.name for one in written), *_WRITTEN_IN_TRAINING.get(name, ())),
        outs=tuple(one.name for one in written if one.kwarg_only),
        ignores_first=bool(_IGNORES_FIRST.fullmatch(name)),
        touches_no_elements=operator.is_view or Tag.inplace_view in operator.tags or name in _ONLY_METADATA,
        resizes=name.startswith("resize"),
        only_allocates=name in _ALLOCATIONS,
        may_only_move=bool(_MOVES.fullmatch(name.removesuffix("_"))),
        is_composite=has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU"),
        is_pointwise=Tag.pointwise in operator.tags,
        takes_device=any(one.name == "device" and one.kwarg_only for one in parameters),
    )


def written_by(operator: Any, args: Args, kwargs: Kwargs) -> Iterator[Tensor]:
    """Yields the tensors whose elements a call changes. A higher-order operator has no schema, and gives none."""
    if isinstance(operator, torch._ops.OpOverload) and not (effects := effects_of(operator)).touches_no_elements:
        yield from effects.written(effects.name_arguments(args, kwargs))


def has_python_kernel(operator: Any, key: str) -> bool:
    """Whether the program has registered a kernel for an operator, on a dispatch key."""
    return f"{operator.namespace}/{operator.name().rpartition('::')[2]}/{key}" in torch.library._impls
