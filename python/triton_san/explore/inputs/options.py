"""Options: combinations of a test's own flags that it lacks, keywords that it never passes, and negative axes."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import combinations, islice, product
from types import CodeType, FunctionType
from typing import Any

from triton_san.explore.engine.outcome import Outcome
from triton_san.explore.engine.strategy import Family, Proposal, SearchContext, Strategy, once
from triton_san.explore.engine.variant import AXES, KEYWORDS, Value, Variant, decode, keyword_subject
from triton_san.explore.inputs.keywords import AXIS_NAMES, other_values
from triton_san.hooks.arguments import tensors_in

_MOST_COMBINATIONS = 32
_FLAGS = ("True", "False")


def entry_function(callee: Any, under_test: Collection[CodeType]) -> FunctionType | None:
    """Returns the function whose signature a callee has, if calling it enters or configures the code under test."""
    owner = getattr(callee, "__self__", callee)
    forward = getattr(owner if isinstance(owner, type) else type(owner), "forward", None)
    own = inspect.unwrap(getattr(callee, "__func__", callee))
    for function in (own, forward and inspect.unwrap(forward)):
        if type(function) is FunctionType and function.__code__ in under_test:
            chosen = callee.__init__ if isinstance(callee, type) else function  # type: ignore[misc]
            return chosen if type(chosen) is FunctionType else None
    return None


class KeywordChanges:
    """Carries out a variant's keywords and axes at calls into the code under test, and notes the others on offer."""

    def __init__(self, variant: Variant, outcome: Outcome) -> None:
        self._changes, self._outcome = variant.values, outcome
        self._offered: set[tuple[FunctionType, str]] = set()

    def _offer(self, function: FunctionType, parameter: inspect.Parameter) -> None:
        if (function, parameter.name) not in self._offered:
            self._offered.add((function, parameter.name))
            subject = keyword_subject(parameter.name)
            self._outcome.offers += [(subject, value) for value in other_values(function, parameter)]

    def _turn_axes(self, bound: inspect.BoundArguments) -> bool:
        tensor = next(tensors_in(bound.arguments.values()), None)
        names = [name for name in AXIS_NAMES if type(bound.arguments.get(name)) is int and tensor is not None]
        for name in (name for name in names if 0 <= bound.arguments[name] < tensor.dim()):  # type: ignore[union-attr]
            self._outcome.offers.append((AXES, "negative"))
            if AXES in self._changes:
                bound.arguments[name] -= tensor.dim()  # type: ignore[union-attr]
                self._outcome.members[AXES] = f"`{name}`"
                return True
        return False

    def call(self, function: FunctionType, callee: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        signature = inspect.signature(function)
        first = next(iter(signature.parameters), "")
        if first in ("self", "cls", "ctx"):
            signature = signature.replace(parameters=list(signature.parameters.values())[1:])
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:  # a decorator gives it another signature
            return callee(*args, **kwargs)
        if self._turn_axes(bound):
            args, kwargs = bound.args, bound.kwargs
        for name, parameter in signature.parameters.items() if first != "ctx" else ():  # `apply` takes no keywords
            if name not in bound.arguments:
                self._offer(function, parameter)
                if keyword_subject(name) in self._changes:
                    kwargs[name] = decode(self._changes[keyword_subject(name)])
                    self._outcome.members[keyword_subject(name)] = name
        return callee(*args, **kwargs)


def _lacking(context: SearchContext) -> Iterator[dict[str, Value]]:
    """Yields the changes to one option, and then to two, that give a combination which no parameter set has."""
    parameters = context.parameters
    choices = {
        subject: [one for one in dict.fromkeys([*tested, *_FLAGS * (value in _FLAGS)]) if one != value]
        for subject, tested in parameters.options.items()
        # A flag in the test's source is often a fact about the rest of it.
        for value in [parameters.leaves[subject]]
        if len(tested) > 1 or subject not in parameters.usage.local
    }
    known = {tuple(one.get(subject) for subject in choices) for one in parameters.sets}
    for subjects in (*combinations(choices, 1), *combinations(choices, 2)):
        for values in product(*(choices[subject] for subject in subjects)):
            changes = dict(zip(subjects, values, strict=True))
            if tuple((parameters.leaves | changes)[subject] for subject in choices) not in known:
                yield changes


def _combinations(context: SearchContext, base: Variant) -> Strategy:
    for position, changes in enumerate(islice(_lacking(context), _MOST_COMBINATIONS)):
        yield Proposal(base.having(changes), 0.2 + 0.4 * position + context.compile_delay)


def _offered(context: SearchContext, base: Variant, offers: list[tuple[str, Value]]) -> Iterator[Strategy]:
    """Each keyword's first value comes before any keyword's second."""
    seen: Counter[str] = Counter()
    for subject, value in dict.fromkeys(offers):
        seen[subject] += 1
        is_number = subject.startswith(KEYWORDS) and isinstance(value, float)
        rank = 0.2 * len(seen) + seen[subject] - 0.8 + is_number + context.compile_delay
        yield once(base.having({subject: value}), rank)


FAMILY = Family(lambda context, base: [_combinations(context, base)], at_offers=_offered)
