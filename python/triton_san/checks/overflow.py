"""Signed arithmetic that wraps on the way to an address.

The lowering must follow wraps anyway, to send each lane where a GPU would; see analysis/wraps.py.
runtime/checks/overflow.h objects to the lanes that this moves.
"""

import ast
import operator
from dataclasses import dataclass, replace

from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis import source
from triton_san.diagnosis.facts import Fault, LaunchFacts, Reach, noun_of
from triton_san.diagnosis.tensors import show_value
from triton_san.report import kinds
from triton_san.report.dry_run import show_bytes
from triton_san.report.finding import Finding, Site

_OPERATORS = {"+": (ast.Add,), "-": (ast.Sub, ast.USub), "*": (ast.Mult,), "<<": (ast.LShift,)}
_EXACT = {"+": operator.add, "-": operator.sub, "*": operator.mul, "<<": operator.lshift}
_TRITONS_OWN = "/triton/language/"
_BUFFER_ADVICE = "a buffer's offsets have 32 bits: add the large part to its base pointer, as a 64-bit scalar"


@dataclass(frozen=True)
class _Arithmetic:
    operator: str
    folds: bool  # it is the combiner of a reduction or a scan


@dataclass(frozen=True)
class _Buffering:
    is_buffered: bool = False  # the site belongs to one of AMD's buffer operations; see frontends/amd/buffers.py


@dataclass(frozen=True)
class _Wrap(Reach):
    """The fault's cause is the site of the operation that wrapped."""

    left: int
    right: int
    exact: int  # the address that 64-bit arithmetic gives


def _widening_advice(site: Site) -> str:
    try:
        node = ast.parse(source.text_of(site.stack[0])).body[0]
    except (SyntaxError, IndexError):
        node = None
    if isinstance(node, ast.AugAssign):
        return f"give `{ast.unparse(node.target)}` the type tl.int64 from the start"
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.BinOp):
        operation = node.value
        # An operand may be a constexpr, which has no `.to`; by convention those are in capitals.
        name = "right" if isinstance(operation.left, ast.Constant) or ast.unparse(operation.left).isupper() else "left"
        setattr(operation, name, ast.Call(ast.Attribute(getattr(operation, name), "to"), [ast.Name("tl.int64")], []))
        return f"widen before the operation, not after: `{ast.unparse(operation)}`"
    return "convert an operand with .to(tl.int64) before this operation"


def _explain_buffer_offset(launch: LaunchFacts, fault: Fault[_Wrap]) -> Finding:
    offset, size = fault.details.left, fault.details.right
    access = f"{noun_of(launch.kernel.sites[fault.site])} through {launch.target(fault.origin)}"
    return Finding(
        "integer-overflow",
        launch.kernel.name,
        f"the offset of a buffer {access} overflows int32 when it is counted in bytes",
        [launch.access(fault, f"the offset {offset} is {offset * size} bytes, and a buffer ends at 2 GiB")],
        notes=[
            launch.where(fault),
            f"it does not reach {launch.element(fault.origin, fault.details.exact)}",
            *launch.tensor_notes(fault.origin),
        ],
        help=_BUFFER_ADVICE,
    )


def _explain(launch: LaunchFacts, fault: Fault[_Wrap]) -> Finding:
    wrap, access = launch.kernel.sites[fault.cause], launch.kernel.sites[fault.site]
    if wrap.facts_as(_Buffering).is_buffered:
        return _explain_buffer_offset(launch, fault)
    facts, left, right = wrap.facts_as(_Arithmetic), fault.details.left, fault.details.right
    symbol, true = facts.operator, _EXACT[facts.operator](left, right)
    label = f"{left} {symbol} {right} is {true}, and wraps to {show_value(true, wrap.element)}"
    site = launch.site(
        fault.cause, fault.program, fault.origin, label=label, wanted=source.operation(*_OPERATORS[symbol])
    )
    if facts.folds:  # the user's call of `tl.sum` says more than its body does
        site = replace(site, stack=[frame for frame in site.stack if _TRITONS_OWN not in frame.file] or site.stack)
    derailed = f"the {noun_of(access)} through {launch.target(fault.origin)}"
    went, meant = (launch.element(fault.origin, address) for address in (fault.details.address, fault.details.exact))
    advice = "convert its input with .to(tl.int64)" if facts.folds else _widening_advice(site)
    return Finding(
        "integer-overflow",
        launch.kernel.name,
        f"`{source.text_of(site.stack[0])}` overflows int{wrap.element[1:]} and derails {derailed}",
        [site, launch.access(fault, f"goes to {went} instead of {meant}")],
        notes=[launch.where(fault), *launch.tensor_notes(fault.origin)],
        help=_BUFFER_ADVICE if access.facts_as(_Buffering).is_buffered else advice,
    )


def _depth(launch: LaunchFacts, fault: Fault[_Wrap]) -> str | None:
    if not (tensor := launch.tensor(fault.origin)) or not tensor.storage:
        return None
    element = tensor.offset_of(fault.details.exact)
    return f"it meant to reach element {element} of `{tensor.name}`, {show_bytes(abs(element) * tensor.size)} in"


CHECK = Check(
    kinds=[kinds.INTEGER_OVERFLOW],
    explainers={
        "integer-overflow": Explainer(
            _Wrap, _explain, of_addresses=True, derails=True, blames_cause=True, scale_note=_depth
        )
    },
)
