"""What a kernel promises the compiler: `tl.multiple_of`, its relatives, and `tl.assume`."""

from dataclasses import dataclass

from triton_san.abi import Tool
from triton_san.analysis.overhang import Overhangs
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.facts import Fault, LaunchFacts, lane_name
from triton_san.ir.core import COMPARISON_SIGNS, PREDICATES, Builder, Kernel, Op, Value, constant_of, walk
from triton_san.ir.rewrite import rewrite
from triton_san.ir.traits import OPERATIONS, Role
from triton_san.ir.types import BOOL
from triton_san.ir.views import axis_bits, identity
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.target import Target

_HOST_ALIGNMENT = 64  # of a tensor here; on a GPU it is more, so a larger claim may be true there


@dataclass(frozen=True)
class _Hint:
    hint: str
    claims: list[int]


@dataclass(frozen=True)
class _Assumption:
    predicate: str = ""  # if it is a comparison of integers


@dataclass(frozen=True)
class _Breach:
    lane: int
    value: int
    previous: int = 0


@dataclass(frozen=True)
class _Sides:
    left: int
    right: int


class _HintTester:
    def __init__(self, kernel: Kernel, hints: list[Op]) -> None:
        self._overhangs = Overhangs(kernel)
        self._said_to_run = {op.operands[0] for op in hints if op.attributes["hint"] == "max_contiguous"}
        self._known_bits: dict[Value, set[int]] = {}
        for op in walk(kernel.body):
            role = OPERATIONS[op.name].role
            if op.name == "san.view":
                bits = {op.attributes["bits"][bit] for bit in self._running_bits(op.operands[0]) if bit >= 0}
                self._known_bits[op.result] = bits
            elif role is not Role.CONTROL and op.name != "tile.make_range":
                bits = {bit for value in op.operands if role is Role.ELEMENTWISE for bit in self._running_bits(value)}
                self._known_bits.update(dict.fromkeys(op.results, bits))

    def _running_bits(self, value: Value) -> set[int]:
        """The bits of a lane's number along which the compiler may see a contiguous run. It sees none in a load."""
        is_known = value in self._known_bits and value not in self._said_to_run
        return self._known_bits[value] if is_known else set(identity(value.type.lanes))

    def __call__(self, builder: Builder, op: Op) -> list[Value]:
        value, hint, claims = op.operands[0], op.attributes["hint"], op.attributes["claims"]
        if constant_of(value) == 0:  # Triton folds `i % n` where n is 1, and the hint goes with the operation
            return []
        shape = (value.type.shape or (1,))[: len(claims)]
        if hint == "multiple_of" and value.type.is_pointer:
            claims = [min(claim, _HOST_ALIGNMENT) for claim in claims]
        runs = [int(not self._running_bits(value).isdisjoint(axis_bits(shape, axis))) for axis in range(len(shape))]
        overhang = self._overhangs.find_unstored(value)
        excused = builder.compare("sge", overhang.index, overhang.edge) if overhang else builder.constant(BOOL, 0)
        words = [value.type.size, value.type.step, int(bool(overhang)), len(claims), *shape, *claims, *runs]
        builder.notify(hint, [value, excused], words, hint=hint, claims=claims)
        return []


def _test_assumption(builder: Builder, op: Op) -> list[Value]:
    holds = op.operands[0]
    comparison = holds.made_by("arith.cmpi")
    sides = [builder.cast("arith.extsi", side, "i64") for side in (comparison.operands if comparison else [holds] * 2)]
    predicate = PREDICATES[comparison.attributes["predicate"]] if comparison else ""
    builder.notify("false_assumption", sides, when=builder.compare("eq", holds, 0), predicate=predicate)
    return []


def _instrument(kernel: Kernel, target: Target) -> None:
    if Tool.ASAN in target.tool:
        hints = [op for op in walk(kernel.body) if op.name == "san.hint"]
        rewrite(
            kernel.body, {"san.assume": _test_assumption} | ({"san.hint": _HintTester(kernel, hints)} if hints else {})
        )


def _false_hint(launch: LaunchFacts, fault: Fault[object], hint: str, evidence: str, lane: str = "") -> Finding:
    return Finding(
        "false-hint",
        launch.kernel.name,
        f"tl.{hint} states something untrue{f': {evidence}' if evidence else ''}",
        [launch.site(fault.site, fault.program)],
        notes=[launch.where(fault) + lane],
        help="the compiler trusts a hint, and may generate wrong code from a false one",
    )


def _explain_hint(launch: LaunchFacts, fault: Fault[_Breach]) -> Finding:
    site, details = launch.kernel.sites[fault.site], fault.details
    facts = site.facts_as(_Hint)
    hint, claims = facts.hint, facts.claims
    claim, is_pointer = claims[0] if len(claims) == 1 else tuple(claims), site.element == "ptr"
    if hint == "multiple_of" and is_pointer:
        evidence = f"the address is {details.value % max(claims)} bytes past a multiple of {max(claims)}"
    elif hint == "multiple_of":
        evidence = f"{details.value} is not a multiple of {claim}"
    else:
        step = (
            f"a step of {details.value - details.previous} bytes"
            if is_pointer
            else f"{details.value} follows {details.previous}"
        )
        evidence = f"{step} inside a group of {claim}"
    return _false_hint(
        launch, fault, hint, evidence, f", lane {lane_name(details.lane, site.shape)}" * bool(site.shape)
    )


def _explain_assumption(launch: LaunchFacts, fault: Fault[_Sides]) -> Finding:
    predicate = launch.kernel.sites[fault.site].facts_as(_Assumption).predicate
    left, right = fault.details.left, fault.details.right
    evidence = f"{left} {COMPARISON_SIGNS[predicate[-2:]]} {right} is false" if predicate else ""
    return _false_hint(launch, fault, "assume", evidence)


CHECK = Check(
    kinds=[kinds.FALSE_HINT],
    instrument=_instrument,
    explainers={
        "false-hint": Explainer(_Breach, _explain_hint),
        "false-assumption": Explainer(_Sides, _explain_assumption),
    },
)
