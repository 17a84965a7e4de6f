"""Explains values that are not what the kernel takes them for."""

import ast

from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.backend.diagnosis import source
from triton_san.backend.diagnosis.facts import Fault, Launch, lane_name, noun_of
from triton_san.backend.diagnosis.tensors import show_value
from triton_san.report.finding import Finding, Site
from triton_san.report.text import place
from triton_san.ttir.ir import COMPARISON_SIGNS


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


def overflow(launch: Launch, fault: Fault) -> Finding:
    wrap, access = launch.kernel.sites[fault.cause], launch.kernel.sites[fault.site]
    symbol, left, right = wrap.facts["operator"], fault.details["left"], fault.details["right"]
    true = {"+": left + right, "-": left - right, "*": left * right}[symbol]
    label = f"{left} {symbol} {right} is {true}, and wraps to {show_value(true, wrap.element)}"
    site = launch.site(fault.cause, fault.program, fault.origin, label=label, wanted=source.operation(symbol))
    derailed = f"the {noun_of(access)} through {launch.target(fault.origin)}"
    went, meant = (launch.element(fault.origin, fault.details[name]) for name in ("address", "exact"))
    return Finding(
        "integer-overflow",
        launch.kernel.name,
        f"`{source.text_of(site.stack[0])}` overflows int{wrap.element[1:]} and derails {derailed}",
        [site, launch.access(fault, f"goes to {went} instead of {meant}")],
        notes=[launch.where(fault), *launch.tensor_notes(fault.origin)],
        help=_widening_advice(site),
    )


def taint(launch: Launch, fault: Fault) -> Finding:
    origin_of_taint, access = launch.kernel.sources[fault.cause], launch.kernel.sites[fault.site]
    use = f"{'the address of' if fault.details['in_address'] else 'the value of'} this {noun_of(access)}"
    sink = "an address" if fault.details["in_address"] else f"a value stored through {launch.target(fault.origin)}"
    origins = origin_of_taint.origins
    origin = origins[0] if len(origins) == 1 else UNKNOWN_ORIGIN
    kind, notes, wanted, help = "uninitialized-value", [launch.where(fault)], None, None
    if origin_of_taint.cause == "division":
        kind, wanted = "division-by-zero", source.operation("/")
        message = f"the result of an integer division by zero reaches {sink}"
    elif origin_of_taint.cause == "masked":
        message = f"a masked-off lane of a load with no `other` reaches {sink}"
        help = "pass `other=`: these lanes are zero on today's GPUs, but Triton leaves them undefined"
    else:
        message = f"a value that nothing wrote, loaded through {launch.target(origin)}, reaches {sink}"
        notes += _allocation_notes(launch, origin)
        help = "use torch.zeros, or write the tensor before this launch reads it"
    site = launch.site(origin_of_taint.site, fault.program, origin, wanted=wanted)
    sites = [site, launch.access(fault, f"it reaches {use}")]
    return Finding(kind, launch.kernel.name, message, sites, notes=notes + launch.tensor_notes(origin), help=help)


def _allocation_notes(launch: Launch, origin: int) -> list[str]:
    tensor = launch.tensor(origin)
    return (
        [f"{tensor.name} was allocated, and not filled, at {place(tensor.allocated_at)}"]
        if tensor and tensor.allocated_at
        else []
    )


def unwritten_update(launch: Launch, fault: Fault) -> Finding:
    where = f"{launch.where(fault)}: {launch.element(fault.origin, fault.details['address'])}"
    return Finding(
        "uninitialized-value",
        launch.kernel.name,
        f"atomic builds on a value of {launch.target(fault.origin)} that nothing wrote",
        [launch.access(fault)],
        notes=[where, *_allocation_notes(launch, fault.origin), *launch.tensor_notes(fault.origin)],
        help="use torch.zeros for what atomics accumulate into",
    )


def assertion(launch: Launch, fault: Fault) -> Finding:
    text = launch.kernel.sites[fault.site].facts["message"]
    site = launch.site(fault.site, fault.program, lanes=fault.runs())
    return Finding(
        "assertion",
        launch.kernel.name,
        f"assertion failed{f': {text}' if text else ''}",
        [site],
        notes=[launch.where(fault)],
    )


def _false_hint(launch: Launch, fault: Fault, hint: str, evidence: str, lane: str = "") -> Finding:
    return Finding(
        "false-hint",
        launch.kernel.name,
        f"tl.{hint} states something untrue{f': {evidence}' if evidence else ''}",
        [launch.site(fault.site, fault.program)],
        notes=[launch.where(fault) + lane],
        help="the compiler trusts a hint, and may generate wrong code from a false one",
    )


def false_hint(launch: Launch, fault: Fault) -> Finding:
    site, details = launch.kernel.sites[fault.site], fault.details
    hint, claims = site.facts["hint"], site.facts["claims"]
    claim, is_pointer = claims[0] if len(claims) == 1 else tuple(claims), site.element == "ptr"
    if hint == "multiple_of" and is_pointer:
        evidence = f"the address is {details['value'] % max(claims)} bytes past a multiple of {max(claims)}"
    elif hint == "multiple_of":
        evidence = f"{details['value']} is not a multiple of {claim}"
    else:
        step = (
            f"a step of {details['value'] - details['previous']} bytes"
            if is_pointer
            else f"{details['value']} follows {details['previous']}"
        )
        evidence = f"{step} inside a group of {claim}"
    return _false_hint(
        launch, fault, hint, evidence, f", lane {lane_name(details['lane'], site.shape)}" * bool(site.shape)
    )


def false_assumption(launch: Launch, fault: Fault) -> Finding:
    predicate = launch.kernel.sites[fault.site].facts.get("predicate")
    left, right = fault.details["left"], fault.details["right"]
    evidence = f"{left} {COMPARISON_SIGNS[predicate[-2:]]} {right} is false" if predicate else ""
    return _false_hint(launch, fault, "assume", evidence)
