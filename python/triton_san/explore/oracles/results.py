"""Judges the results of one run of a test, as a wide run: by its own comparisons, and then by those that need none."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from triton_san import settings
from triton_san.explore.engine.outcome import Outcome
from triton_san.explore.engine.variant import (
    CONTEXTS,
    RANDOM,
    TABLES,
    TYPES,
    VALUES,
    Value,
    Variant,
    group_of,
)
from triton_san.explore.oracles.layouts import LayoutOracle
from triton_san.explore.oracles.slopes import SlopeOracle
from triton_san.hooks.unseen import unseen
from triton_san.host.wide.judge import Invention, Judged
from triton_san.host.wide.session import WideRun
from triton_san.report.kinds import Fact
from triton_san.report.recorder import recorder

_LONG_AXIS = 16  # a size that the test has at least this large is degenerate below it


def _invention(variant: Variant, originals: Mapping[str, Value], as_written: Outcome) -> Invention:
    changes_values = any(
        group_of(subject) in (RANDOM, VALUES, TABLES, TYPES) or isinstance(value, float)
        for subject, value in variant.changes
    )
    is_degenerate = any(
        isinstance(value, int)
        and isinstance(original := originals.get(subject), int)
        and value < _LONG_AXIS <= original
        for subject, value in variant.changes
    )
    known = frozenset(finding.identity for finding in as_written.findings)
    baselines = as_written.judged.baselines if as_written.judged else {}
    return Invention(baselines, not changes_values, is_degenerate, known, bool(variant.values_of(RANDOM)))


def is_wanted(variant: Variant) -> bool:
    chosen = settings.current()
    return "asan" in chosen.tools and not (variant.dry or chosen.dry_run)


class ResultOracle:
    """The run is wide from its creation on. That can't be undone, so it is for a fork."""

    def __init__(self, invention: Invention | None = None, has_slopes: bool = True) -> None:
        self._invention, self._run = invention, WideRun(invention, explores=True)
        self._slopes = SlopeOracle(self._run) if has_slopes else None
        self.layouts = LayoutOracle(self._run)

    @classmethod
    def for_variant(cls, variant: Variant, originals: Mapping[str, Value], as_written: Outcome) -> "ResultOracle":
        return cls(
            _invention(variant, originals, as_written), variant.values.get(CONTEXTS) not in ("compile", "autocast")
        )

    def take_input(self, tensor: Tensor, constants: Sequence[float]) -> None:
        """Gives a drawn tensor's twin what exploring has put into it. A planted constant keeps all its digits."""
        with unseen():
            twin = self._run.twins.of(tensor, is_read=False, is_written=True).view(tensor)
            twin.copy_(tensor.detach())
            for constant in constants if tensor.is_floating_point() else ():
                twin[twin == torch.tensor(constant, dtype=tensor.dtype).item()] = constant

    def fail(self, error: BaseException) -> None:
        self._run.fail(error)

    def judge_comparisons(self) -> Judged:
        self._run.settle()
        return self._run.judge.judged

    def judge_without_reference(self, reference_follows: bool) -> None:
        """Calls the code under test again. What the other checks find meanwhile is not about the test's input."""
        recorder.observers.append(lambda finding: not finding.has(Fact.FROM_WIDE_RUN))
        vouched, self._run.is_comparing = self._run.judge.vouched if reference_follows else 0, False
        if self._slopes:
            self._slopes.judge(vouched, self._invention.baselines if self._invention else None)
        self.layouts.judge(vouched)
        self._run.settle()
