"""Accesses of one program that nothing orders, missing proxy fences, and waits on an mbarrier that never end.

The front ends announce each event, and runtime/checks/asynchrony.h compares the accesses.
"""

from dataclasses import dataclass
from typing import NamedTuple

from triton_san.abi import Async
from triton_san.analysis.flow import accesses, is_out_of_order
from triton_san.checks.check import Check, Explainer
from triton_san.description import KernelSite
from triton_san.diagnosis.buffers import BufferFacts, buffer_site
from triton_san.diagnosis.facts import Fault, LaunchFacts, noun_of
from triton_san.ir.core import Builder, Kernel, walk
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.report.text import counted
from triton_san.target import Target


class _Actor(NamedTuple):
    """What makes an access."""

    noun: str
    writes: bool
    wait: str = ""  # how to wait for it, if it is asynchronous

    @property
    def verb(self) -> str:
        return "writes" if self.writes else "reads"


_AFTER_COMMIT = "a tcgen05_commit() and a wait on its mbarrier"
_ACTORS = {
    Async.READ: _Actor("a load", False),
    Async.WRITE: _Actor("a store", True),
    Async.COPY: _Actor(
        "an asynchronous copy", True, "commit_group(), and a wait_group() that leaves fewer groups pending"
    ),
    Async.LOAD_TENSOR: _Actor("a TMA load", True, "a wait on its mbarrier, for the phase that it completes"),
    Async.STORE_TENSOR: _Actor("a TMA store", False, "a wait that leaves fewer TMA stores pending"),
    Async.MULTIPLY: _Actor("a warpgroup's product", False, "a wait that leaves fewer products pending"),
    Async.ACCUMULATE: _Actor("a warpgroup's product", True, "a wait that leaves fewer products pending"),
    Async.TENSOR_CORE_READ: _Actor("a tcgen05 operation", False, _AFTER_COMMIT),
    Async.TENSOR_CORE_WRITE: _Actor("a tcgen05 operation", True, _AFTER_COMMIT),
}
_HANDOVER = "have one partition arrive on an mbarrier when its access is over, and the other wait for that phase"


@dataclass(frozen=True)
class _AsyncAccess(BufferFacts):
    event_name: str


@dataclass(frozen=True)
class _Unordered:
    partitions: list[int]  # the later access's first
    address: int = 0  # in global memory

    @property
    def is_between_partitions(self) -> bool:
        return self.partitions[0] != self.partitions[1]


@dataclass(frozen=True)
class _BarrierStall:
    waits: list[int]  # the fields of one `_Wait` after another
    partitions: int


class _Wait(NamedTuple):
    partition: int
    site: int
    needed: int  # arrivals in each phase; 0 if the barrier isn't initialised
    arrivals: int
    bytes: int
    phase: int


def _instrument(kernel: Kernel, target: Target) -> None:
    """Tells the runtime which tensors to follow. It keeps no books on the others."""
    ops = kernel.body[0].ops
    begin = next((op for op in ops if op.name == "san.async" and op.attributes["event"] == Async.BEGIN), None)
    forked = [access for op in walk(kernel.body) if op.name == "san.fork" for access in accesses(op.regions[0])]
    followed = [*forked, *filter(is_out_of_order, accesses(kernel.body))]
    if begin and followed and target.tool and not target.variant.replay:
        origins, builder = (
            sorted({one for op in followed for one in op.attributes["origins"]}),
            Builder([], begin.stack),
        )
        builder.notify("follow_tensors", [], [len(origins), *origins])
        ops.insert(ops.index(begin) + 1, *builder.ops)


def _partition(launch: LaunchFacts, number: int) -> str:
    """The front end may have named them."""
    names = next((names for site in launch.kernel.sites if (names := site.facts.get("partition_names"))), None)
    if isinstance(names, list):
        return f"the partition of {names[number]}"
    return f"worker partition {number - 1}" if number else "the default partition"


def _race(
    launch: LaunchFacts, later: _Actor, earlier: _Actor, target: str, details: _Unordered
) -> tuple[str, list[str], str]:
    """Returns the message, a label for each access, and the help."""
    if not details.is_between_partitions:
        message = f"{later.noun} {later.verb} {target} while {earlier.noun} still {earlier.verb} it"
        return (
            message,
            [f"then this {later.verb} it", "this has not been waited for"],
            f"between the two, put {earlier.wait}",
        )
    message = (
        f"{later.noun} {later.verb} {target} while {earlier.noun} of another partition may be {earlier.verb[:4]}ing it"
    )
    labels = [
        f"{_partition(launch, number)} {one.verb} it"
        for number, one in zip(details.partitions, (later, earlier), strict=True)
    ]
    return message, labels, _HANDOVER


def _unfenced(later: _Actor, earlier: _Actor, target: str) -> tuple[str, list[str]]:
    message = f"{later.noun} {later.verb} {target} after {earlier.noun}, with no proxy fence between"
    return message, [f"then this {later.verb} it through the asynchronous proxy", f"first this {earlier.verb} it"]


def _explain_shared(launch: LaunchFacts, fault: Fault[_Unordered]) -> Finding:
    numbers = fault.site, fault.cause
    buffer, other = (launch.kernel.sites[number].facts_as(_AsyncAccess) for number in numbers)
    later, earlier = actors = [_ACTORS[Async[one.event_name]] for one in (buffer, other)]
    message, labels, help = _race(launch, later, earlier, f"`{buffer.name}`", fault.details)
    notes = [launch.where(fault), buffer.describe()]
    if fault.name == "shared-unfenced":
        message, labels = _unfenced(later, earlier, f"`{buffer.name}`")
        help = "put fence_async_shared() after the first access; an mbarrier doesn't order the two proxies"
    elif fault.name == "shared-reused":
        message = f"{later.noun} {later.verb} `{buffer.name}` while {earlier.noun} still {earlier.verb} `{other.name}`"
        notes += [other.describe(), f"the compiler gives both the same bytes, as `{other.name}` isn't mentioned again"]
        help = f"put {earlier.wait} first, or call `{other.name}._keep_alive()` after that wait"
    sides = zip(numbers, actors, labels, strict=True)
    sites = [buffer_site(launch, number, fault.program, actor.writes, label) for number, actor, label in sides]
    return Finding("async-race", launch.kernel.name, message, sites, notes=notes, help=help)


def _global_actor(site: KernelSite) -> _Actor:
    writes = bool(site.traits.writes)
    if site.traits.proxied:
        return _ACTORS[Async.STORE_TENSOR if writes else Async.LOAD_TENSOR]._replace(writes=writes)
    if site.traits.pending:
        return _ACTORS[Async.COPY]._replace(writes=writes)
    return _Actor(f"{'an' if noun_of(site) == 'atomic' else 'a'} {noun_of(site)}", writes)


def _explain_global(launch: LaunchFacts, fault: Fault[_Unordered]) -> Finding:
    later, earlier = (_global_actor(launch.kernel.sites[number]) for number in (fault.site, fault.cause))
    element = launch.element(fault.origin, fault.details.address)
    message, labels, help = _race(launch, later, earlier, element, fault.details)
    if fault.name == "global-unfenced":
        message, labels = _unfenced(later, earlier, element)
        help = "use plain accesses for both, or put `fence.proxy.async;` in inline PTX after the first"
    sites = [
        launch.access(fault, labels[0]),
        launch.site(fault.cause, fault.program, fault.other_origin, label=labels[1]),
    ]
    notes = [launch.where(fault), *launch.tensor_notes(fault.origin, fault.other_origin)]
    return Finding("async-race", launch.kernel.name, message, sites, notes=notes, help=help)


def _lack(wait: _Wait) -> str:
    if not wait.needed:
        return "is not initialised"
    lacks = [f"{wait.arrivals} of its {counted(wait.needed, 'arrival')}"] if wait.arrivals > 0 else []
    lacks += [f"{counted(wait.bytes, 'byte')} that no copy brings"] if wait.bytes > 0 else []
    state = f"lacks {' and '.join(lacks)}" if lacks else "has had more arrivals or bytes than it expects"
    return f"{state}, in its phase {wait.phase}"


def _explain_stall(launch: LaunchFacts, fault: Fault[_BarrierStall]) -> Finding:
    words, width, partitions = fault.details.waits, len(_Wait._fields), fault.details.partitions
    waits = [_Wait(*words[start : start + width]) for start in range(0, len(words), width)]
    names = [launch.kernel.sites[wait.site].facts_as(BufferFacts).name for wait in waits]
    labels = [f"{_partition(launch, wait.partition)} waits here" if partitions > 1 else "" for wait in waits]
    notes = [f"`{name}` {_lack(wait)}" for name, wait in zip(names, waits, strict=True)]
    finished = sorted(set(range(partitions)) - {wait.partition for wait in waits})
    return Finding(
        "deadlock",
        launch.kernel.name,
        f"{'a partition' if partitions > 1 else 'a program'} waits for ever on the barrier `{names[0]}`",
        [
            buffer_site(launch, wait.site, fault.program, False, label)
            for wait, label in zip(waits, labels, strict=True)
        ],
        notes=[
            launch.where(fault),
            *dict.fromkeys(notes),
            *(f"{_partition(launch, one)} has finished" for one in finished),
        ],
    )


CHECK = Check(
    kinds=[kinds.ASYNC_RACE],
    instrument=_instrument,
    explainers={
        **{f"shared-{name}": Explainer(_Unordered, _explain_shared) for name in ("race", "unfenced", "reused")},
        **{f"global-{name}": Explainer(_Unordered, _explain_global) for name in ("race", "unfenced")},
        "mbarrier-stall": Explainer(_BarrierStall, _explain_stall),
    },
)
