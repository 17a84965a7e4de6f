"""Runs one program again with every result on the tape, in order to follow an element of a finding back."""

import ctypes
import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from weakref import WeakKeyDictionary

from triton_san import settings
from triton_san.abi import TapeOptions
from triton_san.diagnosis.dataflow import Dataflow, record_results
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.diagnosis.trail import follow_back
from triton_san.ir.core import Kernel, walk
from triton_san.launch.execution import Executable
from triton_san.launch.supervision import PartialRun
from triton_san.launch.tape.reading import Tape, recording
from triton_san.process import runtime, state
from triton_san.report.finding import Finding, TrailStep
from triton_san.report.suppressions import is_suppressed

Rerun = Callable[[PartialRun], object]  # runs a build from `record_results`

_MOST_BYTES = 512 << 20
_MOST_OPERATIONS = 5000  # a larger kernel takes too long to compile again

_followed: set[Hashable] = set()  # the identities of this test's findings
state.test_began.listen(_followed.clear)
_builds: WeakKeyDictionary[Executable, Executable] = WeakKeyDictionary()


class CannotFollowError(Exception):
    """Its text completes "the element was not followed back, as"."""


def run_program(kernel: Kernel, program: int, rerun: Rerun) -> Dataflow:
    """Returns what a program computed. `kernel` is the one that was given to `record_results`, read afresh."""
    if sum(1 for _ in walk(kernel.body)) > _MOST_OPERATIONS:
        raise CannotFollowError(f"the kernel has over {_MOST_OPERATIONS} operations")
    tape, records, chosen, size = Tape(), list[tuple[int, list[bytes]]](), runtime.words([program]), 0

    def read() -> None:
        nonlocal size
        for record in tape.take():
            if isinstance(record.marker, int):  # a stepped build has markers of its own
                records.append((record.marker, record.tiles))
                size += sum(map(len, record.tiles))

    with recording(TapeOptions(program, False, True), read):
        rerun(PartialRun(lambda *_: size > _MOST_BYTES, (ctypes.addressof(chosen), 1)))
        read()
    if size > _MOST_BYTES:
        raise CannotFollowError(f"its program computes over {_MOST_BYTES >> 20} MiB of values")
    return Dataflow(kernel, records)


def with_trail(finding: Finding, follow: Callable[[], list[TrailStep]]) -> Finding:
    """Adds what `follow` returns, once for each test. A failure of ours costs the finding nothing."""
    if finding.identity in _followed or is_suppressed(finding, settings.current().suppressions):
        return finding
    _followed.add(finding.identity)
    try:
        return replace(finding, trail=follow())
    except Exception as error:
        reason = error if isinstance(error, CannotFollowError) else f"triton-san raised {error!r}"
        return replace(finding, notes=[*finding.notes, f"the element was not followed back, as {reason}"])


def follow_replayed(
    executable: Executable,
    replay: Callable[[Executable, PartialRun], object],
    launch: LaunchFacts,
    fault: Fault[object],
    finding: Finding,
) -> Finding:
    """Follows the first NaN or infinity of a fault that a replay has found. `replay` runs that of another build."""
    # A search leaves it to the command that shows the finding again.
    if not (source := executable.source) or (settings.current().is_sandboxed and not settings.current().input):
        return finding

    def rerun(part: PartialRun) -> None:
        if executable not in _builds:
            _builds[executable] = executable.with_recording("results", lambda: record_results(source.read()))
        replay(_builds[executable], part)

    def follow() -> list[TrailStep]:
        stack, lane = launch.kernel.sites[fault.site].stack, fault.lanes[0][0] if fault.lanes else 0
        stores = [
            one for one in run_program(source.read(), fault.program, rerun).stores if one.op and one.op.stack == stack
        ]
        for store in (one for one in stores if lane < one.value.type.lanes and one.is_active(lane)):
            if not math.isfinite(store.inputs[store.value].number(lane)):
                return follow_back(launch, store, lane, finding.sites[0].stack[0])
        return []

    return with_trail(finding, follow)
