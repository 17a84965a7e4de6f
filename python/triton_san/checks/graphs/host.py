"""Reports the freed tensors that a graph meets in a replay."""

from triton_san import settings
from triton_san.hooks.lifetimes import Lifetime
from triton_san.process.callers import user_frame
from triton_san.report.finding import Finding, Frame, Site
from triton_san.report.recorder import recorder
from triton_san.report.text import counted


def _finding(operation: str, captured_at: list[Frame], lifetime: Lifetime) -> Finding:
    return Finding(
        "use-after-free",
        "",
        f"a graph's replay of torch's `{operation}` touches a freed storage of {counted(lifetime.size, 'byte')}",
        [Site(None, None, [], captured_at)],
        notes=lifetime.notes(),
        help="a graph does not keep its tensors alive: keep the tensor, and copy_ new values into it",
        launched_at=user_frame(),
    )


def install() -> None:
    if settings.current().cuda:
        from triton_san.device import graphs

        graphs.freed_tensor_replayed.listen(lambda *facts: recorder.report(_finding(*facts)))
