"""NaNs and infinities that a kernel makes and stores.

A launch scans what it stores, and the programs that stored such a value are replayed to find where it was made; see
runtime/checks/specials.h and analysis/specials.py.
"""

from __future__ import annotations

import ast
import math
import re
import struct
from dataclasses import dataclass, field, replace

from triton_san.abi import UNKNOWN_ORIGIN, FloatOpClass, Tool
from triton_san.analysis.specials import mark_scanned, prepare_replay
from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis import source
from triton_san.diagnosis.facts import Fault, LaunchFacts, NoDetails, lane_name, noun_of
from triton_san.ir.core import Kernel
from triton_san.process import runtime
from triton_san.report import kinds
from triton_san.report.finding import Finding, Site
from triton_san.report.recorder import recorder
from triton_san.report.text import place
from triton_san.target import Target

_OPERATORS: dict[str, tuple[str, type[ast.AST]]] = {
    "arith.addf": ("+", ast.Add),
    "arith.subf": ("-", ast.Sub),
    "arith.mulf": ("*", ast.Mult),
    "arith.remf": ("%", ast.Mod),
    **dict.fromkeys(("arith.divf", "tile.precise_divf", "tile.approx_divf"), ("/", ast.Div)),
}
_TYPE_NAMES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class _Birth:
    site: int
    lane: int
    op_class: FloatOpClass
    result: int  # the bits of a double, as are the operands
    operands: list[int]
    parent: _Birth | None = None


@dataclass(frozen=True)
class _Stored:
    birth: _Birth
    address: int


@dataclass(frozen=True)
class _OperationFacts:
    name: str = ""  # of the operation, or of a library's function
    origins: list[int] = field(default_factory=list)  # of a load


def _number(bits: int) -> float:
    return struct.unpack("<d", struct.pack("<q", bits))[0]


def _shown(bits: int) -> str:
    return f"{_number(bits):.7g}".replace("nan", "NaN")


def _name(launch: LaunchFacts, birth: _Birth) -> str:
    steps = {FloatOpClass.TERM: "arith.mulf", FloatOpClass.SUM: "arith.addf"}  # of a dot or an atomic
    return steps.get(birth.op_class) or launch.kernel.sites[birth.site].facts_as(_OperationFacts).name


def _equation(launch: LaunchFacts, birth: _Birth) -> str:
    """Such as "in lane 7, inf / inf is NaN"."""
    site, name, operands = launch.kernel.sites[birth.site], _name(launch, birth), list(map(_shown, birth.operands))
    if birth.op_class == FloatOpClass.CONVERSION:
        expression = f"{operands[0]} as {_TYPE_NAMES.get(site.element, site.element)}"
    elif name in _OPERATORS:
        expression = f" {_OPERATORS[name][0]} ".join(operands)
    else:
        function = re.sub(r"^__nv_(\w+?)f?$|^\w+\.(?:precise_|elementwise_)?", r"\1", name)
        expression = f"{function}({', '.join(operands)})"
    overflows = math.isinf(_number(birth.result)) and birth.op_class != FloatOpClass.CONVERSION and not _is_pole(birth)
    type = f" in {_TYPE_NAMES.get(site.element, site.element)}" * overflows
    lane = f"in lane {lane_name(birth.lane, site.shape)}, " if site.shape else ""
    return f"{lane}{expression} is {_shown(birth.result)}{type}"


def _is_pole(birth: _Birth) -> bool:
    """Whether an infinity came from a zero, as in `1 / 0` or `rsqrt(0)`."""
    return birth.op_class == FloatOpClass.OTHER and 0 in map(_number, birth.operands)


def _site(launch: LaunchFacts, fault: Fault[_Stored], birth: _Birth) -> Site:
    name = launch.kernel.sites[birth.site].facts_as(_OperationFacts).name
    wanted: source.Wanted | None = source.operation(_OPERATORS[name][1]) if name in _OPERATORS else None
    if birth.op_class == FloatOpClass.CONVERSION and name != "tile.dot":
        wanted = _is_cast
    lanes = [[birth.lane] * 2] if launch.kernel.sites[birth.site].shape else []
    return source.without_library(launch.site(birth.site, fault.program, lanes=lanes, wanted=wanted))


def _is_cast(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", None) in ("to", "cast")


def _parent_note(launch: LaunchFacts, fault: Fault[_Stored], parent: _Birth) -> str:
    where = place(_site(launch, fault, parent).stack[0])
    if parent.op_class != FloatOpClass.LOAD:
        return f"the infinity overflowed at {where}: {_equation(launch, parent)}"
    origin, *others = launch.kernel.sites[parent.site].facts_as(_OperationFacts).origins
    return f"the NaN was loaded through {launch.target(UNKNOWN_ORIGIN if others else origin)} at {where}"


def _subject_and_help(birth: _Birth) -> tuple[str, str | None]:
    operands = list(map(_number, birth.operands))
    if not math.isnan(_number(birth.result)):
        if _is_pole(birth):
            return "an infinity from a division by zero", "keep the divisor from zero, or select such lanes away"
        return "a number that overflowed to infinity", "compute in a wider type, or scale or clamp the operand"
    if any(map(math.isnan, operands)):
        return "zero times a loaded NaN is NaN, and", "a zero doesn't discard a value: mask the load, or use tl.where"
    if birth.parent:
        return "a NaN that is made here", "keep the earlier result from overflowing"
    if len(operands) == 2 and all(operand == -math.inf for operand in operands):
        return "a NaN that is made here", "where every lane may be masked, replace a maximum of -inf with 0 first"
    return "a NaN that is made here", None


def _explain(launch: LaunchFacts, fault: Fault[_Stored]) -> Finding:
    birth, noun = fault.details.birth, noun_of(launch.kernel.sites[fault.site])
    subject, help = _subject_and_help(birth)
    label = _equation(launch, birth)
    if birth.site == fault.site:  # an atomic addition
        sites = [launch.access(fault, label)]
    else:
        reached = launch.access(fault, f"it reaches the value of this {noun}")
        sites = [replace(_site(launch, fault, birth), label=label), reached]
    notes = [f"{launch.where(fault)}: {launch.element(fault.origin, fault.details.address)}"]
    return Finding(
        "nan-origin" if math.isnan(_number(birth.result)) else "float-overflow",
        launch.kernel.name,
        f"{subject} reaches a value stored through {launch.target(fault.origin)}",
        sites,
        notes=[*notes, *([_parent_note(launch, fault, birth.parent)] if birth.parent else [])],
        help=help,
    )


def _instrument(kernel: Kernel, target: Target) -> None:
    if target.variant.replay:
        prepare_replay(kernel)
    elif Tool.ASAN in target.tool:
        mark_scanned(kernel)


def _has_suspects(label: str) -> bool:
    """Whether programs stored a NaN or an infinity, and can be replayed; see runtime/checks/specials.h."""
    if runtime.call("lost_suspects"):
        recorder.note_unchecked(
            f"{label} stored a NaN or an infinity, and read too much of what it writes to be traced"
        )
    return bool(runtime.call("suspects"))


CHECK = Check(
    kinds=[kinds.NAN_ORIGIN, kinds.FLOAT_OVERFLOW],
    instrument=_instrument,
    needs_replay=_has_suspects,
    explainers={
        "special-stored": Explainer(NoDetails, lambda launch, fault: None),  # it only calls for the replay
        "special": Explainer(_Stored, _explain, in_replay=True),
        "special-sum": Explainer(_Stored, _explain),
    },
)
