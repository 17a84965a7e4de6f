"""Odd sizes: one over and under each size and each block, and others that are no power of two."""

from __future__ import annotations

from triton_san.explore.engine.outcome import Verdict
from triton_san.explore.engine.strategy import Family, Proposal, SearchContext, Strategy
from triton_san.explore.engine.variant import Variant

_LARGEST_STEP_UP = 64  # times the tested size
_ALIGNMENT = 16


def _odd_sizes(size: int, largest_tested: int, blocks: set[int]) -> list[int]:
    """Returns other values for a size, the likeliest to show a fault first."""
    power = 1 << (size - 1).bit_length()
    near = [block for block in blocks if _ALIGNMENT <= block <= max(size, _ALIGNMENT) * _LARGEST_STEP_UP]
    near.sort(key=lambda block: (max(block / size, size / block), block))
    sizes = [
        *(size + 1, 1, power + 1, size - 1),
        *(power * 3 // 2, size + _ALIGNMENT),  # no power of two, for code that refuses what isn't aligned
        *(block + step for block in near[:3] for step in (1, -1)),
        *(2 * min(largest_tested, 4 * size) + 1, 2 * power, 3, 2, max(near, default=0) + 1, 4 * power + _ALIGNMENT),
    ]
    return [one for one in dict.fromkeys(sizes) if one > 0 and one != size]


def odd_sizes(context: SearchContext, base: Variant, subject: str) -> Strategy:
    parameters = context.parameters
    size = int(base.values.get(subject, parameters.sizes[subject]))
    rank, known = 1 + context.delay([subject]), set(context.reach.specialisations)
    for odd in _odd_sizes(size, int(max(parameters.tested[subject])), context.reach.blocks):
        outcome = yield Proposal(base.having({subject: odd}), rank)
        if outcome.verdict == Verdict.REFUSED and len(equals := context.equals(subject)) > 1:
            outcome = yield Proposal(base.having(dict.fromkeys(equals, odd)), rank + context.delay(equals))
        rank += 5 if outcome.is_late else 1 if outcome.reach.specialisations <= known else 0.7
        known |= outcome.reach.specialisations


def all_odd(context: SearchContext, base: Variant) -> Strategy:
    """Makes all sizes odd at once. One compile then tries every mask, and some faults need two odd sizes."""
    sizes = {subject: int(base.values.get(subject, size)) for subject, size in context.parameters.sizes.items()}
    for rank, step in enumerate((1, -1, _ALIGNMENT)):
        large = {subject: size + step for subject, size in sizes.items() if size >= _ALIGNMENT}
        yield Proposal(base.having(large), 3 * rank - 0.1)
    yield Proposal(base.having(dict.fromkeys(sizes, 1)), 5 + context.delay(sizes))


def _start(context: SearchContext, base: Variant) -> list[Strategy]:
    return [all_odd(context, base), *(odd_sizes(context, base, subject) for subject in context.parameters.sizes)]


FAMILY = Family(_start)
