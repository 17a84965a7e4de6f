"""The rules for tensor memory and the `tcgen05` instructions.

Tensor memory is a buffer like shared memory. A partition's products and copies run in the order of their issue, and
others learn that they are over only from an mbarrier that a commit arrives on.
"""

from collections.abc import Callable

from triton_san.abi import Async
from triton_san.frontends.buffers.tiles import Tile
from triton_san.frontends.gluon.mbarriers import on_barrier
from triton_san.frontends.gluon.shared import axes_for, scalar
from triton_san.frontends.gluon.step import Results, Translator, rule
from triton_san.ir.core import Op, UnsupportedError, Value
from triton_san.ir.types import BOOL

_FOUR_BITS = 4  # the format E2M1, as `tile.dot_scaled` numbers it
_EIGHT_BITS = {0: "f8E4M3FN", 1: "f8E5M2"}
_LEAST = 1  # of `redOp`


@rule("ttng.tmem_subslice")
def _slice(step: Translator, op: Op) -> Value:
    shared = step.shared(0)
    starts = [0] * len(shared.view.type.shape)
    starts[op.attributes.get("dim", -1)] = op.attributes["N" if "N" in op.attributes else "offset"]
    return shared.moved([step.number("i32", start) for start in starts]).value


def _extremes(step: Translator, op: Op, loaded: Value) -> Value:
    """Of each row, for `load_min` and `load_max`."""
    values = step.apply("math.absf", loaded) if op.attributes.get("abs") else loaded
    name = "min" if op.attributes["redOp"] == _LEAST else "max"
    combiner = f"arith.{name}{'imumf' if op.attributes.get('NaN') else 'numf'}"
    return step.fold("tile.reduce", combiner, values, op.results[-1].type, axis=1)


@rule("ttng.tmem_load")
def _load(step: Translator, op: Op) -> Results:
    loaded = step.load(0)
    return [
        loaded,
        *(step.constant(BOOL, 0) if one.type == BOOL else _extremes(step, op, loaded) for one in op.results[1:]),
    ]


@rule("ttng.tmem_store")
def _store(step: Translator, op: Op) -> Results:
    with step.under(*step.flags(op.operands[-1:])):
        step.store(step.shared(0), op.operands[-2])
    return step.tokens()


@rule("ttng.tmem_copy")
def _copy(step: Translator, op: Op) -> Results:
    source, target = step.shared(0), step.shared(1)
    if source.view.type != target.view.type:
        raise UnsupportedError("a tcgen05_copy between two shapes or types", op.stack)
    step.store(target, step.load(0, Async.TENSOR_CORE_READ), Async.TENSOR_CORE_WRITE)
    return on_barrier(step.shared(2), Async.ARRIVE_AFTER_TENSOR_CORE, 1) if op.operands[2:] else []


def _accumulate(step: Translator, op: Op, product: Callable[[Value, Value, Value], Value]) -> Results:
    """The last operands are `use_acc`, the predicate, the barriers and a predicate for each of them."""
    count = op.attributes["operandSegmentSizes"][-1]
    first = len(op.operands) - 2 * count
    uses_total, runs = (scalar(step, value) for value in op.operands[first - 2 : first])
    total = step.shared(2)
    with step.under(runs):
        left, right = (step.load(side, Async.TENSOR_CORE_READ) for side in (0, 1))
        with total.in_range(writes=True):
            before = step.choose(uses_total, Tile(total.load(), axes_for(total.view.type.shape)), 0)
            after = product(left, right, step.splat(before.value, total.view.type.shape))
            total.announce(Async.TENSOR_CORE_WRITE)
            total.store(after)
        for position in range(first, first + count):
            with step.under(scalar(step, op.operands[position + count])):
                on_barrier(step.shared(position), Async.ARRIVE_AFTER_TENSOR_CORE, 1)
    return step.tokens()


@rule("ttng.tc_gen5_mma")
def _multiply(step: Translator, op: Op) -> Results:
    return _accumulate(step, op, lambda *operands: step.apply("tile.dot", *operands))


@rule("ttng.tc_gen5_mma_scaled")
def _multiply_scaled(step: Translator, op: Op) -> Results:
    def product(left: Value, right: Value, total: Value) -> Value:
        first = sum(op.attributes["operandSegmentSizes"][:4])
        scales = [step.load(position, Async.TENSOR_CORE_READ) for position in (first, first + 1)]
        formats = [op.attributes[f"{letter}_type"] for letter in "ab"]
        factors = [
            factor if format == _FOUR_BITS else step.cast("arith.bitcast", factor, _EIGHT_BITS[format])
            for factor, format in zip((left, right), formats, strict=True)
        ]
        return step.value(
            "tile.dot_scaled",
            [*factors, total, *scales],
            total.type,
            operandSegmentSizes=(1,) * 5,
            a_elem_type=formats[0],
            b_elem_type=formats[1],
            lhs_k_pack=left.type.shape[0] == total.type.shape[0],
            rhs_k_pack=right.type.shape[1] == total.type.shape[1],
        )

    return _accumulate(step, op, product)
