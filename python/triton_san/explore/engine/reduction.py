"""Makes a large test smaller. Most faults show as well there, and its own size would use up the budget."""

from triton_san.explore.engine.profile import LaunchProfile
from triton_san.explore.engine.strategy import SearchContext
from triton_san.explore.engine.variant import Variant

_QUICK_BYTES = 2 << 20
_QUICK_CALLS = 2000  # into torch; more come from a loop in Python
_SMALLEST_REDUCED = 128
_FEW, _FEWEST = 64, 2  # a count up to the first, as of heads, hides no block, and may go down to the second


def _halvable(context: SearchContext, sizes: dict[str, int]) -> list[str]:
    """The long sizes, or once there are none, the counts that need no compiling."""
    long = [subject for subject, size in sizes.items() if size >= 2 * _SMALLEST_REDUCED]
    counts = (subject for subject, size in sizes.items() if 2 * _FEWEST <= size <= _FEW and size % 2 == 0)
    return long or [subject for subject in counts if not context.is_compiled_in(subject)]


def _reduce(context: SearchContext, base: Variant, excess: float, subjects: list[str]) -> Variant | None:
    sizes = {subject: size for subject, size in context.sizes_in(base).items() if subject in subjects}
    while excess > 2 and (large := _halvable(context, sizes)):
        sizes[max(large, key=lambda subject: (not context.is_compiled_in(subject), sizes[subject]))] //= 2
        excess /= 2
    return context.parameters.fit(base.having(sizes))


def reductions(context: SearchContext, base: Variant, reach: LaunchProfile) -> list[Variant]:
    """Returns smaller forms of a variant: with all its large sizes halved in turn, and then with each alone."""
    subjects = list(context.sizes_in(base))
    excess = max(reach.peak_bytes / _QUICK_BYTES, 0 if base.changes else context.habits.calls / _QUICK_CALLS)
    found = (_reduce(context, base, excess, chosen) for chosen in (subjects, *([subject] for subject in subjects)))
    return [variant for variant in dict.fromkeys(found) if variant and variant != base]
