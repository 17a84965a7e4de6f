"""Float types that a test lacks: for its own parameter if it has one, and otherwise for the floats that it makes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from types import CodeType
from typing import Any

import torch

from triton_san.explore.engine.strategy import Family, SearchContext, Strategy, once
from triton_san.explore.engine.variant import TYPES, WORDS, Variant
from triton_san.explore.inputs.draws import FILLERS, FLOAT_DRAWS
from triton_san.process.callers import innermost_line_in

FLOAT_TYPES = [f"torch.{name}" for name in WORDS[TYPES]]

_MAKERS = (FLOAT_DRAWS | FILLERS) & {value for value in vars(torch).values() if callable(value)}  # and none in place


class TypeChanges:
    """Gives another type to each new tensor of the test's that has the type of its first random floats."""

    def __init__(
        self, variant: Variant, under_test: Collection[CodeType], written: str, name_member: Callable[[str, str], None]
    ) -> None:
        self._wanted, self._written = variant.values.get(TYPES), written
        self._under_test, self._name_member = under_test, name_member

    def convert(self, function: Any, result: Any, make_again: Callable[[torch.dtype], Any]) -> Any:
        if not self._wanted or function not in _MAKERS or str(result.dtype) != self._written:
            return result
        if innermost_line_in(self._under_test):
            return result
        self._name_member(TYPES, f"the test's {self._written.removeprefix('torch.')} tensors")
        return make_again(getattr(torch, str(self._wanted)))


def _start(context: SearchContext, base: Variant) -> Iterator[Strategy]:
    parameters, written = context.parameters, context.habits.float_type
    typed = {
        subject: tested for subject, tested in parameters.options.items() if parameters.leaves[subject] in FLOAT_TYPES
    }
    changes = [{subject: one} for subject, tested in typed.items() for one in FLOAT_TYPES if one not in tested]
    if written in FLOAT_TYPES and not any(value in FLOAT_TYPES for value in parameters.leaves.values()):
        changes = [{TYPES: name} for name in WORDS[TYPES] if f"torch.{name}" != written]
    for position, change in enumerate(changes):
        yield once(base.having(change), 0.3 + 2 * position + context.compile_delay)


FAMILY = Family(_start)
