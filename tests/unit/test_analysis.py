"""Each analysis, on a few operations. Those that change a kernel must leave it well formed."""

import pytest
from small_ir import POINTER, TARGET, Small

from triton_san.abi import UNKNOWN_ORIGIN, Operation, Use
from triton_san.analysis.effects import find_uses
from triton_san.analysis.flow import Graph
from triton_san.analysis.induction import carry_scalars
from triton_san.analysis.masks import conditions
from triton_san.analysis.origins import track_origins
from triton_san.analysis.taint import TaintRule, track_taints
from triton_san.analysis.waits import mark_waits
from triton_san.analysis.wraps import track_wraps
from triton_san.ir.core import UNSIGNED_ATTRIBUTE, constant_of
from triton_san.ir.types import BOOL, I32, I64
from triton_san.ir.verifier import verify
from triton_san.ir.views import identity


def with_origins(k):
    kernel = k.finish()
    track_origins(kernel)
    verify(kernel)
    return kernel


def pointer_loop(step):
    """Stores through a tile of pointers, and moves it by `step(body)`, ten times."""
    k = Small(POINTER)
    start = k.advance(k.arguments[0], k.lanes(4))
    body = Small(I32, start.type)
    body.store(body.arguments[1], body.lanes(4))
    body.op("scf.yield", [body.advance(body.arguments[1], step(body))])
    loop = k.control("scf.for", [*(k.constant(I32, n) for n in (0, 10, 1)), start], [start.type], body)
    return k.finish(), loop


def test_values_flow_round_a_loop_and_out_of_it():
    kernel, loop = pointer_loop(lambda body: body.lanes(4))
    counter, carried = loop.regions[0][0].arguments
    reached = Graph(kernel.body, lambda op: op.operands).downstream(kernel.parameters)
    assert {carried, loop.result} <= reached and counter not in reached


@pytest.mark.parametrize("is_uniform", [True, False])
def test_loop_carries_a_scalar_if_its_tile_moves_by_one(is_uniform):
    kernel, loop = pointer_loop(lambda body: body.splat(body.arguments[0], (4,)) if is_uniform else body.lanes(4))
    carry_scalars(kernel)
    verify(kernel)
    assert loop.result.type == (I64 if is_uniform else POINTER.with_shape((4,)))


def test_mask_is_split_at_ands_and_through_views():
    k = Small()
    rows, columns = k.compare("slt", k.lanes(2), 1), k.compare("slt", k.lanes(4), 3)
    both = k.apply("arith.andi", k.view(rows, (2, 4), [2]), k.view(columns, (2, 4), [0, 1]))
    mask = k.apply("arith.andi", both, k.constant(both.type, 1))
    assert set(conditions(mask, identity(8))) == {(rows, (2,)), (columns, (0, 1))}


def test_origin_is_fixed_chosen_or_unknown():
    k = Small(POINTER, POINTER, BOOL, I64)
    first, second, flag, number = k.arguments
    pointers = second, k.select(flag, first, second), k.value("tile.int_to_ptr", [number], POINTER)
    fixed, chosen, unknown = (k.load(pointer).op for pointer in pointers)
    with_origins(k)
    assert [op.attributes["origins"] for op in (fixed, chosen, unknown)] == [{1}, {0, 1}, {UNKNOWN_ORIGIN}]
    assert constant_of(fixed.named["origin"]) == 1 and chosen.named["origin"].made_by("arith.select")


def test_uses_tell_a_counter_from_an_atomic_whose_result_matters():
    k = Small(*[POINTER] * 4)
    source, counter, ticket, out = k.arguments
    k.access(Operation.ADD, counter, value=k.load(source))
    k.store(out, k.access(Operation.ADD, ticket, value=k.constant(I32, 1)).result)
    both = Use.READS_ATOMICALLY | Use.WRITES_ATOMICALLY
    assert find_uses(with_origins(k)) == [Use.READS, Use.COUNTS_32, both, Use.WRITES, Use(0)]


def test_wait_makes_no_progress_by_counting_its_spins():
    k = Small(POINTER, POINTER)
    test, body = Small(I32), Small(I32)
    flag, other = test.load(k.arguments[0]), test.load(k.arguments[1])
    test.op("scf.condition", [test.compare("eq", flag, 0), *test.arguments])
    body.op("scf.yield", [body.apply("arith.addi", *body.arguments, body.constant(I32, 1))])
    loop = k.control("scf.while", [k.constant(I32, 0)], [I32], test, body)
    mark_waits(with_origins(k))
    assert loop.attributes["progress"] == {flag}
    assert flag.op.attributes["waited"] and "waited" not in other.op.attributes


def test_only_narrow_signed_arithmetic_is_suspected_of_wrapping():
    k = Small(POINTER, I32, I64)
    pointer, narrow, wide = k.arguments
    product = k.apply("arith.muli", narrow, narrow)
    innocent = [
        k.apply("arith.muli", wide, wide),
        k.apply("arith.muli", narrow, narrow, **{UNSIGNED_ATTRIBUTE: True}),
        k.apply("arith.xori", product, narrow),
    ]
    address = k.advance(pointer, k.cast("arith.extsi", product, "i64"))
    k.load(address)
    suspects = track_wraps(with_origins(k)).suspects
    assert {product, address} <= suspects and suspects.isdisjoint(innocent)


@pytest.mark.parametrize("is_cut", [True, False])
def test_taint_costs_nothing_where_the_same_mask_cuts_it(is_cut):
    k = Small(POINTER)
    pointers, mask = k.advance(k.arguments[0], k.lanes(4)), k.compare("slt", k.lanes(4), 3)
    store = k.store(pointers, k.apply("math.absi", k.load(pointers, mask=mask)), **{"mask": mask} if is_cut else {})
    rule = TaintRule(
        "masked", lambda op, _: op.results and op.named, lambda _, op: op.named["mask"], masked_lanes_only=True
    )
    kernel = with_origins(k)
    sources = track_taints(kernel, TARGET, [rule])
    verify(kernel)
    assert [source.rule for source in sources] == ([] if is_cut else [rule])
    assert ("value_taint" in store.named) is not is_cut and "address_taint" not in store.named
