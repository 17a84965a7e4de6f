"""What one of torch's operators does on a GPU: which tensors it reads and writes, and if it makes the host wait.

The waits that torch's tags don't give are those that `torch.cuda.set_sync_debug_mode` shows on an H200.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tag, Tensor

from triton_san.host.cuda.residence import tensors_in

Named = Mapping[str, Any]

_ALLOCATIONS = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_ONLY_METADATA = (
    *("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "set_", "resize_", "resize_as_", "is_same_size"),
    *("is_pinned", "is_set_to", "record_stream", "_has_compatible_shallow_copy_type"),
)
_ALWAYS_WAIT = ("_linalg_check_errors", "_linalg_svd", "_linalg_eigh", "linalg_eig")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_UNDECLARED_WRITES = {"native_batch_norm": ("running_mean", "running_var")}


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[str, ...]
    written: tuple[str, ...]
    unread: tuple[str, ...]
    only_allocates: bool
    does_nothing: bool  # to any tensor's elements


@cache
def signature_of(operator: Any) -> Signature:
    name, arguments = operator.overloadpacket.__name__, operator._schema.arguments
    written = [one.name for one in arguments if one.alias_info and one.alias_info.is_write]
    return Signature(
        name,
        tuple(one.name for one in arguments),
        (*written, *_UNDECLARED_WRITES.get(name, ())),
        ("self",) if name.endswith("_like") or name.startswith("new_") else (),
        name in _ALLOCATIONS,
        operator.is_view or Tag.inplace_view in operator.tags or name in _ONLY_METADATA,
    )


def written_names(signature: Signature, named: Named) -> tuple[str, ...]:
    return () if signature.name in _UNDECLARED_WRITES and not named["training"] else signature.written


def _masks(named: Named) -> list[Tensor]:
    return [index for index in tensors_in(named["indices"]) if index.dtype in (torch.bool, torch.uint8)]


def is_masked_fill(name: str, named: Named, hosted: list[Tensor]) -> bool:
    """Torch turns `x[mask] = number` into `masked_fill_`. `hosted` are the arguments that are on the host."""
    if name not in _INDEXING[1:] or named.get("accumulate") or named["values"].numel() != 1:
        return False
    is_one_mask = len(_masks(named)) == len(list(tensors_in(named["indices"]))) == 1
    return is_one_mask and [id(tensor) for tensor in hosted] == [id(named["values"])]


def copies_from_host(name: str, named: Named, hosted: list[Tensor]) -> bool:
    """Whether it first copies its indices or values to the device."""
    return name in _INDEXING and bool(hosted) and not is_masked_fill(name, named, hosted)


def makes_host_wait(operator: Any, named: Named, hosted: list[Tensor]) -> bool:
    """For an operator on a device, apart from its copies."""
    name = signature_of(operator).name
    if name in _INDEXING:
        return bool(_masks(named)) and not is_masked_fill(name, named, hosted)
    if name.rstrip("_") in ("masked_fill", "index_fill"):
        return isinstance(named["value"], Tensor) and not hosted
    if name == "histc":
        return named.get("min", 0) == named.get("max", 0)
    if name == "normal":
        return isinstance(named.get("std"), Tensor)
    has_open_shape = Tag.dynamic_output_shape in operator.tags and named.get("output_size") is None
    return has_open_shape or Tag.data_dependent_output in operator.tags or name in _ALWAYS_WAIT


def _along(table: Tensor, named: Named) -> Tensor:
    return table.index_select(named["dim"], named["index"].flatten())


def _gathered(table: Tensor, named: Named) -> Tensor:
    return table.gather(named["dim"], named["index"])


def _indexed(table: Tensor, named: Named) -> Tensor:
    return torch.ops.aten.index(table, named["indices"])


# These touch only some elements of their first argument. Each function picks the same from a table of that shape.
_PICKERS = {
    **dict.fromkeys(("index", "index_put_", "_index_put_impl_"), _indexed),
    **dict.fromkeys(("index_select", "index_copy_", "index_add_", "index_fill_", "index_reduce_"), _along),
    **dict.fromkeys(("gather", "scatter_", "scatter_add_", "scatter_reduce_"), _gathered),
    **dict.fromkeys(("take", "put_"), lambda table, named: table.take(named["index"])),
    "embedding": lambda table, named: table[named["indices"]],
}


def picked_offsets(name: str, named: Named, tensor: Tensor) -> Tensor:
    """Where in its storage, in elements, an operator of `_PICKERS` touches its first argument."""
    offsets = _PICKERS[name](torch.full((), tensor.storage_offset()).expand(tensor.shape), named)
    for axis, (extent, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        steps = (torch.arange(extent) * stride).view(-1, *[1] * (tensor.dim() - axis - 1))
        offsets = offsets + _PICKERS[name](steps.expand(tensor.shape), named)
    return offsets


@dataclass(frozen=True)
class Use:
    tensor: Tensor
    writes: bool
    is_picked: bool = False  # see `picked_offsets`


def uses_of(signature: Signature, named: Named) -> Iterator[Use]:
    """Of its arguments. A write stands for a read of the same elements too."""
    written = written_names(signature, named)
    for position, (name, value) in enumerate(named.items()):
        if name in written or name not in signature.unread:
            for tensor in tensors_in((value,)):
                yield Use(tensor, name in written, position == 0 and signature.name in _PICKERS)
