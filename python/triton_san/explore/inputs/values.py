"""Scales a test's float parameters, and the random inputs that it draws."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from triton_san.explore.engine.strategy import Family, Proposal, SearchContext, Strategy
from triton_san.explore.engine.variant import RANDOM, Variant, group_of
from triton_san.explore.inputs.groups import FULL_SIZE_RANK, change_group
from triton_san.process.callers import innermost_line_in

_BOUNDED = {torch.rand, torch.rand_like, Tensor.uniform_, torch.nn.init.uniform_}
_DRAWS = {torch.randn, torch.randn_like, torch.normal, Tensor.normal_, torch.nn.init.normal_, *_BOUNDED}
_FACTORS = (256.0, 1 / 256, 16.0, 1 / 16)
_SAMPLE = 4
_NOT_THE_CALLER = ("torch", "triton_san")


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_CALLER:
        frame = frame.f_back
    return frame


class Scaling:
    """Carries out a variant's factors for random inputs."""

    def __init__(self, variant: Variant, under_test: set[CodeType], name_member: Callable[[str, str], None]) -> None:
        self._variant, self._under_test, self._name_member = variant, under_test, name_member
        self._numbers: dict[Hashable, int] = {}
        self._twins: dict[Hashable, int] = {}
        self.has_left_bounds = False  # numbers from 0 to 1 may be meant as probabilities, or as fractions of a size

    def _scale(self, function: Any, drawn: Tensor) -> None:
        frame = _caller()
        if not drawn.is_floating_point() or innermost_line_in(self._under_test):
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

    def see(self, function: Any, result: Any) -> None:
        if function in _DRAWS and RANDOM in map(group_of, self._variant.values):
            self._scale(function, result)


def _scaled_parameter(context: SearchContext, base: Variant, subject: str, rank: float) -> Strategy:
    for step, factor in enumerate(_FACTORS):
        value = context.parameters.floats[subject] * factor
        yield Proposal(base.having({subject: value}), rank + (0.3, 0, 2.5, 2)[step] + context.delay([subject]))


def _strategies(context: SearchContext, base: Variant, rank: float) -> Iterator[Strategy]:
    for step, factor in enumerate(_FACTORS[:3]):
        yield change_group(base, RANDOM, factor, rank + (0.3, 3.5, 2.5)[step])
    for subject in context.parameters.floats:
        yield _scaled_parameter(context, base, subject, rank + 0.3)


def _start(context: SearchContext, base: Variant) -> Iterator[Strategy]:
    if base.changes:
        yield from _strategies(context, Variant(), FULL_SIZE_RANK)
    yield from _strategies(context, base, 0)


FAMILY = Family(_start, _strategies)
