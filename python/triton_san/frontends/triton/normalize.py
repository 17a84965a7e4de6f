"""Translates a parsed module of Triton's into one function of our IR, which has fewer kinds of operation."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from triton_san.abi import Operation
from triton_san.frontends.amd import buffers
from triton_san.frontends.buffers.events import announce_beginning
from triton_san.frontends.gluon.partitions import specialize
from triton_san.frontends.triton.lines import gather_lines
from triton_san.frontends.triton.markers import read_markers
from triton_san.frontends.triton.parser import parse
from triton_san.frontends.triton.proxies import mark_proxied, take_ordering
from triton_san.ir import views
from triton_san.ir.core import Block, Builder, Kernel, Op, Region, Stack, Successor, Value, walk
from triton_san.ir.rewrite import Rewrite, rewrite
from triton_san.ir.traits import OPERATIONS
from triton_san.ir.types import I64

HINT_PREFIX = "triton-san hint:"
DESCRIPTOR_PREFIX = "triton-san descriptor:"
EXTREME_PREFIX = "triton-san extreme:"

_GLUON_COUNTS = re.compile(r'"ttg\.num-(warps|ctas)" = (\d+)')
_ORDERS = {1: "relaxed", 2: "acquire", 3: "release", 4: "acq_rel"}
_SCOPES = {1: "gpu", 2: "cta", 3: "sys"}
_UPDATES = {
    1: Operation.AND,
    2: Operation.OR,
    3: Operation.XOR,
    4: Operation.ADD,
    5: Operation.ADD_FLOAT,
    6: Operation.MAX,
    7: Operation.MIN,
    8: Operation.UNSIGNED_MAX,
    9: Operation.UNSIGNED_MIN,
    10: Operation.EXCHANGE,
}
_NARROW_ADDS = {"f16": Operation.ADD_HALF, "bf16": Operation.ADD_BRAIN_FLOAT}
# Floats with no sign are ordered as signed integers are, and the others against unsigned ones.
_FLOAT_EXTREMES = {"min": (Operation.MIN, Operation.UNSIGNED_MAX), "max": (Operation.MAX, Operation.UNSIGNED_MIN)}
_ACCESSES = {
    "tt.load": (Operation.LOAD, ("pointer", "mask", "other")),
    "tt.store": (Operation.STORE, ("pointer", "value", "mask")),
    "tt.atomic_load": (Operation.ATOMIC_LOAD, ("pointer", "mask")),
    "tt.atomic_store": (Operation.ATOMIC_STORE, ("pointer", "value", "mask")),
    "tt.atomic_cas": (Operation.COMPARE_EXCHANGE, ("pointer", "expected", "value")),
    "tt.atomic_rmw": (Operation.EXCHANGE, ("pointer", "value", "mask")),
}


def _add_access(builder: Builder, op: Op, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    volatile = op.attributes.get("isVolatile", False)
    access = builder.op(
        "san.access",
        [],
        [result.type for result in op.results],
        operation=Operation.ATOMIC_LOAD if volatile else operation,
        volatile=volatile,
        order=_ORDERS[op.attributes.get("sem", 1)],
        scope=_SCOPES[op.attributes.get("scope", 1)],
        facts=dict(op.attributes.get("facts", {})),
    )
    if op.attributes.get("owners"):
        access.attributes["traits"] = {"owners": op.attributes["owners"]}
    access.named = dict(zip(_ACCESSES[op.name][1], operands, strict=False))
    return access.results


def _access(builder: Builder, op: Op) -> Sequence[Value]:
    return _add_access(builder, op, _ACCESSES[op.name][0], op.operands)


def _update(builder: Builder, op: Op) -> Sequence[Value]:
    pointer, value, *masks = op.operands
    if not (value.op and "extreme" in value.op.attributes):
        operation = _UPDATES[op.attributes["atomic_rmw_op"]]
        if operation == Operation.ADD_FLOAT:
            operation = _NARROW_ADDS.get(value.type.element, operation)
        return _add_access(builder, op, operation, op.operands)
    bits = builder.cast("arith.bitcast", value, f"i{value.type.bits}")
    for predicate, operation in zip(("sge", "slt"), _FLOAT_EXTREMES[value.op.attributes["extreme"]], strict=True):
        has_sign = builder.compare(predicate, bits, 0)
        mask = builder.apply("arith.andi", *masks, has_sign) if masks else has_sign
        unused = _add_access(builder, op, operation, [pointer, value, mask])
    return unused


def _mark_extreme(builder: Builder, op: Op) -> Value | None:
    symbol = op.attributes["symbol"]
    if not symbol.startswith(EXTREME_PREFIX):
        return None
    return builder.apply("arith.bitcast", *op.operands, extreme=symbol.removeprefix(EXTREME_PREFIX))


def _poll(builder: Builder, op: Op) -> Value:
    pointer, expected, *timeout = op.operands
    flags = op.result.type
    start = builder.value("san.clock", [], I64)
    test, again = Block([Value(flags)]), Block([Value(flags)])
    inner = Builder(test.ops, op.stack)
    seen = inner.value("tt.atomic_load", [pointer, inner.compare("eq", test.arguments[0], 0)], expected.type)
    inner.ops[-1].attributes = op.attributes
    done = inner.apply("arith.ori", *test.arguments, inner.compare("eq", seen, expected))
    goes_on = inner.compare("eq", inner.reduce_all("arith.andi", done), 0)
    if timeout:
        elapsed = inner.apply("arith.subi", inner.value("san.clock", [], I64), start)
        goes_on = inner.apply("arith.andi", goes_on, inner.compare("ult", elapsed, *timeout))
    inner.op("scf.condition", [goes_on, done])
    Builder(again.ops, op.stack).op("scf.yield", again.arguments)
    loop = builder.op("scf.while", [builder.constant(flags, 0)], [flags])
    loop.regions = [[test], [again]]
    return loop.result


def _view(builder: Builder, op: Op) -> Value:
    source, shape = op.operands[0], op.result.type.shape
    if op.name == "tt.broadcast":
        return builder.view(source, shape, views.broadcast(source.type.shape, shape))
    if op.name == "tt.trans":
        return builder.view(source, shape, views.permute(shape, op.attributes["order"]))
    return builder.reshape(source, shape)


def _split(builder: Builder, op: Op) -> list[Value]:
    half = op.result.type
    fixed_bits = (views.ALWAYS_ZERO, views.ALWAYS_ONE)
    return [builder.view(op.operands[0], half.shape, (bit, *views.identity(half.lanes))) for bit in fixed_bits]


def _join(builder: Builder, op: Op) -> Value:
    first, second = op.operands
    bit = 0 if op.name == "tt.join" else views.bit_count(first.type.lanes)
    return builder.interleave(first, second, op.result.type.shape, bit)


def _select(builder: Builder, op: Op) -> None:
    op.operands[0] = builder.splat(op.operands[0], op.result.type.shape)


def _constant(_: Builder, op: Op) -> None:
    if isinstance(op.attributes["value"], tuple):
        op.name = "san.table"


def _print(builder: Builder, op: Op) -> Sequence[Value] | None:
    if op.attributes["prefix"].startswith(DESCRIPTOR_PREFIX):
        facts = json.loads(op.attributes["prefix"].removeprefix(DESCRIPTOR_PREFIX))
        return builder.op("san.descriptor", op.operands, **facts).results
    if not op.attributes["prefix"].startswith(HINT_PREFIX):
        return None
    hint, claims = json.loads(op.attributes["prefix"].removeprefix(HINT_PREFIX))
    return builder.op("san.hint", op.operands, hint=hint, claims=claims).results


_RULES: dict[str, Rewrite] = {
    **buffers.RULES,
    **dict.fromkeys(_ACCESSES, _access),
    **dict.fromkeys(("tt.splat", "tt.unsplat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans"), _view),
    **dict.fromkeys(("tt.join", "tt.cat"), _join),
    **dict.fromkeys(("gpu.barrier", "ttg.barrier"), lambda builder, _: builder.op("san.barrier").results),
    # Launches run one after another, so the grid that this one depends on has always finished.
    **dict.fromkeys(("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents"), lambda *_: ()),
    "tt.atomic_rmw": _update,
    "tt.extern_elementwise": _mark_extreme,
    "tt.atomic_poll": _poll,
    "tt.split": _split,
    "tt.print": _print,
    "tt.elementwise_inline_asm": take_ordering,
    "ttg.warp_specialize": specialize,
    "arith.select": _select,
    "arith.remf": lambda _, op: op.attributes.update(rounds_quotient=True),
    "arith.constant": _constant,
}


def _copy(region: Region, copies: dict[Value, Value], caller: Stack) -> Region:
    def define(value: Value, op: Op | None) -> Value:
        copies[value] = replace(value, op=op)
        return copies[value]

    blocks = {
        block: Block([define(value, None) for value in block.arguments if value not in copies]) for block in region
    }
    for block in region:
        for op in block.ops:
            name = "san.return" if op.name == "tt.return" else op.name
            copy = Op(name, [copies[value] for value in op.operands], [], dict(op.attributes), op.stack + caller)
            copy.regions = [_copy(inner, copies, caller) for inner in op.regions]
            copy.successors = [
                Successor(blocks[successor.block], [copies[value] for value in successor.operands])
                for successor in op.successors
            ]
            copy.results = [define(result, copy) for result in op.results]
            blocks[block].ops.append(copy)
    return list(blocks.values())


def read_kernel(text: str) -> Kernel:
    """The kernel in a module that is printed in MLIR's generic form."""
    functions, sources = parse(text)
    bodies = {function.attributes["sym_name"]: function.regions[0] for function in functions}
    entry = next(function for function in functions if function.attributes.get("sym_visibility") != "private")

    def call(builder: Builder, op: Op) -> list[Value]:
        body = bodies[op.attributes["callee"]]
        inlined = builder.op("san.call", [], [result.type for result in op.results])
        inlined.regions = [_copy(body, dict(zip(body[0].arguments, op.operands, strict=True)), op.stack)]
        return inlined.results

    rewrite(entry.regions[0], {**_RULES, "tt.call": call})
    for op in walk(entry.regions[0]):
        ours = "san.assume" if op.name == "llvm.intr.assume" else op.name.replace("tt.", "tile.", 1)
        op.name = ours if ours in OPERATIONS else op.name  # the verifier refuses the others, by Triton's name
    gather_lines(entry.regions[0])
    read_markers(entry.regions[0])
    symbol = entry.attributes["sym_name"]
    kernel = Kernel(sources[-1].name if sources else symbol, entry.stack, entry.regions[0], sources, symbol)
    kernel.numbers = entry.attributes["numbers"]
    if counts := dict(_GLUON_COUNTS.findall(text)):
        from triton_san.frontends.gluon.translation import translate

        translate(kernel, int(counts["warps"]), int(counts["ctas"]))
    mark_proxied(kernel)
    announce_beginning(kernel)
    return kernel
