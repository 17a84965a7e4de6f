"""Puts a random gradient in place of ones, which hide a backward pass that reads the wrong element or none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from triton_san.explore.engine.strategy import Family, SearchContext, Strategy, once
from triton_san.explore.engine.variant import GRADIENTS, Variant
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.process.callers import innermost_line_in

# Where each function that starts a backward pass takes the gradient: its position and its keyword
BACKWARD_CALLS: dict[Any, tuple[int, str]] = {
    Tensor.backward: (1, "gradient"),
    torch.autograd.backward: (1, "grad_tensors"),
    torch.autograd.grad: (2, "grad_outputs"),
}
_TOTALS = ("SumBackward0", "MeanBackward0")


def _weights(like: Tensor) -> Tensor:
    """Draws the same weights for every tensor of one size. Eighths are exact in each type."""
    eighths = torch.randint(2, 8, (like.numel(),), generator=torch.Generator().manual_seed(like.numel()))
    return torch.empty_like(like, memory_format=torch.contiguous_format).copy_(eighths.view(like.shape) / 8)


class GradientChanges:
    """Carries out `@gradient=random`, for the test's result and for its reference's alike."""

    def __init__(
        self, variant: Variant, under_test: Collection[CodeType], name_member: Callable[[str, str], None]
    ) -> None:
        self._is_active = "random" in variant.values_of(GRADIENTS)
        self._under_test, self._name_member = under_test, name_member
        self._changed: Counter[Hashable] = Counter()

    @property
    def is_one_sided(self) -> bool:
        """Whether some gradient changed with no twin, as when the test works out what it expects by hand."""
        return any(count % 2 for count in self._changed.values())

    def _spread(self, results: tuple[Tensor, ...], _: object) -> tuple[Tensor, ...]:
        self._changed["total", results[0].shape] += 1
        return (results[0] * _weights(results[0]),)

    def _replace(self, root: Tensor, gradient: Tensor | None) -> Tensor | None:
        if not root.is_floating_point() or (root.numel() != 1 if gradient is None else not (gradient == 1).all()):
            return gradient
        self._name_member(GRADIENTS, "the gradient")
        if root.grad_fn and root.grad_fn.name() in _TOTALS:
            root.grad_fn.register_hook(self._spread)
            return gradient
        self._changed["root", root.shape] += 1
        return _weights(root.detach() if gradient is None else gradient)

    def change(self, function: Any, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        if not (self._is_active and function in BACKWARD_CALLS) or innermost_line_in(self._under_test):
            return args, kwargs
        position, keyword = BACKWARD_CALLS[function]
        given = args[position] if len(args) > position else kwargs.get(keyword)
        roots = [args[0]] if isinstance(args[0], Tensor) else list(args[0])
        gradients = [given] * len(roots) if given is None or isinstance(given, Tensor) else list(given)
        if len(gradients) != len(roots) or not all(isinstance(root, Tensor) for root in roots):
            return args, kwargs
        changed = [self._replace(root, gradient) for root, gradient in zip(roots, gradients, strict=True)]
        value = changed[0] if function is Tensor.backward else changed
        if len(args) > position:
            return (*args[:position], value, *args[position + 1 :]), kwargs
        return args, kwargs | {keyword: value}


def _start(context: SearchContext, base: Variant) -> Iterator[Strategy]:
    if context.habits.differentiates:
        yield once(base.having({GRADIENTS: "random"}), 0.2)


FAMILY = Family(_start)
