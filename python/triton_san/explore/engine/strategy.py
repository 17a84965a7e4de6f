"""What a family of inputs gives the search: strategies.

A strategy is a generator. It proposes a variant, and is sent the outcome before it proposes the next.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field

from triton_san.explore.engine.outcome import Outcome
from triton_san.explore.engine.parameters import Parameters
from triton_san.explore.engine.profile import LaunchProfile, WrittenHabits
from triton_san.explore.engine.variant import Value, Variant

_MOST_DELAY = 2
_RARE_FROM = 16


@dataclass(frozen=True)
class Proposal:
    """A variant that a strategy wants to have run."""

    variant: Variant
    rank: float  # the lowest runs first. Ranks never depend on time, so the order is the same in every run


Strategy = Generator[Proposal, Outcome, None]


@dataclass(frozen=True)
class SearchContext:
    """What the test as written tells every strategy."""

    parameters: Parameters
    reach: LaunchProfile
    memory: int = 0  # the card's, or 0 if there are no dry runs
    habits: WrittenHabits = field(default_factory=WrittenHabits)
    is_approximate: bool = False  # as written, some result is a little off, which may be a slip at an edge

    @property
    def compile_delay(self) -> float:
        """How much later an input ranks if it compiles every kernel again."""
        return min(self.reach.kernels / 5, _MOST_DELAY)

    def sizes_in(self, variant: Variant) -> dict[str, int]:
        """The sizes that may change together with others, as a variant has them."""
        parameters = self.parameters
        sizes = {subject: size for subject, size in parameters.sizes.items() if subject not in parameters.doubtful}
        return {subject: int(variant.values.get(subject, size)) for subject, size in sizes.items()}

    def is_compiled_in(self, subject: str) -> bool:
        """Guesses whether changing it means compiling again: a constexpr has its value, and if small its name."""
        value = (self.parameters.originals | self.parameters.floats).get(subject)
        is_rare = isinstance(value, float) or (value or 0) >= _RARE_FROM
        return any(text == str(value) and (is_rare or name == subject) for name, text in self.reach.constants)

    def delay(self, subjects: Iterable[str]) -> float:
        return self.compile_delay if any(map(self.is_compiled_in, subjects)) else 0

    def equals(self, subject: str) -> list[str]:
        """The sizes that have this one's value, itself included. The code may need them to stay equal."""
        sizes = self.parameters.sizes
        return [other for other, value in sizes.items() if value == sizes[subject]]


@dataclass(frozen=True)
class Family:
    """One way of changing a test's input. Each function is given a base variant to build on."""

    # For the start of the search. The base makes a large test smaller.
    start: Callable[[SearchContext, Variant], Iterable[Strategy]]
    # For a size that has reached new lines, with the rank from which its proposals start
    at_new_size: Callable[[SearchContext, Variant, float], Iterable[Strategy]] = lambda context, base, rank: ()
    # For a dry run that has reached new lines or launches, with its outcome
    at_new_dry_size: Callable[[SearchContext, Variant, Outcome], Iterable[Strategy]] = lambda context, dry, outcome: ()
    # For changes that the code under test has turned out to take
    at_offers: Callable[[SearchContext, Variant, list[tuple[str, Value]]], Iterable[Strategy]] = (
        lambda context, base, offers: ()
    )


def once(variant: Variant, rank: float) -> Strategy:
    yield Proposal(variant, rank)
