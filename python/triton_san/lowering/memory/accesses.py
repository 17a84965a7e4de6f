"""Loads, stores and atomics. The kernel describes each one; the runtime checks it and moves the data."""

from llvmlite import ir

from triton_san.abi import Operation, SiteTraits
from triton_san.description import AccessFacts
from triton_san.ir.core import Op, Value, constant_of
from triton_san.lowering.emit import llvm
from triton_san.lowering.emit.function import Function
from triton_san.lowering.emit.llvm import StoredTile
from triton_san.lowering.emit.registry import statement
from triton_san.lowering.memory.addresses import AccessWriter


def _add_site(function: Function, op: Op, access: AccessWriter) -> int:
    operation, order, scope = (op.attributes[name] for name in ("operation", "order", "scope"))
    type = (op.results[0] if op.results else op.named["value"]).type
    traits = SiteTraits(
        operation,
        atomic=int(operation.atomic),
        writes=int(operation.writes),
        lanes=access.lanes,
        rows=access.rows,
        columns=access.columns,
        size=type.size,
        acquires=int(order in ("acquire", "acq_rel") and scope != "cta"),
        releases=int(order in ("release", "acq_rel") and scope != "cta"),
        orders_lanes=int(order != "relaxed"),
        observes=int(op.attributes["observes"]),
        waited=int("waited" in op.attributes),
        **op.attributes.get("traits", {}),
    )
    is_masked = "mask" in op.named and constant_of(op.named["mask"]) is None
    is_masked = op.attributes.get("facts", {}).get("has_mask", is_masked)  # a front end may have added to the mask
    facts = AccessFacts(is_masked, order, scope, op.attributes["volatile"])
    return function.add_site(op.stack, type, traits=traits, access=facts, facts=op.attributes.get("facts", {}))


def _as_word(function: Function, value: Value, scalar: ir.Value) -> ir.Value:
    return function.builder.zext(function.builder.bitcast(scalar, ir.IntType(value.type.bits)), llvm.I64)


def _describe(function: Function, op: Op) -> AccessWriter:
    access = AccessWriter(function, op.named["pointer"])
    access.describe_address()
    access.describe_mask(op.named.get("mask"))

    origin = op.named["origin"]
    if (scalar := function.uniform(origin)) is None:
        access.set("origins", function.in_memory(origin))
    else:
        access.set("origin", function.builder.sext(scalar, llvm.I64))

    for role, uniform_field, tile_field in (
        ("other", "other", "others"),
        ("address_taint", "address_taint.uniform", "address_taint.lanes"),
        ("value_taint", "value_taint.uniform", "value_taint.lanes"),
    ):
        value = op.named.get(role)
        if value is None or constant_of(value) == 0:
            continue
        if (scalar := function.uniform(value)) is not None:
            access.set(uniform_field, _as_word(function, value, scalar))
            continue
        access.set(tile_field, function.in_memory(value))
        if role != "other":
            access.set(f"{role}.size", value.type.size)
    return access


@statement("san.access")
def _access(function: Function, op: Op) -> None:
    operation, value = op.attributes["operation"], op.named.get("value")
    access = _describe(function, op)
    start = [function.worker, _add_site(function, op, access)]
    function.cost += max(access.lanes // function.target.vector_lanes, 4) * (8 if operation.atomic else 1)

    # A check may have added a result, for the lanes that it marks.
    flags = {result: function.place_for(result) for result in op.results[1:]}
    for buffer in flags.values():
        access.set("flags", buffer)

    if "judged_only" in op.attributes:  # nothing uses its results; see analysis/slicing.py
        function.call("judge", start)
    elif value is None:
        place = function.place_for(op.result)
        function.define(op.result, StoredTile(function.call("load", [*start, place], llvm.POINTER)))
    elif operation != Operation.STORE:
        expected = function.in_memory(op.named["expected"]) if "expected" in op.named else None
        old = function.place_for(op.result) if op.attributes["observes"] else None
        function.call("atomic", [*start, function.in_memory(value), expected, old])
        if old:
            function.define(op.result, old)
    elif isinstance(function.values.get(value), StoredTile) or access.lanes <= function.target.vector_lanes:
        function.call("store", [*start, function.in_memory(value)])
    else:
        place = StoredTile(
            function.call("begin_store", [*start, function.allocate(value.type, temporary=True)], llvm.POINTER)
        )
        function.call("end_store", [*start, function.fill(place, value)])
    for result, buffer in flags.items():
        function.define(result, buffer)
