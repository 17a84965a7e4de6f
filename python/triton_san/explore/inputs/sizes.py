"""Odd sizes: one over and under each size and each block, others that are no power of two, 1, and none at all."""

from __future__ import annotations

from collections.abc import Iterator

from triton_san.explore.engine import ties
from triton_san.explore.engine.outcome import Verdict
from triton_san.explore.engine.strategy import Family, Proposal, SearchContext, Strategy, once
from triton_san.explore.engine.variant import Variant

_LARGEST_STEP_UP = 64  # times the tested size
_ALIGNMENT = 16
_FIRST_RANKS = (0.6, 0.7)  # of the size plus one, and of 1


def _odd_sizes(size: int, largest_tested: int, blocks: set[int], is_extent: bool) -> list[int]:
    """Returns other values for a size, the likeliest to show a fault first."""
    power = 1 << (size - 1).bit_length()
    near = [block for block in blocks if _ALIGNMENT <= block <= max(size, _ALIGNMENT) * _LARGEST_STEP_UP]
    near.sort(key=lambda block: (max(block / size, size / block), block))
    sizes = [
        size + 1 if is_extent else size // 8 + 1,  # a window or a limit matters once it is less than an extent
        *(1, power + 1, 2, size - 1, size + 1),
        *(power * 3 // 2, size + _ALIGNMENT),  # no power of two, for code that refuses what isn't aligned
        *(block + step for block in near[:3] for step in (1, -1)),
        *(2 * min(largest_tested, 4 * size) + 1, 2 * power, 3, max(near, default=0) + 1, 4 * power + _ALIGNMENT),
    ]
    return [one for one in dict.fromkeys(sizes) if one > 0 and one != size]


def odd_sizes(context: SearchContext, base: Variant, subject: str) -> Strategy:
    parameters = context.parameters
    size = int(base.values.get(subject, parameters.sizes[subject]))
    is_extent = parameters.usage.shapes_tensors(subject) or parameters.sizes[subject] in parameters.usage.extents
    rank, known = context.delay([subject]) + 2 * ties.is_tuning(subject), set(context.reach.specialisations)
    for step, odd in enumerate(_odd_sizes(size, int(max(parameters.tested[subject])), context.reach.blocks, is_extent)):
        own_rank = rank + _FIRST_RANKS[min(step, 1)]
        outcome = yield Proposal(base.having({subject: odd}), own_rank)
        if outcome.verdict == Verdict.REFUSED and len(equals := context.equals(subject)) > 1:
            outcome = yield Proposal(base.having(dict.fromkeys(equals, odd)), own_rank + context.delay(equals))
        rank += 5 if outcome.is_late else 0 if not step else 0.9 if outcome.reach.specialisations <= known else 0.7
        known |= outcome.reach.specialisations


def all_odd(context: SearchContext, base: Variant) -> Strategy:
    """Makes all long sizes odd at once. One compile then tries every mask, and some faults need two odd sizes."""
    long = {subject: size for subject, size in context.sizes_in(base).items() if size >= _ALIGNMENT}
    for rank, step in enumerate((1, -1, _ALIGNMENT)):
        changes = {subject: size + step for subject, size in long.items() if not ties.is_tuning(subject)}
        yield Proposal(base.having(changes), 3 * rank)


def _aligned(context: SearchContext, base: Variant) -> Strategy:
    """Rounds the long sizes up to powers of two. A difference that then goes is a slip, and no approximation."""
    long = {subject: size for subject, size in context.sizes_in(base).items() if size >= _ALIGNMENT}
    yield Proposal(base.having({one: 1 << size.bit_length() for one, size in long.items() if size & size - 1}), 0)


def _skewed(context: SearchContext, base: Variant) -> Strategy:
    """Makes the first size long and the last short, and then the reverse. Wrappers choose their tiles by that."""
    sizes = context.sizes_in(base)
    extents = [one for one in sizes if context.parameters.usage.shapes_tensors(one) and not ties.counts_heads(one)]
    for rank, (long, short) in enumerate([(0, -1), (-1, 0)] if len(extents) > 1 else ()):
        changes = dict.fromkeys(extents, 1) | {extents[long]: 4099, extents[short]: 4}
        own_rank = 1.9 + 2 * rank + context.delay(extents)
        outcome = yield Proposal(base.having(changes), own_rank)
        if outcome.findings:  # a fault at the odd edge leaves the other results unjudged
            yield Proposal(base.having(changes | {extents[long]: 4096}), own_rank)


def batch_sizes(context: SearchContext, base: Variant) -> Iterator[str]:
    """Yields the sizes that count samples or tokens. A model has no layer of no width, so those stay."""
    parameters = context.parameters
    shapes = parameters.usage.shapes
    rank = max(map(len, shapes), default=0)
    leading = {extent for shape in shapes if len(shape) == rank for extent in shape[: 2 if rank > 2 else 1]}
    last = {shape[-1] for shape in shapes if len(shape) > 1}
    for subject in context.sizes_in(base):
        is_models = ties.plausible_maximum(subject, parameters.tested) < float("inf") or ties.is_tuning(subject)
        is_leading = parameters.sizes[subject] in leading - last or subject.endswith("[0]")
        if parameters.usage.shapes_tensors(subject) and is_leading and not is_models:
            yield subject


def _start(context: SearchContext, base: Variant) -> Iterator[Strategy]:
    yield all_odd(context, base)
    if context.is_approximate:
        yield _aligned(context, base)
    sizes = context.sizes_in(base)
    if len(sizes) > 1:
        yield once(base.having(dict.fromkeys(sizes, 1)), 0.1 + context.delay(sizes))
    for position, subject in enumerate(batch_sizes(context, base)):
        yield once(base.having({subject: 0}), 0.3 + 2 * position)
    for subject in context.parameters.sizes:
        yield odd_sizes(context, base, subject)
    yield _skewed(context, base)


FAMILY = Family(_start)
