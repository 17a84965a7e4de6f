"""Speaks of a buffer that belongs to one program, such as shared memory."""

from dataclasses import dataclass, replace

from triton_san.diagnosis.facts import LaunchFacts
from triton_san.report.finding import Site


@dataclass(frozen=True)
class BufferFacts:
    name: str
    dtype: str
    shape: tuple[int, ...]
    home: str  # such as "in shared memory"

    def describe(self) -> str:
        return f"{self.name} is {self.dtype}{list(self.shape)}, {self.home}"

    def element_at(self, lane: int) -> str:
        """`lane` counts in a tile whose extents have been padded to powers of two."""
        index = []
        for extent in reversed(self.shape):
            lane, position = divmod(lane, 1 << (extent - 1).bit_length())
            index.append(position)
        return f"{self.name}{index[::-1]}"


def buffer_site(launch: LaunchFacts, number: int, program: int, writes: bool, label: str = "") -> Site:
    name = launch.kernel.sites[number].facts_as(BufferFacts).name
    return replace(launch.site(number, program, label=label), access="write" if writes else "read", argument=name)
