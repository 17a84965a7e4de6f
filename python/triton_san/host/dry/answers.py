"""What torch's operators give for a large tensor of zeros, where that is not simply more zeros of a known shape."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from triton_san.hooks.hollow import holds_nothing
from triton_san.hooks.storages import Slot

aten = torch.ops.aten

_FLAG: Slot[bool] = Slot("flag_for_zeros")

# Each takes the operator's arguments. They run with the dry mode on, so a large result is hollow too.
SHAPES: dict[Any, Callable[..., Any]] = {}


def _answers(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(answer: Callable[..., Any]) -> Callable[..., Any]:
        SHAPES.update(dict.fromkeys(operators, answer))
        return answer

    return register


def _longs(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int64)


@_answers(aten.nonzero.default)
def _nonzero(tensor: Tensor) -> Tensor:
    return _longs(0, tensor.dim())


@_answers(aten.masked_select.default)
def _masked_select(tensor: Tensor, mask: Tensor) -> Tensor:
    copies = torch.broadcast_tensors(tensor, mask)[0].numel() // max(mask.numel(), 1)
    return tensor.new_zeros(0 if holds_nothing(mask.untyped_storage()) else int(mask.sum()) * copies)


def _one_value(tensor: Tensor, wants_inverse: bool, wants_counts: bool, dim: int | None) -> tuple[Tensor, ...]:
    shape, count = (tensor.shape, tensor.numel()) if dim is None else ([tensor.shape[dim]], tensor.shape[dim])
    values = tensor.new_zeros(1 if dim is None else tensor.narrow(dim, 0, 1).shape)
    return values, _longs(*shape) if wants_inverse else _longs(0), _longs(int(wants_counts)) + count


@_answers(aten._unique2.default)
def _unique(tensor: Tensor, sorted: bool = True, inverse: bool = False, counts: bool = False) -> Any:
    return _one_value(tensor, inverse, counts, None)


@_answers(aten.unique_dim.default)
def _unique_slices(tensor: Tensor, dim: int, sorted: bool = True, inverse: bool = False, counts: bool = False) -> Any:
    return _one_value(tensor, inverse, counts, dim)


@_answers(aten.unique_consecutive.default)
def _unique_runs(tensor: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Any:
    return _one_value(tensor, inverse, counts, dim)


@_answers(aten.bincount.default)
def _bincount(tensor: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if weights is not None:
        bins = 1 if holds_nothing(tensor.untyped_storage()) else int(tensor.max()) + 1
        return weights.new_zeros(max(bins, minlength))
    return (torch.arange(max(minlength, 1)) == 0) * tensor.numel()


@_answers(aten.repeat_interleave.Tensor)
def _repeat_interleave(repeats: Tensor, output_size: int | None = None) -> Tensor:
    return repeats.new_zeros(output_size or 0)


def note_flags(result: Tensor, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Hollow flags read as False. This remembers what they are for zeros, so that `isfinite(x).all()` holds."""

    def sample(value: Any) -> Any:
        if not isinstance(value, Tensor) or value.numel() == 1:
            return value
        flag = bool(_FLAG.get(value.untyped_storage()))
        return torch.full((1,), flag, dtype=value.dtype)

    tensors = [value for value in args if isinstance(value, Tensor) and value.numel() > 1]
    if (
        result.dtype is torch.bool
        and "out" not in kwargs
        and all(holds_nothing(one.untyped_storage()) for one in tensors)
    ):
        _FLAG.set(result.untyped_storage(), bool(operator(*map(sample, args), **kwargs)))


def verdict(operator: Any, args: tuple[Any, ...]) -> Tensor | None:
    """What `all` or `any` says of such flags."""
    is_asked = operator in (aten.all.default, aten.any.default)
    return torch.tensor(True) if is_asked and _FLAG.get(args[0].untyped_storage()) else None


def without_masks(indices: list[Tensor | None]) -> list[Tensor | None]:
    """Indices in which each mask has become the positions that it picks."""
    is_mask = [index is not None and index.dtype in (torch.bool, torch.uint8) and index.dim() > 0 for index in indices]
    parts = (index.nonzero().unbind(1) if mask else [index] for index, mask in zip(indices, is_mask, strict=True))  # type: ignore[union-attr]
    return [index for part in parts for index in part]


def distinct_positions(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
) -> tuple[Tensor, int] | None:
    """The result that must name each position once along an axis, as a sort's does even where all values tie."""
    if name == "sort":
        return result[1], args[1] if args[1:] else kwargs.get("dim", -1)
    if name == "topk":
        return result[1], args[2] if args[2:] else -1
    return (result, -1) if name == "multinomial" else None
