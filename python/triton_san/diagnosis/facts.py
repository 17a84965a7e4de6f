"""What is known of a launch and of one fault in it, and the phrases that every kind of report shares."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Generic, TypeVar

from triton_san import description
from triton_san.abi import UNKNOWN_ORIGIN, Operation
from triton_san.diagnosis.source import Wanted, frames_of
from triton_san.diagnosis.tensors import TensorFacts
from triton_san.report.finding import Site

_RUNS_NAMED = 3
_CONSTANTS_WIDTH = 100

Details = TypeVar("Details", covariant=True)
Runs = list[list[int]]  # the first and last of each run of lanes


@dataclass(frozen=True)
class Fault(Generic[Details]):
    """What the runtime says of one kind of fault at one place; see runtime/core/faults.h."""

    name: str
    site: int
    origin: int
    cause: int
    other_origin: int
    count: int
    program: int  # the lowest that had it, which the details describe
    lanes: Runs
    details: Details  # a dataclass of its check's own


@dataclass(frozen=True)
class NoDetails:
    pass


@dataclass(frozen=True)
class Reach:
    """Where the faulty lanes of an access point."""

    address: int  # of the first
    lowest: int
    highest: int
    pc: int
    active: Runs


@dataclass(frozen=True)
class LaunchFacts:
    kernel: description.Description
    grid: tuple[int, int, int]
    tensors: list[TensorFacts]
    constants: dict[str, str]

    def tensor(self, origin: int) -> TensorFacts | None:
        return None if origin == UNKNOWN_ORIGIN else self.tensors[origin]

    def tensor_notes(self, *origins: int) -> list[str]:
        return [
            tensor.describe()
            for origin in dict.fromkeys(origins)
            if (tensor := self.tensor(origin)) and tensor.shape is not None
        ]

    def is_tensor_note(self, note: str) -> bool:
        return note in self.tensor_notes(*range(len(self.tensors)))

    def describe_constants(self, sites: Sequence[Site]) -> str:
        """Of many constants, those that the faulty lines name come first, and then whatever is not off or unset."""
        settings = {name: f"{name}={value}" for name, value in self.constants.items()}
        if len(", ".join(settings.values())) <= _CONSTANTS_WIDTH:
            return ", ".join(settings.values())
        code = " ".join(frame.code or frame.source for site in sites for frame in site.stack)
        named = set(re.findall(r"\w+", code))
        ordered = sorted(settings, key=lambda name: (name not in named, self.constants[name] in ("False", "None")))
        widths = accumulate(len(settings[name]) + 2 for name in ordered)
        shown = [settings[name] for name, width in zip(ordered, widths, strict=True) if width <= _CONSTANTS_WIDTH]
        return ", ".join([*shown, f"and {len(settings) - len(shown)} more"])

    def target(self, origin: int) -> str:
        tensor = self.tensor(origin)
        return f"`{tensor.name}`" if tensor else "a pointer of unknown origin"

    def element(self, origin: int, address: int) -> str:
        tensor = self.tensor(origin)
        return tensor.element_at(address) if tensor else f"address {address % 2**64:#x}"

    def position(self, program: int) -> tuple[int, int, int]:
        x, y, _ = self.grid
        return program % x, program // x % y, program // x // y

    def where(self, fault: Fault[object]) -> str:
        """Such as "program (1, 0, 0) of (2, 1, 1), lanes 1..2047"."""
        lanes = describe_lanes(fault.lanes, self.kernel.sites[fault.site].shape)
        return f"program {self.position(fault.program)} of {self.grid}{f', {lanes}' if lanes else ''}"

    def site(
        self,
        number: int,
        program: int,
        origin: int = UNKNOWN_ORIGIN,
        lanes: Sequence[list[int]] = (),
        label: str = "",
        wanted: Wanted | None = None,
    ) -> Site:
        site, tensor = self.kernel.sites[number], self.tensor(origin)
        access = access_of(site) if site.access else None
        stack = frames_of(site.stack, self.kernel.functions, wanted)
        return Site(access, tensor.name if tensor else None, list(self.position(program)), stack, list(lanes), label)

    def access(self, fault: Fault[object], label: str = "") -> Site:
        return self.site(fault.site, fault.program, fault.origin, fault.lanes, label)


def access_of(site: description.KernelSite) -> str:
    return "write" if site.traits.writes else "read"


def noun_of(site: description.KernelSite) -> str:
    if site.access and site.access.volatile:
        return "volatile load"
    return {Operation.LOAD: "load", Operation.STORE: "store"}.get(site.traits.operation, "atomic")


def lane_name(lane: int, shape: Sequence[int]) -> str:
    coordinates = []
    for extent in reversed(shape):
        lane, coordinate = divmod(lane, extent)
        coordinates.append(coordinate)
    return str(coordinates[::-1]) if len(shape) > 1 else str(sum(coordinates))


def describe_lanes(runs: Sequence[Sequence[int]], shape: Sequence[int]) -> str:
    if not runs or not shape:
        return ""
    count = sum(last - first + 1 for first, last in runs)
    if len(runs) > _RUNS_NAMED:
        return f"{count} lanes from {lane_name(runs[0][0], shape)} to {lane_name(runs[-1][1], shape)}"
    named = ("..".join(lane_name(lane, shape) for lane in dict.fromkeys(run)) for run in runs)
    return f"lane{'s' * (count > 1)} {', '.join(named)}"
