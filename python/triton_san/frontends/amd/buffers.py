"""Rewrites Gluon's buffer operations, which take a scalar base and a tile of 32-bit offsets, to plain accesses.

Triton multiplies an offset by the element's size in 32 bits, and the card skips a lane whose product is outside the
2 GiB from the base: a load gives zero there, and a store does nothing. The product is spelled out here as the signed
multiplication that it is, so whatever finds an `integer-overflow` finds this one too. Kernels also turn lanes off on
purpose, with an offset such as -1 or the largest int32. Those lanes are masked, and are no fault.
"""

from collections.abc import Sequence

from triton_san.ir.core import Builder, Op, UnsupportedError, Value, constant_of
from triton_san.ir.rewrite import Rewrite
from triton_san.ir.types import Type

_LARGEST_OFFSET = 2**31 - 1
_FURTHEST_BEFORE = 2**30  # in bytes. An offset further before its base is taken for one that wrapped
_EXTREMES = (6, 7)  # of `atomic_rmw_op`

_PLAIN = {"amdg.buffer_load": "tt.load", "amdg.buffer_store": "tt.store", "amdg.buffer_atomic_rmw": "tt.atomic_rmw"}
_OPERANDS = {
    "amdg.buffer_load": ("base", "offsets", "stride", "mask", "other"),
    "amdg.buffer_store": ("value", "base", "offsets", "stride", "mask"),
    "amdg.buffer_atomic_rmw": ("base", "offsets", "value", "stride", "mask"),
    "amdg.buffer_load_to_local": ("shared", "base", "offsets", "mask", "other", "stride"),
}


def _operands_of(op: Op) -> dict[str, Value]:
    counts = zip(_OPERANDS[op.name], op.attributes["operandSegmentSizes"], strict=True)
    return dict(zip((role for role, count in counts if count), op.operands, strict=True))


def _pointers(builder: Builder, base: Value, offsets: Value) -> Value:
    shape, size = offsets.type.shape, base.type.step
    if size == 1:
        return builder.value("tile.addptr", [builder.splat(base, shape), offsets], base.type.with_shape(shape))
    start = builder.splat(builder.value("tile.bitcast", [base], Type("ptr", pointee=Type("i8"))), shape)
    distances = builder.apply("arith.muli", offsets, builder.constant(offsets.type, size), facts={"is_buffered": True})
    addresses = builder.value("tile.addptr", [start, distances], start.type)
    return builder.value("tile.bitcast", [addresses], base.type.with_shape(shape))


def _is_not_turned_off(builder: Builder, offsets: Value, size: int) -> Value:
    is_plain = builder.compare("ult", offsets, _LARGEST_OFFSET)
    has_wrapped = builder.compare("slt", offsets, -_FURTHEST_BEFORE // size)
    return builder.apply("arith.ori", is_plain, has_wrapped)


def _describe(builder: Builder, given: dict[str, Value], loaded: Type | None) -> dict[str, Value]:
    """Return the named operands of the plain access."""
    base, offsets = given["base"], given["offsets"]
    reaches = _is_not_turned_off(builder, offsets, base.type.step)
    named = {
        "pointer": _pointers(builder, base, offsets),
        "mask": builder.apply("arith.andi", given["mask"], reaches) if "mask" in given else reaches,
    }
    if loaded is None:
        return named | {"value": given["value"]}
    zero, other = builder.constant(loaded, 0), given.get("other")
    return named | {"other": builder.select(given["mask"], zero, other) if other and constant_of(other) != 0 else zero}


def _facts(given: dict[str, Value]) -> dict[str, bool]:
    """Return what reports must know of the access. `has_mask` is about the kernel's own mask."""
    return {"is_buffered": True, "has_mask": "mask" in given}


def _access(builder: Builder, op: Op) -> Sequence[Value]:
    given = _operands_of(op)
    if op.attributes.get("atomic_rmw_op") in _EXTREMES and given["value"].type.is_float:
        raise UnsupportedError("a buffer's atomic minimum or maximum of floats", op.stack)
    named = _describe(builder, given, None if "value" in given else op.result.type)
    operands = [named[role] for role in ("pointer", "value", "mask", "other") if role in named]
    attributes = op.attributes | {"facts": _facts(given)}
    return builder.op(_PLAIN[op.name], operands, [one.type for one in op.results], **attributes).results


def _copy(builder: Builder, op: Op) -> Sequence[Value]:
    given = _operands_of(op)
    element = given["base"].type.pointee
    assert element
    named = _describe(builder, given, element.with_shape(given["offsets"].type.shape))
    operands = [named["pointer"], given["shared"], named["mask"], named["other"]]
    types = [one.type for one in op.results]
    return builder.op("ttg.async_copy_global_to_local", operands, types, facts=_facts(given)).results


RULES: dict[str, Rewrite] = {
    **dict.fromkeys(_PLAIN, _access),
    "amdg.buffer_load_to_local": _copy,
    "rocdl.sched.barrier": lambda builder, op: (),  # the border of a `warp_pipeline_stage`, which changes no result
}
