"""Excuses a NaN or an infinity where the test's expected result is out of range in the same place.

In a test that compares nothing, it is enough that the test's own arithmetic overflowed float16 before any kernel did.
"""

import re
from collections.abc import Collection
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from triton_san.explore.oracles.comparisons import is_comparison
from triton_san.hooks.unseen import unseen
from triton_san.process.callers import innermost_line_in
from triton_san.report.finding import Finding, merge_findings

_GROWING = re.compile(r"mul|mm$|einsum|pow|square|exp$")  # other calls may make an infinity on purpose


def _has_overflowed(args: tuple[Any, ...], result: Tensor) -> bool:
    """Whether finite arguments gave an infinite result."""
    with unseen():
        if not result.isinf().any():
            return False
        return all(torch.as_tensor(one).isfinite().all() for one in args if isinstance(one, Tensor | float))


class RangeOracle:
    def __init__(self, under_test: Collection[CodeType]) -> None:
        self._under_test = under_test
        self._largest = torch.finfo(torch.float32).max  # that every input's type holds
        self._overflows_anyway = self._has_compared = self._test_overflowed_first = False
        self._held: list[Finding] = []

    def _compare(self, first: Tensor, second: Tensor) -> None:
        if first.shape == second.shape and first.is_floating_point() and second.is_floating_point():
            self._has_compared = True
            first, second = first.detach().double(), second.detach().double()
            beyond = ~(first.abs() <= self._largest) & ~(second.abs() <= self._largest)
            if first.isfinite().any():  # among numbers, minus infinity is a mask, or the logarithm of 0
                beyond &= ~(first.isneginf() & second.isneginf())
            self._overflows_anyway |= bool((beyond & ~(first.isfinite() & second.isfinite())).any())

    def see(self, function: Any, args: tuple[Any, ...], result: Any) -> None:
        """Looks at one of the test's calls into torch."""
        name = getattr(function, "__name__", "")
        if isinstance(result, Tensor) and result.dtype == torch.float16:
            self._largest = torch.finfo(torch.float16).max
            is_settled = self._held or self._test_overflowed_first
            if not is_settled and _GROWING.search(name) and not innermost_line_in(self._under_test):
                self._test_overflowed_first = _has_overflowed(args, result)
        has_two_tensors = list(map(type, args[:2])) == [Tensor, Tensor]
        compares = has_two_tensors and is_comparison(name, or_a_step_of_one=True)
        if compares and not innermost_line_in(self._under_test):
            with torch._C.DisableTorchFunction():
                self._compare(args[0], args[1])

    def hold(self, finding: Finding) -> None:
        """Keeps a finding back, since a run that is cut short never shows what the test expects."""
        self._held = merge_findings([*self._held, finding])

    def standing(self) -> list[Finding]:
        """The findings that stand, once the test has ended."""
        is_excused = self._overflows_anyway if self._has_compared else self._test_overflowed_first
        return [] if is_excused else self._held
