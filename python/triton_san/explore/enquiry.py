"""A line of enquiry is a generator: it proposes a variant, and is sent the outcome before it proposes the next."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import dataclass

from triton_san.explore.outcome import Outcome
from triton_san.explore.parameters import Parameters
from triton_san.explore.reach import Reach
from triton_san.explore.variant import Variant

_MOST_DELAY = 2
_RARE_FROM = 16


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
        """A guess that changing it means compiling again: a constexpr has its value, and if that is small its name."""
        value = (self.parameters.originals | self.parameters.floats).get(subject)
        is_rare = isinstance(value, float) or (value or 0) >= _RARE_FROM
        return any(text == str(value) and (is_rare or name == subject) for name, text in self.reach.constants)

    def delay(self, subjects: Iterable[str]) -> float:
        return min(self.reach.kernels / 5, _MOST_DELAY) if any(map(self.is_compiled_in, subjects)) else 0

    def equals(self, subject: str) -> list[str]:
        """The sizes that have this one's value, itself included. The code may need them to stay equal."""
        sizes = self.parameters.sizes
        return [other for other, value in sizes.items() if value == sizes[subject]]
