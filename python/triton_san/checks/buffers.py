"""A program's own buffers: indices out of range, reads of what nothing wrote, and threads that share an element.

frontends/buffers/ makes the claims, and runtime/checks/buffers.cpp keeps track of the threads.
"""

from dataclasses import dataclass, replace

from triton_san.abi import Tool
from triton_san.analysis.taint import TaintRule
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.accesses import Tainted, tainted_finding
from triton_san.diagnosis.buffers import BufferFacts, buffer_site
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.ir.core import Builder, Kernel, Op, Value
from triton_san.ir.rewrite import rewrite
from triton_san.ir.types import I64
from triton_san.report.finding import Finding, Site
from triton_san.target import Target

_WORDS_IN_A_CELL = 4  # see Cell in the runtime


@dataclass(frozen=True)
class _Access(BufferFacts):
    writes: bool
    axis: int = 0


@dataclass(frozen=True)
class _Stray:
    lowest: int
    highest: int


@dataclass(frozen=True)
class _Meeting:
    element: int
    threads: list[int]  # the later first; negative for all of them


def _instrument(kernel: Kernel, target: Target) -> None:
    opening = Builder([], kernel.stack)
    shadows: dict[object, Value] = {}

    def shadow(key: object, words: int) -> Value:
        if key not in shadows:
            shadows[key] = opening.value("san.shadow", [], I64.with_shape((words,)))
        return shadows[key]

    def test_index(builder: Builder, op: Op) -> list[Value]:
        outside = op.operands[0]
        when = builder.reduce_all("arith.ori", outside) if outside.type.shape else outside
        builder.notify("buffer_index", op.operands, [outside.type.lanes], when, **op.attributes["facts"])
        return []

    def touch(builder: Builder, op: Op) -> list[Value]:
        cells = shadow(op.attributes["buffer"], _WORDS_IN_A_CELL * op.attributes["lanes"])
        elements, values = op.operands
        words = [elements.type.lanes, values.type.size, op.attributes["touch"]]
        builder.notify("buffer_touch", [*op.operands, cells, shadow(None, 2)], words, **op.attributes["facts"])
        return []

    def meet(builder: Builder, op: Op) -> list[Value]:
        builder.notify("buffer_barrier", [shadow(None, 2)], [op.attributes["is_for_warps"]])
        return []

    if target.tool:
        rewrite(kernel.body, {"san.buffer_index": test_index, "san.buffer_touch": touch, "san.buffer_barrier": meet})
        kernel.body[0].ops[:0] = opening.ops


def _explain_index(launch: LaunchFacts, fault: Fault[_Stray]) -> Finding:
    access, details = launch.kernel.sites[fault.site].facts_as(_Access), fault.details
    index = details.highest if details.highest >= access.shape[access.axis] else details.lowest
    place = f"axis {access.axis} of `{access.name}`" if len(access.shape) > 1 else f"`{access.name}`"
    return Finding(
        "out-of-bounds",
        launch.kernel.name,
        f"{'store' if access.writes else 'load'} has the index {index} for {place}, "
        f"whose extent is {access.shape[access.axis]}",
        [replace(buffer_site(launch, fault.site, fault.program, access.writes), lanes=fault.lanes)],
        notes=[launch.where(fault), access.describe()],
        help="nothing guards an index into a program's own buffer: enlarge the buffer, or test the index",
    )


def _explain_unwritten(launch: LaunchFacts, fault: Fault[Tainted]) -> Finding:
    source = launch.kernel.sources[fault.cause].site
    buffer = launch.kernel.sites[source].facts_as(BufferFacts)
    subject = f"a value of `{buffer.name}` that nothing wrote"
    help = "a new buffer holds whatever was there before: clear or fill it first"
    finding = tainted_finding("uninitialized-value", launch, fault, subject, [buffer.describe()], help)
    return replace(finding, sites=[buffer_site(launch, source, fault.program, False), *finding.sites[1:]])


def _thread(number: int) -> str:
    return f"thread {number}" if number >= 0 else "each thread"


def _explain_sharing(launch: LaunchFacts, fault: Fault[_Meeting]) -> Finding:
    buffer = launch.kernel.sites[fault.site].facts_as(BufferFacts)
    element = buffer.element_at(fault.details.element)

    def side(number: int, when: str, thread: int) -> Site:
        writes = launch.kernel.sites[number].facts_as(_Access).writes
        label = f"{when} {_thread(thread)} {'writes' if writes else 'reads'} {element}"
        return buffer_site(launch, number, fault.program, writes, label)

    return Finding(
        "missing-barrier",
        launch.kernel.name,
        f"two threads of one program share {element} with no barrier between",
        list(map(side, (fault.site, fault.cause), ("then", "first"), fault.details.threads)),
        notes=[launch.where(fault), buffer.describe()],
        help="the compiler put no barrier here: put T.sync_threads() between the two accesses",
    )


def _explain_conflict(launch: LaunchFacts, fault: Fault[_Meeting]) -> Finding:
    buffer = launch.kernel.sites[fault.site].facts_as(BufferFacts)
    return Finding(
        "lane-conflict",
        launch.kernel.name,
        f"two lanes of one store write different values to {buffer.element_at(fault.details.element)}",
        [buffer_site(launch, fault.site, fault.program, True)],
        notes=[launch.where(fault), buffer.describe()],
        help="a GPU keeps either one; to combine them, use an atomic",
    )


CHECK = Check(
    kinds=[],  # its findings have the kinds that the same faults have in a tensor
    instrument=_instrument,
    taints=[
        TaintRule(
            "unwritten-buffer",
            lambda op, target: op.name == "san.buffer_read" and Tool.ASAN in target.tool,
            lambda builder, op: op.operands[1],
        )
    ],
    explainers={
        "buffer-index": Explainer(_Stray, _explain_index, of_addresses=True),
        "unwritten-buffer": Explainer(Tainted, _explain_unwritten),
        "buffer-sharing": Explainer(_Meeting, _explain_sharing),
        "buffer-conflict": Explainer(_Meeting, _explain_conflict),
    },
)
