"""Writes that the host doesn't expect to last: those of autotuning's trials, and those over what autograd has saved.

host/residue.py and host/saved_tensors.py find them, and runtime/checks/writers.h says which access wrote.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

from triton_san.checks.check import Check
from triton_san.diagnosis.facts import LaunchFacts, noun_of
from triton_san.process import runtime
from triton_san.process.callers import host_site
from triton_san.report.finding import Finding, Site
from triton_san.report.kinds import ASAN, ERROR, Kind


@dataclass(frozen=True)
class Writer:
    """The store or atomic that wrote through an argument."""

    origin: int
    site: int
    program: int

    @classmethod
    def in_last_launch(cls, origin: int) -> Writer | None:
        found = runtime.words([0, 0])
        return cls(origin, *found) if runtime.call("find_writer", origin, ctypes.addressof(found)) else None

    def locate(self, launch: LaunchFacts) -> Site:
        return launch.site(self.site, self.program, self.origin)


def residue_finding(launch: LaunchFacts, writer: Writer, was_zero: bool) -> Finding:
    """`was_zero` says what the argument held before the launch."""
    name = launch.tensors[writer.origin].name
    parameter = name.partition("[")[0].partition(".")[0]
    return Finding(
        "autotune-residue",
        launch.kernel.name,
        f"the result depends on what autotuning's trial runs leave in `{name}`",
        [writer.locate(launch)],
        notes=[
            "on a GPU, the first call for each key runs the kernel many times on these tensors",
            *launch.tensor_notes(writer.origin),
        ],
        help=f'give triton.autotune {"reset_to_zero" if was_zero else "restore_value"}=["{parameter}"]'
        + ", or restore_value if it may not start at zero" * was_zero,
    )


def saved_tensor_finding(launch: LaunchFacts, writer: Writer, node: str, saved: str) -> Finding:
    """Made while `node` is about to run, with the line of the backward pass on the stack."""
    noun, name = noun_of(launch.kernel.sites[writer.site]), launch.tensors[writer.origin].name
    return Finding(
        "saved-tensor-write",
        launch.kernel.name,
        f"{noun} through `{name}` changes a tensor that {node} has saved for its backward pass",
        [writer.locate(launch), host_site(f"then {node} uses its {saved}", access="read")],
        notes=[
            "a kernel's write leaves the version counter as it was, so autograd raises no error",
            *launch.tensor_notes(writer.origin),
        ],
        help="write to a new tensor, or give the kernel a clone",
    )


CHECK = Check(
    kinds=[
        Kind("autotune-residue", ERROR, "A result depends on what autotuning's trial runs left behind.", ASAN),
        Kind("saved-tensor-write", ERROR, "A kernel changes a tensor that autograd has saved and then uses.", ASAN),
    ]
)
