"""Changes the random integers that a test draws, to others that its generator could have drawn.

Lengths so become empty or one token long, indices repeat, and a row holds only the lowest value, which often pads.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Collection, Iterator
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from triton_san.explore.engine.strategy import Family, SearchContext, Strategy
from triton_san.explore.engine.variant import TABLES, Variant
from triton_san.explore.inputs.draws import INTEGER_DRAWS, DrawNumbering
from triton_san.explore.inputs.groups import change_group
from triton_san.hooks.arguments import Args, Kwargs
from triton_san.process.callers import innermost_line_in

_RANKS = {"sparse": 0.4, "lowest": 1.4, "highest": 1.7, "ones": 2.4, "row": 3}


def _bounds(args: Args, kwargs: Kwargs) -> tuple[int, int] | None:
    """The lowest and highest value of a call of `randint` or `randint_like`."""
    numbers = [*(one for one in args if type(one) is int), *(kwargs[key] for key in ("low", "high") if key in kwargs)]
    if not numbers or not all(type(one) is int for one in numbers):
        return None
    return (numbers[0] if len(numbers) > 1 else 0), numbers[-1] - 1


def _apply(pattern: str, drawn: Tensor, lowest: int, highest: int) -> bool:
    if pattern in ("lowest", "highest"):
        drawn.fill_(lowest if pattern == "lowest" else highest)
    elif pattern == "sparse" and drawn.numel() > 1:
        drawn.view(-1)[1::2] = lowest
    elif pattern == "ones" and lowest < 1 <= highest:
        drawn.view(-1)[::2] = 1
    elif pattern == "row" and drawn.dim() > 1:
        drawn[0] = lowest
    else:
        return False
    return True


def _order(pattern: str, permutation: Tensor) -> bool:
    """A permutation's first entries often pick the places at which to cut a sequence."""
    if is_possible := pattern in ("lowest", "highest"):
        permutation.copy_(permutation.sort(descending=pattern == "highest").values)
    return is_possible


def intercept_randint(test_file: str, change: Callable[[int, int, int], int]) -> None:
    """Passes what a file draws with `random.randint` through `change(drawn, lowest, highest)`, for good."""
    generator = random.randint.__self__  # type: ignore[attr-defined]
    draw = generator.randrange  # which `randint` calls, however it was imported

    def draw_changed(*bounds: int) -> int:
        caller = sys._getframe(1)
        is_tests = caller.f_code.co_name == "randint" and sys._getframe(2).f_code.co_filename == test_file
        return change(draw(*bounds), bounds[0], bounds[1] - 1) if is_tests else draw(*bounds)

    generator.randrange = draw_changed


class TableChanges:
    """Carries out a variant's patterns for random integers."""

    def __init__(
        self, variant: Variant, under_test: Collection[CodeType], name_member: Callable[[str, str], None]
    ) -> None:
        self._variant, self._name_member, self._numbering = variant, name_member, DrawNumbering(under_test)
        self._is_active, self._under_test = bool(variant.values_of(TABLES)), under_test
        self._singles = 0

    def change_single(self, drawn: int, lowest: int, highest: int) -> int:
        """Takes the integers that Python draws one by one for the entries of one table."""
        self._singles += 1
        is_even = self._singles % 2 == 0
        patterns = {"lowest": lowest, "highest": highest, "sparse": lowest if is_even else drawn}
        patterns["ones"] = 1 if lowest < 1 <= highest and not is_even else drawn
        changed = patterns.get(str(self._variant.values.get(TABLES)), drawn)
        if changed == drawn or innermost_line_in(self._under_test):
            return drawn
        self._name_member(TABLES, "what the test draws with `random.randint`")
        return changed

    def see(self, function: Any, args: Args, kwargs: Kwargs, result: Any) -> bool:
        """Returns whether it has changed the result."""
        if not (self._is_active and function in INTEGER_DRAWS and (draw := self._numbering.identify(result))):
            return False
        if not (pattern := self._variant.value_for(TABLES, draw.number)) or not result.is_contiguous():
            return False
        if function is torch.randperm:
            is_changed = _order(str(pattern), result.data)
        else:
            is_changed = bool((bounds := _bounds(args, kwargs)) and _apply(str(pattern), result.data, *bounds))
        if is_changed:
            self._name_member(f"{TABLES}{draw.number}", draw.words)
        return is_changed


def _strategies(context: SearchContext, base: Variant, rank: float = 0) -> Iterator[Strategy]:
    for pattern, delay in _RANKS.items() if context.habits.draws_integers else ():
        yield change_group(base, TABLES, pattern, rank + delay)


FAMILY = Family(_strategies, _strategies)
