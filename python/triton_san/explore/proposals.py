"""The variants that run for real: odd sizes, other layouts and scaled values."""

from __future__ import annotations

from collections.abc import Iterator

from triton_san.explore.enquiry import Enquiry, Ground, Proposal
from triton_san.explore.outcome import Verdict
from triton_san.explore.reach import Reach
from triton_san.explore.variant import GRADIENTS, INPUTS, LAYOUTS, RANDOM, Variant, group_of

_FACTORS = (256.0, 1 / 256, 16.0, 1 / 16)
GROUP_VALUES = (*LAYOUTS, *_FACTORS)
_QUICK_BYTES = 2 << 20
_SMALLEST_REDUCED = 128
_LARGEST_STEP_UP = 64  # times the tested size
_ALIGNMENT = 16


def _reduce(ground: Ground, base: Variant, excess: float, subjects: list[str]) -> Variant | None:
    sizes = {subject: int(base.values.get(subject, ground.parameters.sizes[subject])) for subject in subjects}
    while excess > 2 and (large := [subject for subject, size in sizes.items() if size >= 2 * _SMALLEST_REDUCED]):
        sizes[max(large, key=lambda subject: (not ground.is_compiled_in(subject), sizes[subject]))] //= 2
        excess /= 2
    return ground.parameters.fit(base.having(sizes))


def reductions(ground: Ground, base: Variant, reach: Reach) -> list[Variant]:
    """Smaller forms of a large test. Most faults show as well there, and its own size would use up the budget."""
    subjects, excess = list(ground.parameters.sizes), reach.peak_bytes / _QUICK_BYTES
    found = (_reduce(ground, base, excess, chosen) for chosen in (subjects, *([subject] for subject in subjects)))
    return [variant for variant in dict.fromkeys(found) if variant and variant != base]


def _odd_sizes(size: int, largest_tested: int, blocks: set[int]) -> list[int]:
    """The likeliest to show a fault come first."""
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


def odd_sizes(ground: Ground, base: Variant, subject: str) -> Enquiry:
    parameters = ground.parameters
    size = int(base.values.get(subject, parameters.sizes[subject]))
    rank, known = 1 + ground.delay([subject]), set(ground.reach.specialisations)
    for odd in _odd_sizes(size, int(max(parameters.tested[subject])), ground.reach.blocks):
        outcome = yield Proposal(base.having({subject: odd}), rank)
        if outcome.verdict == Verdict.REFUSED and len(equals := ground.equals(subject)) > 1:
            outcome = yield Proposal(base.having(dict.fromkeys(equals, odd)), rank + ground.delay(equals))
        rank += 5 if outcome.is_late else 1 if outcome.reach.specialisations <= known else 0.7
        known |= outcome.reach.specialisations


def all_odd(ground: Ground, base: Variant) -> Enquiry:
    """One compile then tries every mask, and some faults need two odd sizes."""
    sizes = {subject: int(base.values.get(subject, size)) for subject, size in ground.parameters.sizes.items()}
    for rank, step in enumerate((1, -1, _ALIGNMENT)):
        large = {subject: size + step for subject, size in sizes.items() if size >= _ALIGNMENT}
        yield Proposal(base.having(large), 3 * rank - 0.1)
    yield Proposal(base.having(dict.fromkeys(sizes, 1)), 5 + ground.delay(sizes))


def _group(base: Variant, group: str, value: str | float, rank: float) -> Enquiry:
    """All of its members at once, and then each alone: one may be refused, or hide another's fault."""
    outcome = yield Proposal(base.having({group: value}), rank)
    members = [member for member in outcome.members if group_of(member) == group]
    if outcome.verdict == Verdict.REFUSED:
        members, rank = [f"{group}{number}" for number in range(1, 7)], rank - 3
    for position, member in enumerate(members if len(members) > 1 else ()):
        yield Proposal(base.having({member: value}), rank + 4 + position / 2)


def _scaled_parameter(ground: Ground, base: Variant, subject: str, rank: float) -> Enquiry:
    for step, factor in enumerate(_FACTORS):
        value = ground.parameters.floats[subject] * factor
        yield Proposal(base.having({subject: value}), rank + (0.3, 0, 2.5, 2)[step] + ground.delay([subject]))


def layouts_and_values(ground: Ground, base: Variant, rank: float) -> Iterator[Enquiry]:
    for step, layout in enumerate(LAYOUTS):
        yield _group(base, GRADIENTS, layout, rank + 2 * step)
        yield _group(base, INPUTS, layout, rank + 2 * step)
    for step, factor in enumerate(_FACTORS[:3]):
        yield _group(base, RANDOM, factor, rank + (0.3, 3.5, 2.5)[step])
    for subject in ground.parameters.floats:
        yield _scaled_parameter(ground, base, subject, rank + 0.3)


def once(variant: Variant, rank: float) -> Enquiry:
    yield Proposal(variant, rank)
