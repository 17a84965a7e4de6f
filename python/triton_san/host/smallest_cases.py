"""`--smallest-cases`: of each test function's parameter sets, runs only the smallest that reach all its options.

A case has *features*, such as "dtype is bfloat16" or "the width is no power of two", and a cost, which is the product
of its sizes. Choosing cases is then a weighted set cover, which is solved greedily.
"""

import enum
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from triton_san.report.recorder import recorder

_FIXED_COST = 1 << 16  # of running any case, in elements
_CHEAP = 1 << 22  # a class of integers is worth a case of this cost, or of twice the least

Feature = tuple[str, Hashable]  # a parameter's name, and what is special about its value


@dataclass(frozen=True)
class _Case:
    item: pytest.Item
    options: frozenset[Feature]
    shapes: frozenset[Feature]  # classes of integers, which are worth a case only if that is cheap
    cost: int


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple | list):
        yield f"len({name})", str(len(value))
        for index, one in enumerate(value):
            yield from _leaves(f"{name}[{index}]", one)
    elif isinstance(value, dict):
        for key, one in value.items():
            yield from _leaves(f"{name}[{key!r}]", one)
    elif hasattr(type(value), "shape") and hasattr(type(value), "dtype") and not isinstance(value, enum.Enum):
        yield from _leaves(name, {"dtype": str(value.dtype), "shape": tuple(value.shape)})
    else:
        yield name, value


def _option(value: Any) -> Hashable:
    """Returns what code may tell an option by. Floats are mostly scales and tolerances, so few of them differ."""
    if type(value) is float and value not in (0, 1) and math.isfinite(value):
        return "a positive float" if value > 0 else "a negative float"
    return repr(value)


def _integer_class(number: int) -> Hashable:
    """Small integers are often modes or axes, so each is a class of its own."""
    return number if abs(number) < 4 else "negative" if number < 0 else f"power of two: {number.bit_count() == 1}"


def _read(item: pytest.Item, parameters: dict[str, Any]) -> _Case:
    leaves = [leaf for name, value in parameters.items() for leaf in _leaves(name, value)]
    sizes = {name: value for name, value in leaves if type(value) is int and value > 0}
    options = {(name, _option(value)) for name, value in leaves if type(value) is not int}
    shapes = {(name, _integer_class(value)) for name, value in leaves if type(value) is int}
    return _Case(item, frozenset(options), frozenset(shapes), _FIXED_COST + math.prod(sizes.values()))


def _cover(cases: Sequence[_Case], wanted: set[Feature]) -> Iterator[_Case]:
    """Yields cases that have all the wanted features between them, each the cheapest for what it adds."""
    while wanted:
        best = max(cases, key=lambda case: len(wanted & (case.options | case.shapes)) / case.cost)
        wanted = wanted - best.options - best.shapes
        yield best


def _choose(cases: Sequence[_Case]) -> list[_Case]:
    options = {one for case in cases for one in case.options}
    chosen = list(_cover(cases, options)) or [min(cases, key=lambda case: case.cost)]
    limit = max(_CHEAP, 2 * min(case.cost for case in cases))
    cheap = [case for case in cases if case.cost <= limit]
    missing = {one for case in cheap for one in case.shapes} - {one for case in chosen for one in case.shapes}
    return [*chosen, *_cover(cheap, missing)]


def _will_run(item: pytest.Item) -> bool:
    try:
        return not (evaluate_skip_marks(item) or evaluate_xfail_marks(item))
    except pytest.fail.Exception:  # a bad condition, which pytest reports when it runs the case
        return True


class CaseSelector:
    """The pytest plugin."""

    def __init__(self) -> None:
        self._stands_for_others: set[str] = set()  # by test id

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        functions: dict[str, list[_Case]] = defaultdict(list)
        for item in items:
            if isinstance(item, pytest.Function) and hasattr(item, "callspec") and _will_run(item):
                assert item.parent
                functions[f"{item.parent.nodeid}::{item.originalname}"].append(_read(item, item.callspec.params))
        left_out: set[pytest.Item] = set()
        for cases in functions.values():
            chosen = {case.item for case in _choose(cases)}
            if others := {case.item for case in cases} - chosen:
                left_out |= others
                self._stands_for_others.update(item.nodeid for item in chosen)
        config.hook.pytest_deselected(items=[item for item in items if item in left_out])
        items[:] = [item for item in items if item not in left_out]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.skipped and report.nodeid in self._stands_for_others:
            recorder.note_unchecked(f"the cases that {report.nodeid} stood for under --smallest-cases: it was skipped")
