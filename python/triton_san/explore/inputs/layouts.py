"""Gives the code under test the same values in another layout: as its inputs, and as the gradients of its outputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from triton_san.device.operations import in_memory_order, is_dense
from triton_san.explore.engine.profile import LaunchProfile
from triton_san.explore.engine.strategy import Family, SearchContext, Strategy
from triton_san.explore.engine.variant import GRADIENTS, INPUTS, LAYOUTS, Variant
from triton_san.explore.inputs.draws import FLOAT_DRAWS, INTEGER_DRAWS
from triton_san.explore.inputs.groups import FULL_SIZE_RANK, change_group
from triton_san.hooks.arguments import tensors_in

_RANKS = {"sliced": 0.9, "column_major": 1.3, "transposed": 3, "permuted": 5}
_WIDTHS = 3  # neighbouring inputs get different strides, so that one's can't pass for another's


def _can_lay_out(tensor: torch.Tensor, layout: str) -> bool:
    """Whether a tensor can have a layout. A row of integers is a table, which nobody slices with a step."""
    fewest_axes = {"sliced": 1 if tensor.is_floating_point() else 2, "permuted": 3}.get(layout, 2)
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return layout in LAYOUTS and is_plain and tensor.dim() >= fewest_axes and tensor.numel() > 1


def lay_out(tensor: torch.Tensor, layout: str, number: int) -> torch.Tensor:
    """Copies a tensor into a layout. Most have gaps, so that a kernel that takes it for dense leaves the view."""
    if layout == "column_major":
        return tensor.new_zeros(tensor.mT.shape).mT.copy_(tensor)
    spread = 2 + number % _WIDTHS
    if tensor.dim() == 1:
        return tensor.new_zeros(len(tensor), spread)[:, 0].copy_(tensor)
    first, second, widened = {"sliced": (-1, -1, -1), "transposed": (-2, -1, -1), "permuted": (-3, -2, -2)}[layout]
    shape = list(tensor.transpose(first, second).shape)
    extent = shape[widened]
    shape[widened] *= spread
    return tensor.new_zeros(shape).narrow(widened, 0, extent).transpose(first, second).copy_(tensor)


@dataclass(frozen=True)
class CallSite:
    """A call in the test's own code that may lead to a launch."""

    place: str
    callee: str
    labels: dict[int | str, str]  # the text of each argument whose layout may be changed
    launches: bool  # its statement led to a launch


class Layouts:
    """Carries out a variant's changes of layout, at the calls into the code under test."""

    def __init__(self, variant: Variant, reach: LaunchProfile, name_member: Callable[[str, str], None]) -> None:
        self._variant, self._reach, self._name_member = variant, reach, name_member
        self._numbers: dict[str, dict[Hashable, int]] = {INPUTS: {}, GRADIENTS: {}}
        self._is_inside = False

    def _choose(self, group: str, key: Hashable, tensor: torch.Tensor) -> tuple[int, str | None]:
        """Returns a member's number, which is the same in every run, and its new layout if it gets one."""
        number = self._numbers[group].setdefault(key, len(self._numbers[group]) + 1)
        layout = self._variant.value_for(group, number)
        return number, str(layout) if layout and _can_lay_out(tensor, str(layout)) else None

    @staticmethod
    def see(function: Any, result: Any) -> bool:
        """Rearranges a random tensor as if it had been drawn contiguous, and returns whether that has changed it.

        torch fills in the order of memory. So with one seed, `randn_like` of a result whose layout has followed its
        input's would differ from `randn_like` of the reference's.
        """
        if not (function in FLOAT_DRAWS or function in INTEGER_DRAWS) or result.is_contiguous() or not is_dense(result):
            return False
        result.data.copy_(in_memory_order(result.data).view(result.shape).clone())
        return True

    def _hook_gradients(self, site: CallSite, result: Any) -> None:
        for position, tensor in enumerate(one for one in tensors_in([result]) if one.grad_fn):
            number, layout = self._choose(GRADIENTS, (id(site), position), tensor)
            if layout:
                words = f"the gradient of result {position} of `{site.callee}` at {site.place}"
                tensor.register_hook(partial(self._lay_out_gradient, layout, number, words))

    def _lay_out_gradient(self, layout: str, number: int, words: str, gradient: torch.Tensor | None) -> Any:
        if gradient is None or not _can_lay_out(gradient, layout):
            return None
        self._name_member(f"{GRADIENTS}{number}", words)
        return lay_out(gradient, layout, number)

    def call(self, site: CallSite, callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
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


def _strategies(context: SearchContext, base: Variant, rank: float) -> Iterator[Strategy]:
    for layout, delay in _RANKS.items():
        if context.habits.differentiates:
            yield change_group(base, GRADIENTS, layout, rank + delay)
        yield change_group(base, INPUTS, layout, rank + delay)


def _start(context: SearchContext, base: Variant) -> Iterator[Strategy]:
    if base.changes:
        yield from _strategies(context, Variant(), FULL_SIZE_RANK)
    yield from _strategies(context, base, 0)


FAMILY = Family(_start, _strategies)
