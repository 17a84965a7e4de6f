"""Scales the random inputs that a test draws, and notices when its expected result overflows as well."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from triton_san.explore.reach import place_under_test
from triton_san.explore.variant import RANDOM, Variant, group_of

_BOUNDED = {torch.rand, torch.rand_like, Tensor.uniform_, torch.nn.init.uniform_}
_DRAWS = {torch.randn, torch.randn_like, torch.normal, Tensor.normal_, torch.nn.init.normal_, *_BOUNDED}
_COMPARISONS = {
    *(torch.allclose, torch.isclose, torch.equal, torch.eq, torch.sub, torch.nn.functional.mse_loss),
    *(Tensor.allclose, Tensor.isclose, Tensor.equal, Tensor.eq, Tensor.sub, Tensor.__eq__, Tensor.__sub__),
}
_SAMPLE = 4
_NOT_THE_CALLER = ("torch", "triton_san")


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_CALLER:
        frame = frame.f_back
    return frame


class Scaling:
    def __init__(self, variant: Variant, under_test: set[CodeType], name_member: Callable[[str, str], None]) -> None:
        self._variant, self._under_test, self._name_member = variant, under_test, name_member
        self._numbers: dict[Hashable, int] = {}
        self._twins: dict[Hashable, int] = {}
        self._largest = torch.finfo(torch.float32).max  # that every input's type holds
        self.has_left_bounds = False  # numbers from 0 to 1 may be meant as probabilities, or as fractions of a size
        self.overflows_anyway = False

    def _scale(self, function: Any, drawn: Tensor) -> None:
        frame = _caller()
        if not drawn.is_floating_point() or place_under_test(self._under_test):
            return
        outer = frame.f_back or frame  # one helper may draw every input
        number = self._numbers.setdefault((frame.f_code, frame.f_lasti, outer.f_lasti), len(self._numbers) + 1)
        # A test may draw one input twice from one seed, and give the second to its reference.
        number = self._twins.setdefault((drawn.shape, *drawn.data.flatten()[:_SAMPLE].tolist()), number)
        if (factor := self._variant.value_for(RANDOM, number)) is not None:
            drawn.data.mul_(factor)
            self.has_left_bounds |= function in _BOUNDED and abs(float(factor)) > 1
            place = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
            self._name_member(f"{RANDOM}{number}", f"the random {tuple(drawn.shape)} tensor at {place}")

    def _compare(self, first: Tensor, second: Tensor) -> None:
        """A result that is not finite is no fault of the kernel's, if the expected one is out of range there too."""
        if first.shape == second.shape and first.is_floating_point() and second.is_floating_point():
            first, second = first.detach().double(), second.detach().double()
            beyond = ~(first.abs() <= self._largest) & ~(second.abs() <= self._largest)
            beyond &= ~(first.isneginf() & second.isneginf())  # as in a mask, or the logarithm of 0
            self.overflows_anyway |= bool((beyond & ~(first.isfinite() & second.isfinite())).any())

    def see(self, function: Any, args: tuple[Any, ...], result: Any) -> None:
        if isinstance(result, Tensor) and result.dtype == torch.float16:
            self._largest = torch.finfo(torch.float16).max
        if function in _DRAWS and RANDOM in map(group_of, self._variant.values):
            self._scale(function, result)
        is_comparison = function in _COMPARISONS and list(map(type, args[:2])) == [Tensor, Tensor]
        if is_comparison and not self._variant.dry and not place_under_test(self._under_test):
            with torch._C.DisableTorchFunction():
                self._compare(args[0], args[1])
