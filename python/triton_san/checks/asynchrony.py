"""Shared memory that is used while an asynchronous operation is pending, and waits on an mbarrier that never end.

frontends/gluon/ announces each event, and runtime/checks/asynchrony.cpp keeps the books.
"""

from dataclasses import dataclass

from triton_san.abi import ASYNC_WORDS, Async
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.buffers import BufferFacts, buffer_site
from triton_san.diagnosis.facts import Fault, LaunchFacts, NoDetails
from triton_san.ir.core import Builder, Kernel, Op, Value, walk
from triton_san.ir.rewrite import rewrite
from triton_san.ir.types import I64
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.report.text import counted
from triton_san.target import Target

_OPERANDS = 3
# What each access is called, whether it writes, and how to wait for it
_ACCESSES = {
    Async.READ: ("a load", False, ""),
    Async.WRITE: ("a store", True, ""),
    Async.COPY: ("an asynchronous copy", True, "commit_group(), and a wait_group() that leaves fewer groups pending"),
    Async.LOAD_TENSOR: ("a TMA load", True, "mbarrier.wait() on its barrier, with the phase that it completes"),
    Async.STORE_TENSOR: ("a TMA store", False, "a tma.store_wait() that leaves fewer stores pending"),
    Async.MULTIPLY: ("a warpgroup_mma", False, "a warpgroup_mma_wait() that leaves fewer products pending"),
}


@dataclass(frozen=True)
class _AsyncAccess(BufferFacts):
    event_name: str


@dataclass(frozen=True)
class _BarrierStall:
    count: int  # of arrivals in each phase; 0 if it isn't initialised
    arrivals: int
    bytes: int
    phase: int


def _instrument(kernel: Kernel, target: Target) -> None:
    if not target.tool or not any(op.name == "san.async" for op in walk(kernel.body)):
        return
    opening = Builder([], kernel.stack)
    books = opening.value("san.shadow", [], I64.with_shape((ASYNC_WORDS,)))

    def announce(builder: Builder, op: Op) -> list[Value]:
        happens, *operands = op.operands
        operands += [builder.constant(I64, 0)] * (_OPERANDS - len(operands))
        builder.notify("async", [*operands, books], [op.attributes["event"]], happens, **op.attributes["facts"])
        return []

    rewrite(kernel.body, {"san.async": announce})
    kernel.body[0].ops[:0] = opening.ops


def _explain_race(launch: LaunchFacts, fault: Fault[NoDetails]) -> Finding:
    buffer, other = (launch.kernel.sites[site].facts_as(_AsyncAccess) for site in (fault.site, fault.cause))
    (later, writes, _), (pending, still_writes, remedy) = (_ACCESSES[Async[one.event_name]] for one in (buffer, other))
    verb, still = ("writes" if flag else "reads" for flag in (writes, still_writes))
    return Finding(
        "async-race",
        launch.kernel.name,
        f"{later} {verb} `{buffer.name}` while {pending} still {still} it",
        [
            buffer_site(launch, fault.site, fault.program, writes, f"then this {verb} it"),
            buffer_site(launch, fault.cause, fault.program, still_writes, "this has not been waited for"),
        ],
        notes=[launch.where(fault), buffer.describe()],
        help=f"between the two, put {remedy}",
    )


def _explain_stall(launch: LaunchFacts, fault: Fault[_BarrierStall]) -> Finding:
    barrier, stall = launch.kernel.sites[fault.site].facts_as(BufferFacts), fault.details
    lacks = [f"{stall.arrivals} of its {counted(stall.count, 'arrival')}"] * (stall.arrivals > 0)
    lacks += [f"{counted(stall.bytes, 'byte')} that no copy brings"] * (stall.bytes > 0)
    state = f"lacks {' and '.join(lacks)}" if lacks else "has had more arrivals or bytes than it expects"
    return Finding(
        "deadlock",
        launch.kernel.name,
        f"a program waits for ever on the mbarrier `{barrier.name}`",
        [buffer_site(launch, fault.site, fault.program, False)],
        notes=[launch.where(fault), f"its phase {stall.phase} {state}" if stall.count else "it is not initialised"],
    )


CHECK = Check(
    kinds=[kinds.ASYNC_RACE],
    instrument=_instrument,
    explainers={
        "async-race": Explainer(NoDetails, _explain_race),
        "mbarrier-stall": Explainer(_BarrierStall, _explain_stall),
    },
)
