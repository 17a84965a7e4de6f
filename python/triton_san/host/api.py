"""The Python API."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from triton_san import settings
from triton_san.report.finding import Finding, merge_findings
from triton_san.report.recorder import recorder


def active_tool() -> str | None:
    """Returns the sanitizer in this process, "asan" or "tsan", or None without the triton-san command."""
    return settings.current().tool


@contextmanager
def capture(*, suppress: bool = False) -> Iterator[list[Finding]]:
    """Yields a list that gains the findings of each launch inside the block, on any thread.

    With `suppress`, they are yours to judge: the run's report only counts them as suppressed.
    """
    if not active_tool():
        raise RuntimeError("triton_san.capture() needs a process that `triton-san asan` or `triton-san tsan` started")
    found: list[Finding] = []

    def observe(finding: Finding) -> bool:
        found[:] = merge_findings([*found, finding])
        return suppress

    observers = recorder.observers  # a sandboxed fork has another list, and may leave this block
    observers.append(observe)
    try:
        yield found
    finally:
        observers.remove(observe)


def trace(program: int | Sequence[int] = (0, 0, 0)) -> AbstractContextManager[list[dict[str, list[Any]]]]:
    """Yields a list that gains a mapping for each launch inside the block, but for an autotuner's trials.

    It maps each variable of the kernel to the values that it took in `program`, in order, as tensors. A helper's
    variable is named `helper.variable`. The mapping is empty if the grid has no such program.
    """
    from triton_san.launch.tape.tracing import tracing

    return tracing(program)
