"""Calls the code under test as programs do and tests don't: under autocast, compiled, and after another size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from triton_san import settings
from triton_san.explore.engine.strategy import Family, SearchContext, Strategy, once
from triton_san.explore.engine.variant import CONTEXTS, Variant

_COMPILE_RANK = 7  # it takes as long as tens of other inputs
_ALIGNMENT = 16


def within(context: str, callee: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps an entry point of the code under test."""
    if context == "compile":
        return torch.compile(callee)
    return torch.autocast("cuda" if settings.current().cuda else "cpu", torch.bfloat16)(callee)


def _start(context: SearchContext, base: Variant) -> Iterator[Strategy]:
    if context.habits.float_type == "torch.float32":
        yield once(base.having({CONTEXTS: "autocast"}), 2.5 + context.compile_delay)
    # What is cached for one size is too small for a larger one. Keeping the alignment keeps the kernels.
    sizes = {subject: size for subject, size in context.sizes_in(base).items() if not context.is_compiled_in(subject)}
    larger = {subject: 2 * size if size < _ALIGNMENT else size + _ALIGNMENT for subject, size in sizes.items()}
    if larger:
        yield once(base.having(larger | {CONTEXTS: "again"}), 2.3 + 2 * bool(base.changes))
    for position, subject in enumerate(larger if len(larger) > 1 else ()):  # a cache's key may lack only one of them
        yield once(
            base.having({subject: larger[subject], CONTEXTS: "again"}), 4 + position / 2 + 2 * bool(base.changes)
        )
    yield once(base.having({CONTEXTS: "compile"}), _COMPILE_RANK + context.compile_delay)


FAMILY = Family(_start)
