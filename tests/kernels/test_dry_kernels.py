"""Launches at production sizes. `runs` shows how many programs had to run because no proof covered them."""

import pytest
import torch
import triton
import triton.language as tl

from triton_san.hooks.hollow import contents
from triton_san.hooks.storages import Contents
from triton_san.host.dry import dry_run
from triton_san.host.dry.judging import DryLaunch
from triton_san.report.recorder import recorder

pytestmark = pytest.mark.only("asan")


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    reasons = []
    monkeypatch.setattr(recorder, "note_unchecked", reasons.append)
    with dry_run():
        yield reasons


@pytest.fixture
def runs(monkeypatch):
    counts, run = [], DryLaunch._run

    def count(launch, programs, *rest):
        counts.append("all" if programs is None else len(programs))
        return run(launch, programs, *rest)

    monkeypatch.setattr(DryLaunch, "_run", count)
    return counts


def floats(*shape):
    return torch.empty(shape, dtype=torch.float16, device="cuda")


def starts(found):
    return sorted((one.kind, one.sites[0].argument, one.sites[0].program[0]) for one in found)


@triton.jit
def scale(x_ptr, n, BLOCK: tl.constexpr, TYPE: tl.constexpr):
    i = tl.program_id(0).to(TYPE) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + i, 1.0, mask=i < n)


def test_a_wrap_says_where_it_starts(found, runs):
    n = 5 << 30
    scale[(n // 1024,)](floats(n), n, 1024, tl.int32)
    assert starts(found) == [("integer-overflow", "x_ptr", 1 << 21)] and sum(runs) < 1000
    notes = "\n".join(found[0].notes)
    assert "the 2097152 programs before it are free" in notes and "element 2147483648 of `x_ptr`, 4.0 GiB" in notes


@triton.jit
def weigh(x_ptr, w_ptr, width, rows, BLOCK: tl.constexpr):
    row, group, lanes = tl.program_id(0), tl.program_id(1), tl.arange(0, BLOCK)
    if row < rows:
        tl.store(x_ptr + row, 0.0)
    weights = tl.load(w_ptr + group + lanes // width, mask=lanes < width, other=0.0)
    tl.store(x_ptr + row, tl.sum(weights))
    if row == rows:
        tl.load(w_ptr + 2 + lanes // width, mask=lanes < width, volatile=True)


@pytest.mark.parametrize("groups, excess, programs", [(2, 0, []), (3, 0, [(0, 2, 0)]), (2, 1, [(1 << 24, 0, 0)])])
def test_what_no_proof_covers_is_run_once_along_an_axis_that_it_ignores(found, runs, groups, excess, programs):
    rows = 1 << 24
    weigh[(rows + excess, groups)](floats(1 << 28), torch.ones(2, device="cuda"), 3, rows, 4)
    assert [tuple(one.sites[0].program) for one in found] == programs and sum(runs) < 1000


def test_a_launch_that_was_clean_says_nothing_of_a_shorter_tensor(found, runs):
    n = (5 << 30) + 7
    for size in (n, n, n - 1):
        assert not found and not runs
        scale[(triton.cdiv(n, 1024),)](floats(size), n, 1024, tl.int64)
    assert starts(found) == [("out-of-bounds", "x_ptr", n // 1024)] and runs == [1]


@triton.jit
def matmul(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr, GROUP: tl.constexpr):
    pid, rows, columns = tl.program_id(0).to(tl.int64), tl.cdiv(M, BLOCK), tl.cdiv(N, BLOCK)
    first = pid // (GROUP * columns) * GROUP
    size = min(rows - first, GROUP)
    m = (first + pid % (GROUP * columns) % size) * BLOCK + tl.arange(0, BLOCK)
    n = pid % (GROUP * columns) // size * BLOCK + tl.arange(0, BLOCK)
    k = tl.arange(0, BLOCK)
    a_ptrs, b_ptrs = a_ptr + (m % M)[:, None] * K + k[None, :], b_ptr + k[:, None] * N + (n % N)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(tl.cdiv(K, BLOCK)):
        a = tl.load(a_ptrs, k[None, :] < K - step * BLOCK, other=0.0)
        total += tl.dot(a, tl.load(b_ptrs, k[:, None] < K - step * BLOCK, other=0.0))
        a_ptrs += BLOCK
        b_ptrs += BLOCK * N
    tl.store(c_ptr + m[:, None] * N + n[None, :], total, (m[:, None] < M) & (n[None, :] < N))


def test_a_grouped_matmul_is_proved(found, runs):
    M, N, K = 300_001, 70_003, 50_005
    matmul[(triton.cdiv(M, 64) * triton.cdiv(N, 64),)](floats(M, K), floats(K, N), floats(M, N), M, N, K, 64, 8)
    assert not found and not runs


@triton.jit
def causal(k_ptr, o_ptr, T, stride, D: tl.constexpr, BLOCK: tl.constexpr):
    head, start = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK
    keys = tl.make_block_ptr(k_ptr + head * D, (T, D), (stride, 1), (0, 0), (BLOCK, D), (1, 0))
    total = tl.zeros((BLOCK, D), tl.float16)
    for _ in range(0, start + BLOCK, BLOCK):
        total += tl.load(keys, boundary_check=(0,))
        keys = tl.advance(keys, (BLOCK, 0))
    out = tl.make_tensor_descriptor(o_ptr + head * T * D, (T, D), (D, 1), (BLOCK, D))
    out.store([start, 0], total)


@pytest.mark.filterwarnings("ignore:tl.make_block_ptr")
@pytest.mark.parametrize("heads", [32, 33])
def test_block_pointers_into_a_strided_view(found, runs, heads):
    T = 1_000_003
    keys = floats(T, 3, 32, 128)[:, 1]
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    causal[(triton.cdiv(T, 64), heads)](keys, floats(heads, T, 128), T, keys.stride(0), 128, 64)
    assert [(one.kind, one.sites[0].program) for one in found] == [("outside-view", [0, 32, 0])] * (heads - 32)
    assert runs == [1] * (heads - 32)


@triton.jit
def fill_rows(x_ptr, rows, stride, D: tl.constexpr):
    head = tl.make_tensor_descriptor(
        x_ptr + tl.program_id(1).to(tl.int64) * rows * stride, (rows, D), (stride, 1), (8, D)
    )
    head.store([tl.program_id(0) * 8, 0], tl.zeros((8, D), tl.float16))


@pytest.mark.parametrize("stride", [72, 68])
def test_what_a_descriptor_demands_is_judged(found, runs, stride):
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    fill_rows[(1 << 16, 128)](floats(128, 1 << 19, stride), 1 << 19, stride, 64)
    assert [one.kind for one in found] == ["misaligned-access"] * (stride == 68) and len(runs) == len(found)


@triton.jit
def gather(table_ptr, ids_ptr, out_ptr, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    ids, d = tl.load(ids_ptr + rows).to(tl.int64)[:, None], tl.arange(0, D)[None, :]
    tl.store(out_ptr + rows[:, None] * D + d, tl.load(table_ptr + ids * D + d, mask=ids != -1, other=0.0))


@pytest.mark.parametrize("entry", [-1, 100_000, -2])
def test_one_bad_entry_in_the_middle_of_a_table(found, runs, unchecked, entry):
    ids = torch.arange(1 << 21, dtype=torch.int32, device="cuda") % 100_000
    ids[1_234_567] = entry
    gather[(len(ids) // 16,)](floats(100_000, 1024), ids, floats(len(ids), 1024), 1024, 16)
    assert starts(found) == [("out-of-bounds", "table_ptr", 1_234_567 // 16)] * (entry != -1)
    assert runs == [1] * (entry != -1) and not unchecked


def test_an_address_from_hollow_data_is_judged_for_zeros_only(found, unchecked):
    ids = floats(1 << 20, 64).argmax(1)
    gather[(len(ids) // 16,)](floats(100_000, 1024), ids, floats(len(ids), 1024), 1024, 16)
    assert not found and "gather was judged for zeros only" in unchecked[0]
    gather[(len(ids) // 16,)](floats(100_000, 1024), ids - 2, floats(len(ids), 1024), 1024, 16)
    assert any("judged for zeros only" in note for note in found[0].notes)


@triton.jit
def route(x_ptr, lengths_ptr, ids_ptr, best_ptr, sums_ptr, copies_ptr, D: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x = tl.load(x_ptr + row * D + tl.arange(0, D))
    tl.store(ids_ptr + row, tl.load(lengths_ptr + row) * 2)
    tl.store(copies_ptr + row, row.to(tl.float32))
    tl.store(best_ptr + row, tl.argmax(x, 0) + 1)
    tl.store(sums_ptr + row, tl.sum(x) + 1)


def test_stores_that_a_later_launch_may_use_happen(found, unchecked):
    lengths = torch.arange(1 << 15, device="cuda")
    ids, best, sums, copies = (torch.empty_like(lengths, dtype=one) for one in [torch.int64] * 2 + [torch.float32] * 2)
    route[(len(lengths),)](floats(len(lengths), 512), lengths, ids, best, sums, copies, 512)
    assert ids.tolist() == (lengths * 2).tolist() and copies.tolist() == lengths.tolist()
    assert set(best.tolist()) == {1} and set(sums.tolist()) == {0}
    states = [contents(one.untyped_storage()) for one in (ids, copies, best, sums)]
    assert states == [Contents.REAL] * 2 + [Contents.DERIVED] * 2 and not found and not unchecked


@triton.jit
def best_token(logits_ptr, skip_ptr, out_ptr, V, BLOCK: tl.constexpr):
    row = tl.program_id(1).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
    if tl.load(skip_ptr + row):
        return
    top, best = -float("inf"), 0
    for start in range(0, V, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        logits = tl.load(logits_ptr + row * V + columns, columns < V, other=-float("inf")).to(tl.float32)
        value, index = tl.max(logits, 0, return_indices=True)
        top, best = tl.maximum(top, value), tl.where(value >= top, start + index, best)
    tl.store(out_ptr + row, best + row)


def test_work_on_zeros_that_programs_share_is_done_once(found, runs):
    rows = torch.arange(1001 * 131, device="cuda")
    out = torch.full_like(rows, -1)
    best_token[(1001, 131)](floats(len(rows), 128_256), rows % 3 == 0, out, 128_256, 4096)
    assert out.tolist() == torch.where(rows % 3 == 0, -1, 31 * 4096 + rows).tolist() and not found and not runs


@triton.jit
def count_bytes(x_ptr, counts_ptr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK))
    tl.atomic_add(counts_ptr + x, 1)


def test_a_histogram_of_hollow_data_counts_zeros(found, runs):
    x, counts = torch.empty(10_000_001 * 512, dtype=torch.uint8, device="cuda"), torch.zeros(256, dtype=torch.int64)
    count_bytes[(len(x) // 512,)](x, counts := counts.cuda(), 512)
    assert counts[:2].tolist() == [len(x), 0] and not found and not runs


@triton.jit
def claims(x_ptr, counts_ptr, out_ptr, limit, divisor, step, D: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x = tl.load(x_ptr + row * D + tl.arange(0, D))
    count = tl.sum(x).to(tl.int32)
    tl.device_assert(tl.sum(x) > 0, "about hollow data")
    tl.assume(count > 0)
    tl.store(counts_ptr + row, 7 // count + (1 << (count - 1)))
    tl.store(out_ptr + row * D + tl.arange(0, D), x / x)
    tl.device_assert(row < limit, "about a size")
    tl.store(out_ptr + tl.multiple_of(row * step, 8) + row // divisor, 0.0)


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ((1 << 20, 2, 8), []),
        ((30_000, 2, 8), [("assertion", None, 30_000)]),
        ((1 << 20, 0, 8), [("division-by-zero", None, 0)]),
        ((1 << 20, 2, 4), [("false-hint", None, 1)]),
        ((1 << 20, 2, 1024), [("out-of-bounds", "out_ptr", 16_377)]),
    ],
)
def test_values_are_checked_only_where_they_are_real(found, numbers, expected):
    x = floats(1 << 15, 512)
    claims[(len(x),)](x, torch.empty(len(x), dtype=torch.int32, device="cuda"), torch.empty_like(x), *numbers, 512)
    assert starts(found) == expected


@triton.jit
def guarded(x_ptr, y_ptr):
    count = tl.load(x_ptr + tl.program_id(0)).to(tl.int32)
    tl.device_assert(count > 0)
    tl.store(y_ptr + count - 1, 1.0)


def test_an_assertion_on_hollow_data_still_guards_its_address(found, unchecked):
    guarded[(100,)](floats(1 << 30), floats(1 << 30))
    assert not found and unchecked


@triton.jit
def steal(counter_ptr, x_ptr, tiles, TYPE: tl.constexpr, BLOCK: tl.constexpr):
    tile = tl.atomic_add(counter_ptr, 1)
    while tile < tiles:
        for step in range(64):
            tl.store(x_ptr + (tile.to(TYPE) * 64 + step) * BLOCK + tl.arange(0, BLOCK), 1.0)
        tile = tl.atomic_add(counter_ptr, 1)


@pytest.mark.parametrize("type", [tl.int32, tl.int64])
def test_programs_that_take_their_work_from_a_counter(found, type):
    counter, tiles = torch.zeros(1, dtype=torch.int32, device="cuda"), 1 << 14
    steal[(132,)](counter, floats(tiles, 64, 4096), tiles, type, 4096)
    assert [one.kind for one in found] == ["integer-overflow"] * (type == tl.int32) and counter.item() == tiles + 132


@triton.jit
def sweep(x_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    for _ in range(n // BLOCK):
        tl.store(x_ptr + offsets, 1.0)
        offsets += BLOCK


def test_one_program_whose_loop_wraps(found):
    sweep[(1,)](floats(1 << 31), 1 << 31, 4096)
    assert not found
    sweep[(1,)](floats(1 << 33), 1 << 33, 4096)
    assert starts(found) == [("integer-overflow", "x_ptr", 0)]


@triton.jit
def through_table(table_ptr, n, BLOCK: tl.constexpr):
    base = tl.load(table_ptr + tl.program_id(1)).to(tl.pointer_type(tl.float16))
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(base + i, 1.0, mask=i < n)


@pytest.mark.parametrize("excess", [0, 1])
def test_a_table_of_pointers_to_hollow_tensors(found, runs, excess):
    tensors = [floats((1 << 32) + 8) for _ in range(3)]
    table, n = torch.tensor([one.data_ptr() for one in tensors], device="cuda"), len(tensors[0]) + excess
    through_table[(triton.cdiv(n, 1024), 3)](table, n, 1024)
    assert [one.kind for one in found] == ["out-of-bounds"] * bool(excess) and runs == [1] * bool(excess)


def test_a_pointer_to_a_hollow_tensor_that_has_gone(found):
    gone, kept = floats(1 << 32).data_ptr(), floats(1 << 32)
    through_table[(1 << 22, 2)](torch.tensor([kept.data_ptr(), gone], device="cuda"), len(kept), 1024)
    assert [one.kind for one in found] == ["use-after-free"]


@triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 256)], key=[], restore_value=["x_ptr"])
@triton.jit
def tuned(x_ptr, BLOCK: tl.constexpr):
    tl.store(x_ptr + tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), 1.0)


def test_every_autotune_config_is_judged(found):
    x = floats((1 << 34) + 64)
    tuned[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x)
    assert [(one.kind, one.constants["BLOCK"]) for one in found] == [("out-of-bounds", "256")]


def test_a_launch_on_small_tensors_is_a_real_one(runs):
    x = torch.zeros(100, device="cuda")
    scale[(1,)](x, 100, 1024, tl.int32)
    assert x.sum() == 100 and not runs
