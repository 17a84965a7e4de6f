"""What a card's copy engine demands of tensor descriptors. runtime/checks/descriptors.h tests it."""

from dataclasses import dataclass
from functools import partial

from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.analysis.flow import descriptor_uses
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.ir.core import Builder, Kernel, Op, Value
from triton_san.ir.rewrite import rewrite
from triton_san.ir.types import I64
from triton_san.report.finding import Finding
from triton_san.target import Target


@dataclass(frozen=True)
class _Flaw:
    axis: int
    amount: int


@dataclass(frozen=True)
class _Wording:
    kind: str
    message: str
    effect: str
    help: str


_FAULTS = "a GPU faults on it"
_SPILLS = "a GPU writes each row up to the next multiple of 16 bytes"
_PAD = "pad the rows to a multiple of 16 bytes and give the descriptor that width, or use a masked tl.store"
_WORDINGS = {
    "descriptor-base": _Wording(
        "misaligned-access",
        "the base of a descriptor of {target} is {amount} bytes past a multiple of 16",
        _FAULTS,
        "make the descriptor at an aligned address, and move the offset into its accesses",
    ),
    "descriptor-stride": _Wording(
        "misaligned-access",
        "a descriptor of {target} has a stride of {amount} bytes on axis {axis}, which is no multiple of 16",
        "a GPU rounds the stride down, and silently touches the wrong rows",
        "pad the tensor's rows, or use plain loads and stores for such shapes",
    ),
    "descriptor-empty": _Wording(
        "out-of-bounds",
        "a descriptor of {target} has an extent of {amount} on axis {axis}, and is used",
        _FAULTS,
        "skip the access when the shape is empty",
    ),
    "descriptor-offset": _Wording(
        "misaligned-access",
        "an access through a descriptor of {target} starts {amount} bytes into a row, which is no multiple of 16",
        _FAULTS,
        "only the offset in the last dimension must be aligned",
    ),
    "descriptor-negative": _Wording(
        "out-of-bounds",
        "a store through a descriptor of {target} starts at index {amount} on axis {axis}",
        _FAULTS,
        "only a load may start at a negative index",
    ),
    "descriptor-overrun": _Wording(
        "out-of-bounds",
        "a store through a descriptor overwrites {amount} bytes after its last row, past the end of {target}",
        _SPILLS,
        _PAD,
    ),
    "descriptor-ragged": _Wording(
        "outside-view",
        "a store through a descriptor of {target} overwrites {amount} bytes after each row",
        _SPILLS,
        _PAD,
    ),
}


def _find_accesses(kernel: Kernel) -> dict[Op, Op]:
    """The access that each use stands before. A load whose result is unused has gone, as it has on a GPU."""
    return {use: access for access, use in descriptor_uses(kernel.body).items()}


def _tell(accesses: dict[Op, Op], builder: Builder, op: Op) -> list[Value]:
    event, size, block = (op.attributes[name] for name in ("event", "size", "block"))
    if event != "made" and op not in accesses:
        return []
    rank = len(block)
    form = [builder.cast("arith.extsi", value, "i64") for value in op.operands[: 2 * rank]]
    rest = op.operands[2 * rank :]
    for axis in range(rank):
        offset = builder.constant(I64, 0) if event == "made" else builder.cast("arith.extsi", rest[axis], "i64")
        builder.notify("descriptor_axis", [form[axis], form[rank + axis], offset])
    if event == "made":
        builder.notify("descriptor_made", rest, [size])
    else:
        origin, *others = accesses[op].attributes["origins"]
        builder.notify("descriptor_used", [], [UNKNOWN_ORIGIN if others else origin, size, event == "stored", *block])
    return []


def _instrument(kernel: Kernel, target: Target) -> None:
    if target.tool and not target.variant.replay and (accesses := _find_accesses(kernel)):
        rewrite(kernel.body, {"san.descriptor": partial(_tell, accesses)})


def _explain(launch: LaunchFacts, fault: Fault[_Flaw]) -> Finding:
    wording = _WORDINGS[fault.name]
    uses = [launch.site(fault.cause, fault.program, fault.origin, label="used here")] if fault.cause >= 0 else []
    return Finding(
        wording.kind,
        launch.kernel.name,
        wording.message.format(target=launch.target(fault.origin), **vars(fault.details)),
        [launch.site(fault.site, fault.program, fault.origin), *uses],
        notes=[launch.where(fault), wording.effect, *launch.tensor_notes(fault.origin)],
        help=wording.help,
    )


CHECK = Check(
    kinds=[],
    instrument=_instrument,
    explainers={
        **dict.fromkeys(_WORDINGS, Explainer(_Flaw, _explain, of_addresses=True, spans_operations=True)),
        "descriptor-ragged": Explainer(
            _Flaw, _explain, yields_to="descriptor-overrun", of_addresses=True, spans_operations=True
        ),
    },
)
