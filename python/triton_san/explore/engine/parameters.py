"""The numbers among a test's parameters, and which changes to them are allowed."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from triton_san.explore.engine.limits import Limits
from triton_san.explore.engine.variant import Value, Variant, group_of

Number = int | float

_LONGEST_SEQUENCE = 64  # a longer one is data, and not a list of sizes
_DEEPEST = 4


def _entries(name: str, value: Any) -> list[tuple[Any, str, Any]]:
    """The key, the subject and the value of each entry, if this is a container to look into."""
    if not (isinstance(value, (tuple, list)) or type(value) is dict):
        return []
    if len(value) > _LONGEST_SEQUENCE or name.count("[") >= _DEEPEST:
        return []
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return [(key, f"{name}[{key}]", inner) for key, inner in pairs if re.fullmatch(r"[\w.-]+", str(key))]


def _walk(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield name, value
    for _, subject, inner in _entries(name, value):
        yield from _walk(subject, inner)


def _everything(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return dict(pair for name, value in parameters.items() for pair in _walk(name, value))


def numbers_in(parameters: Mapping[str, Any]) -> dict[str, Number]:
    return {subject: value for subject, value in _everything(parameters).items() if type(value) in (int, float)}


def substitute(name: str, value: Any, changes: Mapping[str, Value]) -> Any:
    if name in changes:
        return changes[name]
    if not any(subject.startswith(f"{name}[") for subject in changes):
        return value
    changed = {key: substitute(subject, inner, changes) for key, subject, inner in _entries(name, value)}
    if isinstance(value, dict):
        return value | changed
    return getattr(value, "_make", type(value))(changed.values())


def _is_offsets(value: Any) -> bool:
    """Whether it looks like cumulative lengths."""
    is_integers = isinstance(value, (tuple, list)) and len(value) > 1 and all(type(one) is int for one in value)
    return is_integers and value[0] == 0 and all(first < second for first, second in pairwise(value))


class Parameters:
    """`siblings` are all the parameter sets of the test's function. `idle` are those that no kernel depends on."""

    def __init__(
        self,
        written: Mapping[str, Any],
        siblings: Sequence[Mapping[str, Any]],
        limits: Limits,
        idle: Collection[str] = (),
        annotated_floats: Collection[str] = (),
    ) -> None:
        self.written, self.limits = written, limits
        self.originals = numbers_in(written)
        tested = [numbers_in(one) for one in siblings]
        self.tested = {
            subject: [value, *(one[subject] for one in tested if subject in one)]
            for subject, value in self.originals.items()
        }
        self.idle = [subject for subject in self.originals if subject.partition("[")[0] in idle]
        free = {s: value for s, value in self.originals.items() if s not in self.idle and not limits.is_fixed(s)}
        self.floats = {
            subject: float(value)
            for subject, value in free.items()
            if value and (subject in annotated_floats or float in map(type, self.tested[subject]))
        }
        # Zero and negative numbers are axes, flags and sentinels.
        self.sizes = {s: int(value) for s, value in free.items() if value > 0 and s not in self.floats}
        self._offsets = [subject for subject, value in _everything(written).items() if _is_offsets(value)]
        self._totals = self._find_totals([written, *siblings])

    def _total(self, name: str, everything: Mapping[str, Any]) -> Any:
        value = everything.get(name)
        if isinstance(value, (tuple, list)) and len(value) > 1 and all(type(one) is int for one in value):
            return value[-1] if name in self._offsets else sum(value)
        return None

    def _find_totals(self, siblings: Sequence[Mapping[str, Any]]) -> dict[str, str]:
        """The parameters that are, in every set, the sum of a list of lengths or the end of a list of offsets."""
        sets = list(map(_everything, siblings))
        return {
            total: name
            for name in sets[0]
            for total in self.originals
            if self._total(name, sets[0]) == self.originals[total]
            and not total.startswith(f"{name}[")
            and all(self._total(name, one) in (None, numbers_in({total: one.get(total)}).get(total)) for one in sets)
        }

    def changed(self, variant: Variant) -> dict[str, Any]:
        return {name: substitute(name, value, variant.values) for name, value in self.written.items()}

    def fit(self, variant: Variant) -> Variant | None:
        """The nearest variant that keeps the author's limits, and the relations that the tested values have."""
        changes: dict[str, Value] = {}
        for subject, value in variant.changes:
            original = self.originals.get(subject, 1)
            nearest = self.limits.nearest(subject, value, upwards=isinstance(value, str) or value > original)
            if nearest is None or (subject in self.sizes and int(nearest) < 1):
                return None
            if nearest != original and subject not in self._totals:
                changes[subject] = nearest
        variant = replace(variant, changes=())
        everything = _everything(self.changed(variant.having(changes)))
        for total, name in self._totals.items():
            if (value := self._total(name, everything)) != self.originals[total]:
                if self.limits.nearest(total, value) != value:
                    return None
                changes[total] = value
        return variant.having(changes) if all(_is_offsets(everything[name]) for name in self._offsets) else None

    def original(self, subject: str) -> Number:
        """A group of random inputs is scaled by 1 in the test as written."""
        return 1.0 if group_of(subject) else self.originals[subject]
