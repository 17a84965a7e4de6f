"""What one of torch's operators does on a GPU: which elements it touches, and whether it makes the host wait.

The waits that torch's tags don't give are those that `torch.cuda.set_sync_debug_mode` shows on an H200.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tag, Tensor

from triton_san.hooks.arguments import tensors_in
from triton_san.hooks.effects import Effects, Named, effects_of

_ALWAYS_WAIT = (
    *("_linalg_check_errors", "_linalg_svd", "_linalg_eigh", "linalg_eig", "linalg_pinv", "linalg_matrix_exp"),
    *(f"_to_sparse{layout}" for layout in ("", "_csr", "_csc", "_bsr", "_bsc")),
)
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")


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
    """Whether an operator on a device makes the host wait, apart from its copies."""
    name = effects_of(operator).name
    if name in _INDEXING:
        return bool(_masks(named)) and not is_masked_fill(name, named, hosted)
    if name.rstrip("_") in ("masked_fill", "index_fill"):
        return isinstance(named["value"], Tensor) and not hosted
    if name == "histc":
        return named.get("min", 0) == named.get("max", 0)
    if name == "isin":  # a long list is searched by sorting, which needs `unique`
        elements, sought = (named.get(one) for one in ("elements", "test_elements"))
        is_pair = isinstance(elements, Tensor) and isinstance(sought, Tensor) and not named.get("assume_unique")
        return bool(is_pair and sought.numel() >= int(10 * elements.numel() ** 0.145))  # type: ignore[union-attr]
    if name == "segment_reduce":
        return named.get("lengths") is not None and not named.get("unsafe")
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


def _indexed_axes(name: str, named: Named, rank: int) -> int:
    """How many leading axes hold all those that an operator of `_PICKERS` chooses from."""
    if _PICKERS[name] is _indexed:
        masks = (torch.bool, torch.uint8)
        return sum(one.dim() if one is not None and one.dtype in masks else 1 for one in named["indices"])
    if _PICKERS[name] is _along:
        return named["dim"] % max(rank, 1) + 1
    return 1 if name == "embedding" else rank


def picked_runs(name: str, named: Named, tensor: Tensor) -> tuple[Tensor, int]:
    """Where an operator of `_PICKERS` touches its first argument's storage: runs' starts and length, in elements."""
    run, axes = 1, _indexed_axes(name, named, tensor.dim())
    if _PICKERS[name] is _along:
        named = {**named, "dim": axes - 1}
    while tensor.dim() > axes and tensor.size(-1) and tensor.stride(-1) == run:
        run, tensor = run * tensor.size(-1), tensor.detach()[..., 0]
    offsets = _PICKERS[name](torch.full((), tensor.storage_offset()).expand(tensor.shape), named)
    for axis, (extent, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        steps = (torch.arange(extent) * stride).view(-1, *[1] * (tensor.dim() - axis - 1))
        offsets = offsets + _PICKERS[name](steps.expand(tensor.shape), named)
    return offsets, run


@dataclass(frozen=True)
class TensorUse:
    tensor: Tensor
    writes: bool
    is_picked: bool = False  # see `picked_runs`


def uses_of(effects: Effects, named: Named) -> Iterator[TensorUse]:
    """Yields the use of each argument. A write stands for a read of the same elements too."""
    written, read = effects.written_names(named), effects.read_names(named)
    for position, (name, value) in enumerate(named.items()):
        if name in written or name in read:
            for tensor in tensors_in((value,)):
                yield TensorUse(tensor, name in written, position == 0 and effects.name in _PICKERS)
