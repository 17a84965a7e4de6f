"""A line of enquiry is a generator: it proposes a variant, and is sent the outcome before it proposes the next."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import dataclass

from triton_san.explore.outcome import Outcome
from triton_san.explore.parameters import Parameters
from triton_san.explore.reach import Reach
from triton_san.explore.variant import Variant

_MOST_DELAY = 4


@dataclass(frozen=True)
class Proposal:
    variant: Variant
    rank: float  # the lowest runs first. Ranks never depend on time, so the order is the same in every run


Enquiry = Generator[Proposal, Outcome, None]


@dataclass(frozen=True)
class Ground:
    """What the test as written tells every enquiry."""

    parameters: Parameters
    reach: Reach

    def is_compiled_in(self, subject: str) -> bool:
        """A guess, by its value, that changing the parameter means compiling the kernels again."""
        return str(self.parameters.originals.get(subject)) in self.reach.constants

    def delay(self, subjects: Iterable[str]) -> float:
        return min(self.reach.kernels / 2, _MOST_DELAY) if any(map(self.is_compiled_in, subjects)) else 0

    def equals(self, subject: str) -> list[str]:
        """The sizes that have this one's value, itself included. The code may need them to stay equal."""
        sizes = self.parameters.sizes
        return [other for other, value in sizes.items() if value == sizes[subject]]
