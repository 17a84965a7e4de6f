"""Finds the function that a test's author wrote, inside what unittest's helpers and Hypothesis have made of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from types import FunctionType
from typing import Any

import pytest

_EXAMPLE = 5  # the first ones are the simplest that there are


def _inner(function: Any) -> Iterator[Any]:
    yield getattr(getattr(function, "hypothesis", None), "inner_test", None)
    yield getattr(function, "__wrapped__", None)
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # it is empty
            yield cell.cell_contents


def function_of(item: pytest.Item) -> FunctionType | None:
    if not isinstance(item, pytest.Function):
        return None
    candidates = [inspect.unwrap(item.function), item.function]
    for function in candidates:
        if type(function) is FunctionType and function.__globals__ is vars(item.module):
            return function
        candidates += [one for one in _inner(function) if type(one) is FunctionType and one not in candidates]
    inherited = getattr(getattr(item.function, "hypothesis", None), "inner_test", candidates[0])
    return inherited if type(inherited) is FunctionType else None


def keep_to_one_example(item: pytest.Function, raised: list[BaseException]) -> Callable[[], None]:
    """Has a test of Hypothesis's run one example, the same in every fork. Returns what to call once it has run."""
    if not (handle := getattr(item.function, "hypothesis", None)):
        return lambda: None
    hypothesis, inner = import_module("hypothesis"), getattr(handle.inner_test, "chosen_from", handle.inner_test)
    examples: list[Callable[[], object]] = []

    def run(example: Callable[[], object]) -> None:
        try:
            example()
        except hypothesis.errors.UnsatisfiedAssumption:
            examples.pop()
            raise
        except BaseException as error:  # Hypothesis would shrink it
            raised.append(error)

    def choose(*args: Any, **kwargs: Any) -> None:
        examples.append(lambda: inner(*args, **kwargs))
        if len(examples) == _EXAMPLE:
            run(examples[-1])

    vars(choose).update(chosen_from=inner, __signature__=inspect.signature(inner))
    handle.inner_test = choose
    item.function._hypothesis_internal_use_settings = hypothesis.settings(
        max_examples=_EXAMPLE,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    hypothesis.seed(0)(item.function)
    return lambda: run(examples[-1]) if 0 < len(examples) < _EXAMPLE else None
