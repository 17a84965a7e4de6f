"""Scales a test's float parameters, and changes the random floats that it draws."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from triton_san.explore.engine.strategy import Family, Proposal, SearchContext, Strategy
from triton_san.explore.engine.variant import RANDOM, VALUES, Variant
from triton_san.explore.inputs.draws import BOUNDED, FLOAT_DRAWS, DrawNumbering
from triton_san.explore.inputs.groups import FULL_SIZE_RANK, change_group

_FACTORS = (256.0, 1 / 256, 16.0, 1 / 16)
_PATTERN_RANKS = {"constants": 0.8, "zeros": 1.6, "negative": 2.2, "ties": 2.6, "shifted": 2.8}
_SHIFT = 100
_MOST_CONSTANTS = 8
_SMALLEST_CONSTANT, _LARGEST_CONSTANT = 1e-3, 1e4  # beyond these are an epsilon, or a stand-in for infinity
_UNSTABLE_ORDERS = {torch.sort, torch.argsort, torch.topk, Tensor.sort, Tensor.argsort, Tensor.topk}


def plantable(floats: Collection[float]) -> list[float]:
    chosen = sorted({abs(one) for one in floats if _SMALLEST_CONSTANT <= abs(one) <= _LARGEST_CONSTANT})
    return [sign * one for one in chosen[:_MOST_CONSTANTS] for sign in (1, -1)]


def _apply(pattern: str, drawn: Tensor, constants: list[float], is_bounded: bool) -> bool:
    """Changes a draw to what its generator could have given. Returns False if that can't have the pattern."""
    flat = drawn.view(-1)
    if pattern == "constants":
        low, high = (flat.min().item(), flat.max().item()) if is_bounded else (-_LARGEST_CONSTANT, _LARGEST_CONSTANT)
        fitting = [one for one in constants if low <= one <= high]
        for position, constant in enumerate(fitting):
            flat[position :: 2 * len(fitting) + 1] = constant
        return bool(fitting)
    if is_bounded:
        if pattern == "ties":
            flat[1::2] = flat[0].item()
        return pattern == "ties"
    if pattern == "zeros":
        flat[::3] = 0
        drawn[(0,) * max(drawn.dim() - 1, min(drawn.dim(), 1))] = 0
    elif pattern == "ties":
        flat.floor_().add_(0.5)
    elif pattern == "negative":
        flat.abs_().neg_()
    else:
        flat.add_(_SHIFT)
    return True


class ValueChanges:
    """Carries out a variant's factors and patterns for random floats."""

    def __init__(
        self,
        variant: Variant,
        under_test: Collection[CodeType],
        floats: Collection[float],
        name_member: Callable[[str, str], None],
    ) -> None:
        self._variant, self._name_member, self._constants = variant, name_member, plantable(floats)
        self._numbering = DrawNumbering(under_test)
        self._has_patterns = bool(variant.values_of(VALUES))
        self._is_active = self._has_patterns or bool(variant.values_of(RANDOM))
        self.has_left_bounds = False  # numbers from 0 to 1 may be meant as probabilities, or as fractions of a size
        self.has_open_order = False  # the test sorts equal values, and any order of those is right

    @property
    def planted(self) -> list[float]:
        """The constants that this variant may write into random tensors."""
        return self._constants if "constants" in self._variant.values_of(VALUES) else []

    def see(self, function: Any, result: Any) -> bool:
        """Returns whether it has changed the result."""
        self.has_open_order |= self._has_patterns and function in _UNSTABLE_ORDERS
        if not (self._is_active and function in FLOAT_DRAWS and result.is_floating_point()):
            return False
        if not (draw := self._numbering.identify(result)):
            return False
        if (factor := self._variant.value_for(RANDOM, draw.number)) is not None:
            result.data.mul_(factor)
            self.has_left_bounds |= function in BOUNDED and abs(float(factor)) > 1
            self._name_member(f"{RANDOM}{draw.number}", draw.words)
        pattern = self._variant.value_for(VALUES, draw.number)
        if (
            pattern
            and result.is_contiguous()
            and _apply(str(pattern), result.data, self._constants, function in BOUNDED)
        ):
            self._name_member(f"{VALUES}{draw.number}", draw.words)
        return bool(pattern) or factor is not None


def _scaled_parameter(context: SearchContext, base: Variant, subject: str, rank: float) -> Strategy:
    for step, factor in enumerate(_FACTORS):
        value = context.parameters.floats[subject] * factor
        yield Proposal(base.having({subject: value}), rank + (0.3, 0, 2.5, 2)[step] + context.delay([subject]))


def _strategies(context: SearchContext, base: Variant, rank: float) -> Iterator[Strategy]:
    for subject in context.parameters.floats:
        yield _scaled_parameter(context, base, subject, rank + 0.8)
    if not context.habits.float_type:
        return
    for step, factor in enumerate(_FACTORS[:3]):
        yield change_group(base, RANDOM, factor, rank + (0.5, 3.5, 1.8)[step])
    for pattern, delay in _PATTERN_RANKS.items():
        if pattern != "constants" or plantable(context.reach.floats):
            yield change_group(base, VALUES, pattern, rank + delay)


def _start(context: SearchContext, base: Variant) -> Iterator[Strategy]:
    if base.changes:
        yield from _strategies(context, Variant(), FULL_SIZE_RANK)
    yield from _strategies(context, base, 0)


FAMILY = Family(_start, _strategies)
