"""What the compiler tells the launcher about a kernel, as data that survives a trip through JSON."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from triton_san.abi import Operation


@dataclass(frozen=True)
class Site:
    """A place in the kernel that the runtime may name. The first fields are those of its `Site`."""

    operation: int = Operation.LOAD
    rows: int = 1
    columns: int = 1
    size: int = 1
    acquires: bool = False
    releases: bool = False
    orders_lanes: bool = False
    observes: bool = False
    waited: bool = False

    stack: list[list[Any]] = field(default_factory=list)  # function, file, line and column; innermost first
    shape: list[int] = field(default_factory=list)
    element: str = ""
    facts: dict[str, Any] = field(default_factory=dict)  # what only a report needs; each rule has its own

    @property
    def is_access(self) -> bool:
        return "masked" in self.facts


@dataclass(frozen=True)
class TaintSource:
    cause: str
    site: int
    origins: list[int]


@dataclass(frozen=True)
class Description:
    name: str
    parameters: list[str]  # element types, with "ptr" for a tensor
    uses: list[int]
    sites: list[Site]
    sources: list[TaintSource]  # by taint bit
    traces: list[int]
    imports: list[str]
    accessors: list[int]  # the sites that have one, in the order of the exports that follow the entry
    arena_bytes: int
    cost: int
    functions: list[dict[str, Any]]  # the fields of each SourceFunction

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Description:
        sites = [Site(**site) for site in fields["sites"]]
        sources = [TaintSource(**source) for source in fields["sources"]]
        return replace(cls(**fields), sites=sites, sources=sources)
