"""Gives the code under test the same values in another layout: as its inputs, and as the gradients of its outputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import torch

from triton_san.explore.reach import Reach
from triton_san.explore.rewriting import Call
from triton_san.explore.variant import GRADIENTS, INPUTS, Variant

_WIDTHS = 3  # neighbouring inputs get different strides, so that one's can't pass for another's


def _can_lay_out(tensor: torch.Tensor, layout: str) -> bool:
    """A row of integers is a table of offsets or lengths, which nobody slices with a step."""
    fewest_axes = {"sliced": 1 if tensor.is_floating_point() else 2, "transposed": 2, "permuted": 3}[layout]
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and tensor.dim() >= fewest_axes and tensor.numel() > 1


def lay_out(tensor: torch.Tensor, layout: str, number: int) -> torch.Tensor:
    """Every layout has gaps, because a kernel that takes a plain transpose for dense touches only its elements."""
    spread = 2 + number % _WIDTHS
    if tensor.dim() == 1:
        return tensor.new_zeros(len(tensor), spread)[:, 0].copy_(tensor)
    first, second, widened = {"sliced": (-1, -1, -1), "transposed": (-2, -1, -1), "permuted": (-3, -2, -2)}[layout]
    shape = list(tensor.transpose(first, second).shape)
    extent = shape[widened]
    shape[widened] *= spread
    return tensor.new_zeros(shape).narrow(widened, 0, extent).transpose(first, second).copy_(tensor)


def _outputs(result: Any) -> Iterator[torch.Tensor]:
    if isinstance(result, (tuple, list, dict)):
        for inner in result.values() if isinstance(result, dict) else result:
            yield from _outputs(inner)
    elif isinstance(result, torch.Tensor) and result.grad_fn:
        yield result


class Layouts:
    def __init__(self, variant: Variant, reach: Reach, name_member: Callable[[str, str], None]) -> None:
        self._variant, self._reach, self._name_member = variant, reach, name_member
        self._numbers: dict[str, dict[Hashable, int]] = {INPUTS: {}, GRADIENTS: {}}
        self._is_inside = False

    def _choose(self, group: str, key: Hashable, tensor: torch.Tensor) -> tuple[int, str | None]:
        """Members are numbered whatever is done to them, so that one's number is the same in every run."""
        number = self._numbers[group].setdefault(key, len(self._numbers[group]) + 1)
        layout = self._variant.value_for(group, number)
        return number, str(layout) if layout and _can_lay_out(tensor, str(layout)) else None

    def _hook_gradients(self, site: Call, result: Any) -> None:
        for position, tensor in enumerate(_outputs(result)):
            number, layout = self._choose(GRADIENTS, (id(site), position), tensor)
            if layout:
                words = f"the gradient of result {position} of `{site.callee}` at {site.place}"
                tensor.register_hook(partial(self._lay_out_gradient, layout, number, words))

    def _lay_out_gradient(self, layout: str, number: int, words: str, gradient: torch.Tensor | None) -> Any:
        if gradient is None or not _can_lay_out(gradient, layout):
            return None
        self._name_member(f"{GRADIENTS}{number}", words)
        return lay_out(gradient, layout, number)

    def call(self, site: Call, callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside:
            return callee(*args, **kwargs)
        replaced: dict[torch.Tensor, torch.Tensor] = {}
        members: dict[str, str] = {}

        def replace(key: int | str, value: Any, *path: int) -> Any:
            if type(value) in (tuple, list) and any(isinstance(one, torch.Tensor) for one in value):
                return type(value)(replace(key, one, *path, index) for index, one in enumerate(value))
            if not isinstance(value, torch.Tensor) or not site.labels:
                return value
            number, layout = self._choose(INPUTS, (id(site), key, *path), value)
            # A part of a larger tensor has a layout that the test chose, and may share its memory on purpose.
            if layout and value not in replaced and value.nbytes == value.untyped_storage().nbytes():
                replaced[value] = lay_out(value, layout, number)
                label = site.labels.get(key, f"argument {key}") + "".join(f"[{index}]" for index in path)
                members[f"{INPUTS}{number}"] = f"`{label}` at {site.place}"
            return replaced.get(value, value)

        args = tuple(replace(position, value) for position, value in enumerate(args))
        kwargs = {name: replace(name, value) for name, value in kwargs.items()}
        launches, self._is_inside = self._reach.launches, True
        try:
            result = callee(*args, **kwargs)
        finally:
            self._is_inside = False
            for subject, words in members.items() if self._reach.launches > launches else ():
                self._name_member(subject, words)
        for original, replacement in replaced.items():
            original.data.copy_(replacement.data)  # it may be an output
        self._hook_gradients(site, result)
        return result
