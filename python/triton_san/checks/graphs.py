"""A replay of a CUDA graph in which one of torch's operations has lost a tensor. `bounds` finds that of a kernel."""

from triton_san.checks.check import Check
from triton_san.process.callers import user_frame
from triton_san.process.storages import Lifetime
from triton_san.report.finding import Finding, Frame, Site
from triton_san.report.text import counted


def freed_finding(operation: str, captured_at: list[Frame], lifetime: Lifetime) -> Finding:
    return Finding(
        "use-after-free",
        "",
        f"a graph's replay of torch's `{operation}` touches a freed storage of {counted(lifetime.size, 'byte')}",
        [Site(None, None, [], captured_at)],
        notes=lifetime.notes(),
        help="a graph does not keep its tensors alive: keep the tensor, and copy_ new values into it",
        launched_at=user_frame(),
    )


CHECK = Check(kinds=[])
