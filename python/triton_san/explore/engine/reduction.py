"""Makes a large test smaller. Most faults show as well there, and its own size would use up the budget."""

from triton_san.explore.engine.profile import LaunchProfile
from triton_san.explore.engine.strategy import SearchContext
from triton_san.explore.engine.variant import Variant

_QUICK_BYTES = 2 << 20
_SMALLEST_REDUCED = 128


def _reduce(context: SearchContext, base: Variant, excess: float, subjects: list[str]) -> Variant | None:
    sizes = {subject: int(base.values.get(subject, context.parameters.sizes[subject])) for subject in subjects}
    while excess > 2 and (large := [subject for subject, size in sizes.items() if size >= 2 * _SMALLEST_REDUCED]):
        sizes[max(large, key=lambda subject: (not context.is_compiled_in(subject), sizes[subject]))] //= 2
        excess /= 2
    return context.parameters.fit(base.having(sizes))


def reductions(context: SearchContext, base: Variant, reach: LaunchProfile) -> list[Variant]:
    """Returns smaller forms of a variant: with all its large sizes halved in turn, and then with each alone."""
    subjects, excess = list(context.parameters.sizes), reach.peak_bytes / _QUICK_BYTES
    found = (_reduce(context, base, excess, chosen) for chosen in (subjects, *([subject] for subject in subjects)))
    return [variant for variant in dict.fromkeys(found) if variant and variant != base]
