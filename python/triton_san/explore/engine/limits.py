"""What authors say of the inputs that their code takes, with the marker and in `[tool.triton-san.explore]`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec

from triton_san.explore.engine.variant import GRADIENTS, INPUTS, LAYOUTS, RANDOM, TYPES, VALUES, Value, group_of
from triton_san.report.suppressions import matches

DEFAULT_BUDGET = 60.0


class Range(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    min: float = -math.inf
    max: float = math.inf
    multiple: Annotated[int, msgspec.Meta(ge=1)] = 1

    def __post_init__(self) -> None:
        if not self.min <= self.max:
            raise ValueError("min is more than max")


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """None, and a parameter that isn't named, leave the matter to a wider statement."""

    limits: dict[str, Range | Literal["fixed"]] = {}
    contiguous: bool | None = None
    explore: bool | None = None
    budget: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None

    def _range(self, subject: str) -> Range | Literal["fixed"]:
        """What is said of `shape` holds for `shape[1]`."""
        subject = subject if "[" in subject else group_of(subject) or subject
        if subject in (VALUES, TYPES) and subject not in self.limits and self.limits.get(RANDOM, Range()) != Range():
            return "fixed"  # whoever bounds the random inputs cares what they hold
        while subject not in self.limits and "[" in subject:
            subject = subject.rpartition("[")[0]
        return self.limits.get(subject, Range())

    def is_fixed(self, subject: str) -> bool:
        return self._range(subject) == "fixed"

    def forbids(self, subject: str, word: Value) -> bool:
        is_layout = group_of(subject) in (INPUTS, GRADIENTS) and word in LAYOUTS
        return self.is_fixed(subject) or (is_layout and bool(self.contiguous))

    def highest(self, subject: str) -> float:
        allowed = self._range(subject)
        return allowed.max if isinstance(allowed, Range) else -math.inf

    def nearest(self, subject: str, value: float, upwards: bool = True) -> float | None:
        """The allowed value that is closest, rounding in the given direction. None if there is none."""
        allowed = self._range(subject)
        if not isinstance(allowed, Range):
            return None
        inside = min(max(value, allowed.min), allowed.max)
        if isinstance(value, float):
            return float(inside)
        below, above = (rounded(inside / allowed.multiple) * allowed.multiple for rounded in (math.floor, math.ceil))
        choices = (above, below) if upwards else (below, above)
        return next((one for one in choices if allowed.min <= one <= allowed.max), None)


class Table(Limits, frozen=True, forbid_unknown_fields=True):
    tests: dict[str, Limits] = {}  # by a pattern for the function's name or id

    def for_test(self, function_id: str, marked: Iterable[Limits], budget: float | None = None) -> Limits:
        """`marked` starts with the widest marker. `budget`, from the command line, overrides only the table's."""
        names = [function_id, function_id.partition("::")[0], function_id.rpartition("::")[2]]
        result = Limits(self.limits, self.contiguous, self.explore, budget or self.budget or DEFAULT_BUDGET)
        for one in (*(one for pattern, one in self.tests.items() if matches(pattern, names)), *marked):
            result = Limits(
                result.limits | one.limits,
                result.contiguous if one.contiguous is None else one.contiguous,
                result.explore if one.explore is None else one.explore,
                one.budget or result.budget,
            )
        return result


def read_table(table: Mapping[str, Any]) -> Table:
    try:
        return msgspec.convert(table, Table)
    except msgspec.ValidationError as error:
        raise ValueError(f"[tool.triton-san.explore]: {error}") from None


def read_marker(keywords: Mapping[str, Any]) -> Limits:
    try:
        return msgspec.convert({key: keywords[key] for key in Limits.__struct_fields__ if key in keywords}, Limits)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
