"""Values that nothing wrote: masked-off lanes that have no `other`, and memory from `torch.empty`.

hooks/unwritten.py fills that memory with a pattern, and runtime/checks/unwritten.h marks the lanes that load it.
"""

from dataclasses import dataclass, replace

from triton_san.abi import Operation
from triton_san.analysis.masks import conditions
from triton_san.analysis.taint import TaintRule
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.accesses import Tainted, source_origin, tainted_finding
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.ir.core import Builder, Op, Value
from triton_san.ir.views import identity
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.report.kinds import WARNING
from triton_san.report.text import place
from triton_san.target import Target

_KIND = kinds.UNINITIALIZED_VALUE.name


@dataclass(frozen=True)
class _Update:
    address: int


def _gives_values(op: Op) -> bool:
    return op.name == "san.access" and bool(op.results)


def _may_read_unwritten(op: Op, target: Target) -> object:
    """Any other atomic builds on what it finds, which the runtime reports there."""
    only_reads = op.attributes.get("operation") in (Operation.LOAD, Operation.ATOMIC_LOAD, Operation.EXCHANGE)
    return _gives_values(op) and only_reads and op.attributes["origins"].intersection(target.variant.unwritten)


def _masked_lanes_rule(name: str, writes: bool) -> TaintRule:
    def applies(op: Op, target: Target) -> object:
        if not _gives_values(op) or op.attributes["operation"].writes != writes or "other" in op.named:
            return False
        return conditions(op.named.get("mask"), identity(op.result.type.lanes))

    return TaintRule(name, applies, lambda builder, op: op.named["mask"], masked_lanes_only=True)


def _was_written(builder: Builder, load: Op) -> Value:
    return builder.compare("eq", load.add_result(load.result.type.of("i1")), 0)


def _explain_masked(launch: LaunchFacts, fault: Fault[Tainted]) -> Finding:
    help = "pass `other=`: these lanes are zero on today's GPUs, but Triton leaves them undefined"
    return replace(
        tainted_finding(_KIND, launch, fault, "a masked-off lane of a load with no `other`", [], help), severity=WARNING
    )


def _explain_masked_atomic(launch: LaunchFacts, fault: Fault[Tainted]) -> Finding:
    help = "select these lanes away with tl.where: an atomic gives them no value"
    return replace(
        tainted_finding(_KIND, launch, fault, "a masked-off lane of an atomic's result", [], help), severity=WARNING
    )


def _allocation_notes(launch: LaunchFacts, origin: int) -> list[str]:
    tensor = launch.tensor(origin)
    return (
        [f"{tensor.name} was allocated, and not filled, at {place(tensor.allocated_at)}"]
        if tensor and tensor.allocated_at
        else []
    )


def _explain_load(launch: LaunchFacts, fault: Fault[Tainted]) -> Finding:
    origin = source_origin(launch, fault)
    subject = f"a value that nothing wrote, loaded through {launch.target(origin)},"
    help = "use torch.zeros, or write the tensor before this launch reads it"
    return tainted_finding(_KIND, launch, fault, subject, _allocation_notes(launch, origin), help)


def _explain_update(launch: LaunchFacts, fault: Fault[_Update]) -> Finding:
    where = f"{launch.where(fault)}: {launch.element(fault.origin, fault.details.address)}"
    return Finding(
        _KIND,
        launch.kernel.name,
        f"atomic builds on a value of {launch.target(fault.origin)} that nothing wrote",
        [launch.access(fault)],
        notes=[where, *_allocation_notes(launch, fault.origin), *launch.tensor_notes(fault.origin)],
        help="use torch.zeros for what atomics accumulate into",
    )


CHECK = Check(
    kinds=[kinds.UNINITIALIZED_VALUE],
    taints=[
        _masked_lanes_rule("masked", writes=False),
        _masked_lanes_rule("masked-atomic", writes=True),
        TaintRule("unwritten", _may_read_unwritten, _was_written, any_bits=True),
    ],
    explainers={
        "masked": Explainer(Tainted, _explain_masked, spans_operations=True),
        "masked-atomic": Explainer(Tainted, _explain_masked_atomic),
        "unwritten": Explainer(Tainted, _explain_load),
        "unwritten-update": Explainer(_Update, _explain_update),
    },
)
