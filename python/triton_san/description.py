"""What the compiler tells the launcher about a kernel, as data that survives a trip through JSON."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from triton_san.abi import SiteTraits
from triton_san.ir.core import SourceFunction, Stack

T = TypeVar("T")


@dataclass(frozen=True)
class AccessFacts:
    """What a report needs of an access, and the runtime doesn't."""

    masked: bool
    order: str
    scope: str
    volatile: bool


@dataclass(frozen=True)
class KernelSite:
    """A place in the kernel that the runtime may name, by its index in `Description.sites`."""

    stack: Stack
    shape: tuple[int, ...] = ()
    element: str = ""
    traits: SiteTraits = field(default_factory=SiteTraits)
    access: AccessFacts | None = None
    facts: dict[str, object] = field(default_factory=dict)  # what checks have noted here for their own reports

    def facts_as(self, type: type[T]) -> T:
        """The facts that are fields of a dataclass."""
        return msgspec.convert(self.facts, type)


@dataclass(frozen=True)
class TaintSource:
    cause: str  # the name of its `TaintRule`
    site: int
    origins: list[int]
    drops: bool  # a lane whose address it reaches doesn't run


@dataclass(frozen=True)
class Description:
    name: str
    parameters: list[str]  # element types, with "ptr" for a tensor
    uses: list[int]
    sites: list[KernelSite]
    sources: list[TaintSource]  # by taint bit
    traces: list[int]
    imports: list[str]
    accessors: list[int]  # the sites that have one, in the order of the exports that follow the entry
    arena_bytes: int
    cost: int
    functions: list[SourceFunction]
    unchecked: list[str] = field(default_factory=list)

    @property
    def replays(self) -> bool:
        return any(site.traits.replayed for site in self.sites)

    def to_json(self) -> Any:
        return msgspec.to_builtins(self)

    @classmethod
    def from_json(cls, fields: Any) -> "Description":
        return msgspec.convert(fields, cls)
