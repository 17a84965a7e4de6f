"""Values that nothing wrote: the masked-off lanes of a load with no `other`, and memory from `torch.empty`.

process/storages.py fills that memory with a pattern, and runtime/checks/unwritten.h marks the lanes that load it.
"""

from dataclasses import dataclass

from triton_san.analysis.masks import conditions
from triton_san.analysis.taint import TaintRule
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.accesses import Tainted, source_origin, tainted_finding
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.ir.core import Builder, Op, Value
from triton_san.ir.views import identity
from triton_san.report.finding import Finding
from triton_san.report.kinds import ASAN, WARNING, Kind
from triton_san.report.text import place
from triton_san.target import Target

_KIND = "uninitialized-value"


@dataclass(frozen=True)
class _Update:
    address: int


def _is_load(op: Op) -> bool:
    return op.name == "san.access" and not op.attributes["operation"].writes


def _leaves_lanes_undefined(op: Op, target: Target) -> object:
    return _is_load(op) and "other" not in op.named and conditions(op.named.get("mask"), identity(op.result.type.lanes))


def _was_written(builder: Builder, load: Op) -> Value:
    return builder.compare("eq", load.add_result(load.result.type.of("i1")), 0)


def _explain_masked(launch: LaunchFacts, fault: Fault[Tainted]) -> Finding:
    help = "pass `other=`: these lanes are zero on today's GPUs, but Triton leaves them undefined"
    return tainted_finding(_KIND, launch, fault, "a masked-off lane of a load with no `other`", [], help)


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
    kinds=[Kind(_KIND, WARNING, "A value that nothing wrote reaches an address or a store.", ASAN)],
    taints=[
        TaintRule("masked", _leaves_lanes_undefined, lambda builder, op: op.named["mask"], masked_lanes_only=True),
        TaintRule(
            "unwritten", lambda op, target: _is_load(op) and op.attributes["origins"] & target.unwritten, _was_written
        ),
    ],
    explainers={
        "masked": Explainer(Tainted, _explain_masked),
        "unwritten": Explainer(Tainted, _explain_load),
        "unwritten-update": Explainer(_Update, _explain_update),
    },
)
