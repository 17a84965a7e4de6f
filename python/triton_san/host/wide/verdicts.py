"""Measures a comparison on the twins, and says what made it fail. Call all of this inside `unseen`."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import torch
from torch import Tensor

from triton_san.host.wide.comparisons import Comparison, Operand
from triton_san.host.wide.twins import WIDE_BITS, Twins, members, precision_of

NOISE = 1e-5  # of a tensor's largest value. Correct code stays below it, though its constants have only 7 or 8 digits

_SMALLEST = 1e-13
_FILLER = 6e4  # an equal value this large stands for minus infinity, and says nothing of the tensor's scale
_WIDE_ROUNDING = 1e-4  # of the real rounding error, which is some 2**29 times the twins' own
_IMPORTED_NOISE, _IMPORTED_SLACK_BITS = 1e-4, 4
_MOST_OF_IT, _LITTLE_OF_IT = 0.8, 0.3  # the twins' share of the real difference
_CONSTANT_NOISE = 2e-7  # of an element, from constants in float32
_TAIL = 1e-2
_RESIDUE, _RESIDUE_AT_ZERO = 2e-3, 0.1  # of the largest value
_FEW_STEPS = 0.02  # of the elements


class FailureCause(Enum):
    """Why a comparison failed."""

    WRONG = auto()
    ROUNDING = auto()
    UNCLEAR = auto()


@dataclass(frozen=True)
class Ruling:
    cause: FailureCause
    reason: str = ""  # why it is unclear


def gap(first: Tensor, second: Tensor) -> Tensor:
    """The size of each difference. Two NaNs have none, and a NaN is infinitely far from a number."""
    if (sizes := (first - second).abs_()).sum().isfinite():
        return sizes
    is_same = (first == second) | (first.isnan() & second.isnan())
    return sizes.nan_to_num_(torch.inf, torch.inf).masked_fill_(is_same, 0)


def finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0, 0, 0)


def norm(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(finite(values)))


def largest(values: Tensor) -> float:
    return float(finite(values).abs_().max()) if values.numel() else 0


class Measurement:
    """How far apart the two sides of a comparison are, in the real tensors and in their twins."""

    def __init__(self, comparison: Comparison, twins: Twins) -> None:
        self.comparison, self.ours, self.theirs = comparison, comparison.ours, comparison.theirs
        ours, theirs = self.ours, self.theirs
        self.wide_gap, self.real_gap = gap(ours.wide, theirs.wide), gap(ours.real, theirs.real)
        self._sizes = ours.wide.abs()
        torch.maximum(self._sizes, theirs.wide.abs(), out=self._sizes).nan_to_num_(0, 0, 0)
        self._is_filler = self._sizes >= _FILLER
        if self._is_filler.any():
            self._is_filler &= (self.wide_gap == 0) & (self.real_gap == 0)
            self._sizes.masked_fill_(self._is_filler, 0)
        self.scale = float(self._sizes.max()) if self._sizes.numel() else 0
        # What only one side takes from outside torch may be a rounded copy of what the other side computes.
        one_sided = [twins.import_bits[number] for number in members(ours.lineage.imports ^ theirs.lineage.imports)]
        self.has_imported_reference = bool(theirs.lineage.imports & ~ours.lineage.imports)
        bits = min(one_sided, default=WIDE_BITS)
        self.floor = NOISE if bits == WIDE_BITS else max(_IMPORTED_NOISE, 2.0 ** (_IMPORTED_SLACK_BITS - bits))
        self.is_whole = not (ours.dtype.is_floating_point or theirs.dtype.is_floating_point)
        self.is_stepped = self.is_whole or ours.lineage.is_stepped or theirs.lineage.is_stepped
        self.has_ties = ours.lineage.has_ties or theirs.lineage.has_ties
        self.is_random = ours.lineage.is_random or theirs.lineage.is_random

    def rounding_of(self, side: Operand) -> Tensor:
        return finite(side.real - side.wide).masked_fill_(self._is_filler, 0)

    @cached_property
    def _least_noise(self) -> float:
        return max(_SMALLEST, *(_WIDE_ROUNDING * largest(self.rounding_of(one)) for one in (self.ours, self.theirs)))

    @cached_property
    def error(self) -> float:
        """The twins' largest difference, as a share of the largest value."""
        widest = float(self.wide_gap.max())
        is_noise = widest <= _SMALLEST or (widest > NOISE * self.scale and widest <= self._least_noise)
        return 0 if is_noise else min(widest / (self.scale or 1), 1)

    @property
    def agrees(self) -> bool:
        return self.error <= (0 if self.is_whole else self.floor)

    @cached_property
    def real_error(self) -> float:
        return float(self.real_gap.max()) / (self.scale or 1)

    @cached_property
    def wrong(self) -> Tensor:
        """The elements whose twins differ by more than noise."""
        if self.is_whole:
            return self.wide_gap > 0
        share = 0.01 if self.floor == NOISE else 1  # of the tensor's scale, by which a small element may be off
        return self.wide_gap > self.floor * (self._sizes + share * self.scale) + self._least_noise

    @property
    def is_smooth_but_for_a_few(self) -> bool:
        """Whether most elements differ a little and a few by far more, as where an epsilon meets a tiny value."""
        differs = self.wide_gap > _CONSTANT_NOISE * self._sizes
        is_general = 2 * int(differs.sum()) > differs.numel()
        return is_general and float(self.wide_gap.median()) <= _TAIL * largest(self.wide_gap)

    def is_residue_beside(self, usual_scale: float) -> bool:
        """Whether every element differs by as little as an epsilon leaves. That is more where the other side is 0."""
        share = _RESIDUE_AT_ZERO if largest(self.theirs.wide) <= NOISE * usual_scale else _RESIDUE
        return bool(self.wide_gap.all()) and float(self.wide_gap.median()) <= share * max(usual_scale, self.scale)

    @cached_property
    def obstacle(self) -> str | None:
        """Why the twins can't be trusted here."""
        ours, theirs = self.ours, self.theirs
        if lost := ours.lineage.lost or theirs.lineage.lost:
            return lost
        if (theirs.wide.isnan() & (ours.wide.isnan() | (not theirs.lineage.launches))).any():
            return "the reference has NaNs"
        if self.agrees:
            return None
        coarsest = min(precision_of(ours.dtype), precision_of(theirs.dtype), ours.lineage.fewest_bits)
        if min(self.error, 1) > 4 * self.real_error + 2.0 ** (2 - coarsest):
            return "the twins differ more than the real values, so the code relies on its rounding"
        return None

    def _breaks_tolerance(self, gaps: Tensor, ours: Tensor, theirs: Tensor) -> Tensor | None:
        if not (tolerance := self.comparison.tolerance):
            return None
        return (
            gaps
            > tolerance.absolute + tolerance.relative * finite(ours if self.comparison.ours_is_second else theirs).abs()
        )

    @cached_property
    def failing(self) -> Tensor | None:
        """The real elements that break the tolerance, if that is known."""
        return self._breaks_tolerance(self.real_gap, self.ours.real, self.theirs.real)

    @property
    def can_have_failed(self) -> bool:
        if self.failing is None or self.comparison.is_plain_difference:
            return bool(self.real_gap.any()) or bool(self.ours.real.isnan().any())
        return bool(self.failing.any()) or bool(self.ours.real.isnan().any())

    def _real_values_show(self, elements: Tensor) -> bool:
        """Whether the real values differ as the twins do, which they would not if a twin had gone astray."""
        wide, real = (self.ours.wide - self.theirs.wide)[elements], (self.ours.real - self.theirs.real)[elements]
        if not wide.isfinite().all():
            return bool((~wide.isfinite() & ~real.isfinite()).any())
        return bool(real.isfinite().any()) and norm(real - wide) < norm(wide) / 2

    def rule_on_failure(self) -> Ruling:
        if self.obstacle:
            return Ruling(FailureCause.UNCLEAR, self.obstacle)
        beyond = self._breaks_tolerance(self.wide_gap, self.ours.wide, self.theirs.wide)
        if self.failing is not None and beyond is not None and self.failing.any():
            culprits, is_rounding = self.wrong & beyond & self.failing, not (beyond & self.failing).any()
        else:
            share = max(measure(self.wide_gap) / (measure(self.real_gap) or 1) for measure in (norm, largest))
            share = 1 if self.wide_gap.isinf().any() else share
            culprits, is_rounding = self.wrong & (share >= _MOST_OF_IT), share < _LITTLE_OF_IT
        if is_rounding:
            return Ruling(FailureCause.ROUNDING)
        if not self.wrong.any():
            blur = "the reference was rounded outside torch" if self.floor > NOISE else "constants have few digits"
            return Ruling(
                FailureCause.UNCLEAR, f"the twins differ by only {self.error:.1g} of the largest value, and {blur}"
            )
        if not (culprits.any() and self._real_values_show(culprits)):
            return Ruling(FailureCause.UNCLEAR, f"the twins differ by {self.error:.1g}, and rounding adds as much")
        if self.has_ties:
            return Ruling(FailureCause.UNCLEAR, "a ranking in the test has ties, which may fall either way")
        is_one_step = not self.is_whole or largest(self.wide_gap) <= 1
        is_rounded = self.ours.lineage.is_stepped or self.theirs.lineage.is_stepped
        if is_rounded and is_one_step and int(self.wrong.sum()) <= _FEW_STEPS * self.wrong.numel():
            return Ruling(
                FailureCause.UNCLEAR, "a few values lie half way between two whole numbers, and may fall either way"
            )
        return Ruling(FailureCause.WRONG)
