"""Finds and numbers the random tensors that a test's own code draws."""

from __future__ import annotations

import sys
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType

import torch
from torch import Tensor

from triton_san.process.callers import innermost_line_in

BOUNDED = {torch.rand, torch.rand_like, Tensor.uniform_, torch.nn.init.uniform_}
FLOAT_DRAWS = {torch.randn, torch.randn_like, torch.normal, Tensor.normal_, torch.nn.init.normal_, *BOUNDED}
INTEGER_DRAWS = {torch.randint, torch.randint_like, torch.randperm}
FILLERS = {torch.empty, torch.zeros, torch.ones, torch.full, torch.eye, torch.linspace, torch.arange, torch.tensor}

_SAMPLE = 4
_NOT_THE_CALLER = ("torch", "triton_san")


def calling_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_CALLER:
        frame = frame.f_back
    return frame


@dataclass(frozen=True)
class Draw:
    number: int  # from 1, and the same in every run
    words: str


class DrawNumbering:
    """Numbers draws by their place in the source."""

    def __init__(self, under_test: Collection[CodeType]) -> None:
        self._under_test = under_test
        self._numbers: dict[Hashable, int] = {}
        self._twins: dict[Hashable, int] = {}

    def identify(self, drawn: Tensor) -> Draw | None:
        """Returns None for what the code under test draws, such as a dropout mask."""
        if innermost_line_in(self._under_test) or not drawn.numel():
            return None
        frame = calling_frame()
        outer = frame.f_back or frame  # one helper may draw every input
        number = self._numbers.setdefault((frame.f_code, frame.f_lasti, outer.f_lasti), len(self._numbers) + 1)
        # A test may draw one input twice from one seed, and give the second to its reference.
        number = self._twins.setdefault((drawn.shape, *drawn.data.flatten()[:_SAMPLE].tolist()), number)
        place = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
        return Draw(number, f"the random {tuple(drawn.shape)} tensor at {place}")
