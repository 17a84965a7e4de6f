"""The numbers and options among a test's parameters, and which changes to them are allowed."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from triton_san.explore.engine import ties
from triton_san.explore.engine.limits import Limits
from triton_san.explore.engine.ties import ParameterUsage, root_of
from triton_san.explore.engine.variant import Value, Variant, decode, encode, group_of

Number = int | float

_LONGEST_SEQUENCE = 64  # a longer one is data, and not a list of sizes
_DEEPEST = 4
_SMALL = 8  # up to here, a number may as well name a mode as count something


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _entries(name: str, value: Any) -> list[tuple[Any, str, Any]]:
    """The key, the subject and the value of each entry, if this is a container to look into."""
    if _is_record(value):
        value = {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.init}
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


def snapshot(name: str, value: Any) -> Any:
    """Copies what can be varied in a value, as plain data that can cross from a fork."""
    if not (entries := _entries(name, value)):
        return value if encode(value) is not None else ...
    inner = {key: snapshot(subject, one) for key, subject, one in entries}
    return list(inner.values()) if isinstance(value, (tuple, list)) else {str(key): inner[key] for key in inner}


def _leaves(parameters: Mapping[str, Any]) -> dict[str, Value]:
    return {subject: one for subject, value in _everything(parameters).items() if (one := encode(value)) is not None}


def substitute(name: str, value: Any, changes: Mapping[str, Value]) -> Any:
    if name in changes:
        return decode(changes[name])
    if not any(subject.startswith(f"{name}[") for subject in changes) or not (entries := _entries(name, value)):
        return value
    changed = {key: substitute(subject, inner, changes) for key, subject, inner in entries}
    if _is_record(value):
        return dataclasses.replace(value, **changed)
    if isinstance(value, dict):
        return value | changed
    return getattr(value, "_make", type(value))(changed.values())


def _is_integers(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and len(value) > 1 and all(type(one) is int for one in value)


def _is_offsets(value: Any) -> bool:
    """Whether it looks like cumulative lengths."""
    return _is_integers(value) and value[0] == 0 and all(first < second for first, second in pairwise(value))


class Parameters:
    """What can be varied in one parameter set. `siblings` are all the sets of the test's function."""

    def __init__(
        self,
        written: Mapping[str, Any],
        siblings: Sequence[Mapping[str, Any]],
        limits: Limits,
        usage: ParameterUsage | None = None,
    ) -> None:
        self.written, self.limits, self.usage = written, limits, usage or ParameterUsage()
        self.leaves = _leaves(written)
        self.sets = [self.leaves, *map(_leaves, siblings)]
        self.originals = {subject: value for subject, value in self.leaves.items() if not isinstance(value, str)}
        self.tested = {
            subject: [value for one in self.sets if not isinstance(value := one.get(subject, ""), str)]
            for subject in self.originals
        }
        self._offsets = [subject for subject, value in _everything(written).items() if _is_offsets(value)]
        self._totals = self._find_totals([written, *siblings])
        self._contents = self._find_contents()
        free = {subject: value for subject, value in self.leaves.items() if self._is_free(subject)}
        # The values that the test's function gives each flag, word, type and mode
        self.options = {
            subject: list(dict.fromkeys(one[subject] for one in self.sets if subject in one))
            for subject, value in free.items()
            if isinstance(value, str) or self._is_mode(subject)
        }
        numbers = {subject: self.originals[subject] for subject in free if subject not in self.options}
        are_floats = {one for one in numbers if one in self.usage.floats or float in map(type, self.tested[one])}
        self.floats = {
            subject: float(value)
            for subject, value in numbers.items()
            if value and subject in are_floats and root_of(subject) not in self.usage.local
        }
        tables = [*self.usage.tables, *self._contents.values()]
        # Zero and negative numbers are axes, flags and sentinels.
        floors = {
            subject: ties.index_floor(int(value), tables, self.usage.draw_limits)
            for subject, value in numbers.items()
            if value > 0 and subject not in are_floats and self._may_be_size(subject)
        }
        self._floors = {subject: floor for subject, floor in floors.items() if floor is not None}
        self.sizes = {subject: int(numbers[subject]) for subject in self._floors}
        # Only a run can show that these count something, by the shapes that change with them.
        self.doubtful = {
            subject
            for subject in self.sizes
            if max(self.tested[subject]) <= _SMALL and not self.usage.shapes_tensors(subject)
        }
        sizes = [{s: v for s, v in one.items() if s in self.sizes and type(v) is int and v > 0} for one in self.sets]
        self._multiples = ties.find_multiples(sizes, self.usage)

    def _is_free(self, subject: str) -> bool:
        is_constant = ties.is_no_input(subject) and not (self.usage.shaping and root_of(subject) in self.usage.shaping)
        is_contents = subject.rpartition("[")[0] in self._contents
        return not (root_of(subject) in self.usage.idle or is_constant or is_contents or self.limits.is_fixed(subject))

    def _is_mode(self, subject: str) -> bool:
        selects = subject in self.usage.selecting and not self.usage.shapes_tensors(subject)
        return (selects and max(self.tested[subject]) <= _SMALL) or ties.is_selector(subject)

    def _may_be_size(self, subject: str) -> bool:
        """A test's arguments are there to be varied. A number in its source must show that it is a size."""
        usage, value = self.usage, self.originals[subject]
        if root_of(subject) not in usage.local:
            return True
        is_extent = value > 1 and value in usage.extents and not ties.is_tuning(subject)
        return (usage.shapes_tensors(subject) or is_extent) and value not in usage.pinned

    def _find_contents(self) -> dict[str, tuple[int, ...]]:
        """The lists that only fill a tensor, as indices do. No size follows them, so they stay as they are."""
        return {
            name: tuple(value)
            for name, value in self.written.items()
            if name in self.usage.tabled and _is_integers(value) and not self.usage.shapes_tensors(name)
            if name not in self._totals.values() or name in self.usage.local
        }

    def _total(self, name: str, everything: Mapping[str, Any]) -> Any:
        if _is_integers(value := everything.get(name, ())):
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
            and all(self._total(name, one) in (None, encode(one.get(total))) for one in sets)
        }

    def highest(self, subject: str) -> float:
        """The most that the author allows, or else the most that is plausible."""
        stated = self.limits.highest(subject)
        return stated if stated < float("inf") else ties.plausible_maximum(subject, self.tested)

    def _nearest(self, subject: str, value: Value) -> Value | None:
        if isinstance(value, str) or subject in self.options or (group_of(subject) and "[" in subject):
            return None if self.limits.forbids(subject, value) else value
        if subject in self.sizes or subject in self.floats:
            value = type(value)(min(value, self.highest(subject)))
        if subject in self.sizes and value:  # a smaller one would empty a tensor by accident
            value = max(value, min(self.usage.literal_divisors.get(subject, 1), self.sizes[subject]))
        nearest = self.limits.nearest(subject, value, upwards=value > self.originals.get(subject, 1))
        is_too_small = subject in self.sizes and nearest is not None and int(nearest) < self._floors[subject]
        return None if is_too_small or (value and nearest == 0) else nearest

    def _keep_multiples(self, changes: dict[str, Value]) -> bool:
        """Rounds a changed multiple, or has it follow its changed divisor. False if that can't be done."""
        for whole, part in self._multiples:
            size, divisor = (int(changes.get(subject, self.sizes[subject])) for subject in (whole, part))
            if not divisor:
                return False
            if size % divisor == 0:
                continue
            if whole not in changes:
                changes[whole] = divisor * self.sizes[whole] // self.sizes[part]
            elif part not in changes and (size < divisor or (part, whole) in self._multiples):
                changes[part] = size
            else:
                changes[whole] = max(size // divisor + (size > self.sizes[whole]), 1) * divisor
        sizes = self.sizes | {subject: int(changes[subject]) for subject in changes.keys() & self.sizes.keys()}
        tied = {subject for pair in self._multiples for subject in pair} & changes.keys()
        return all(self._nearest(one, sizes[one]) == sizes[one] for one in tied) and not any(
            not sizes[part] or sizes[whole] % sizes[part] for whole, part in self._multiples
        )

    def fit(self, variant: Variant) -> Variant | None:
        """The nearest variant that keeps the author's limits, and the relations that the tested values have."""
        changes: dict[str, Value] = {}
        for subject, value in variant.changes:
            if (nearest := self._nearest(subject, value)) is None:
                return None
            if subject not in self._totals:
                changes[subject] = nearest
        changes = {subject: value for subject, value in changes.items() if value != self.leaves.get(subject)}
        if not self._keep_multiples(changes):
            return None
        variant = replace(variant, changes=())
        everything = {name: self._list_with(name, changes) for name in (*self._offsets, *self._totals.values())}
        for total, name in self._totals.items():
            if (value := self._total(name, everything)) != self.originals[total]:
                if self.limits.nearest(total, value) != value:
                    return None
                changes[total] = value
        changes = {subject: value for subject, value in changes.items() if value != self.leaves.get(subject)}
        return variant.having(changes) if all(_is_offsets(everything[name]) for name in self._offsets) else None

    def _list_with(self, name: str, changes: Mapping[str, Value]) -> list[Value]:
        """A list of numbers as it would be. No class of the user's is called for it, as this is outside the sandbox."""
        entries = (subject for subject in self.originals if subject.rpartition("[")[0] == name)
        return [changes.get(subject, self.originals[subject]) for subject in entries]

    def original(self, subject: str) -> Number:
        """A group of random inputs is scaled by 1 in the test as written."""
        return self.originals.get(subject, 1.0)
