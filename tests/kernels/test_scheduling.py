"""Waits that must end, waits that never can, and races among very many programs."""

import os

import pytest
import torch
import triton
import triton.language as tl

MILLION = 1_000_000


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def kinds(found):
    return sorted(finding.kind for finding in found)


@triton.jit
def look_back(total_ptr, ready_ptr, BACKWARDS: tl.constexpr):
    pid, last = tl.program_id(0), tl.num_programs(0) - 1
    neighbour = pid + 1 if BACKWARDS else pid - 1
    total = 1
    if pid != (last if BACKWARDS else 0):
        while tl.atomic_add(ready_ptr + neighbour, 0, sem="acquire") == 0:
            pass
        total += tl.load(total_ptr + neighbour) + tl.load(total_ptr + (last if BACKWARDS else 0)) - 1
    tl.store(total_ptr + pid, total)
    tl.atomic_xchg(ready_ptr + pid, 1, sem="release")


@pytest.mark.parametrize(("programs", "backwards"), [(100_000, False), (2000, True)])
def test_chain_of_waits_ends(programs, backwards, found):
    totals = ints(programs)
    look_back[(programs,)](totals, ints(programs), backwards)
    assert found == []
    assert torch.equal(totals.flip(0) if backwards else totals, torch.arange(1, programs + 1, dtype=torch.int32))


@triton.jit
def take_ticket(next_ptr, serving_ptr, log_ptr):
    ticket = tl.atomic_add(next_ptr, 1, sem="relaxed")
    while tl.atomic_add(serving_ptr, 0, sem="acquire") != ticket:
        pass
    tl.store(log_ptr, tl.load(log_ptr) + 1)
    tl.atomic_add(serving_ptr, 1, sem="release")


def test_ticket_lock_is_silent(found):
    log = ints(1)
    take_ticket[(200_000,)](ints(1), ints(1), log)
    assert found == []
    assert log.item() == 200_000


@triton.jit
def look_then_lock(lock_ptr, total_ptr):
    while tl.atomic_add(lock_ptr, 0) != 0:
        pass
    tl.atomic_xchg(lock_ptr, 1)
    tl.store(total_ptr, tl.load(total_ptr) + 1)
    tl.atomic_xchg(lock_ptr, 0)


@pytest.mark.only("tsan")
def test_lock_that_excludes_no_one_is_found(found):
    look_then_lock[(4,)](ints(1), ints(1))
    assert set(kinds(found)) == {"data-race"}


@triton.jit
def wait_for(flag_ptr, spins_ptr, limit, HOW: tl.constexpr):
    spins = 0
    if HOW == "counting":
        while tl.atomic_add(flag_ptr, 0) == 0:
            spins += 1
            tl.atomic_add(spins_ptr, 1)
    elif HOW == "plain":
        while tl.load(flag_ptr) == 0:
            spins += 1
    elif HOW == "tile":
        while tl.max(tl.load(flag_ptr + tl.arange(0, 4), volatile=True)) == 0:
            pass
    elif HOW == "bounded":
        while (tl.atomic_add(flag_ptr, 0) == 0) & (spins < limit):
            spins += 1
    else:
        while tl.atomic_add(flag_ptr, 0) == 0:
            spins += 1
            if spins == limit:
                tl.atomic_xchg(flag_ptr, 1)
    tl.atomic_max(spins_ptr, spins)


@pytest.mark.parametrize("how", ["counting", "plain", "tile"])
def test_endless_wait_is_a_deadlock(how, found):
    wait_for[(3,)](ints(4), ints(1), 0, how)
    assert kinds(found) == ["deadlock"]
    assert found[0].sites[0].argument == "flag_ptr"


@pytest.mark.parametrize("how", ["bounded", "gives up"])
def test_long_honest_loop_is_no_deadlock(how, found):
    spins = ints(1)
    wait_for[(2,)](ints(4), spins, 300_000, how)
    assert found == []
    assert spins.item() >= 300_000


@triton.jit
def scatter(slot_ptr, out_ptr, counter_ptr, COUNTS: tl.constexpr):
    pid = tl.program_id(0)
    if COUNTS:
        tl.atomic_add(counter_ptr, 1)
    tl.store(out_ptr + tl.load(slot_ptr + pid), pid)


@pytest.mark.only("tsan")
@pytest.mark.parametrize("counts", [False, True])
def test_one_pair_among_a_million(counts, found):
    slots = torch.randperm(MILLION, generator=torch.Generator().manual_seed(0), device="cpu")
    scatter[(MILLION,)](slots, ints(MILLION), ints(1), counts)
    assert found == []
    slots[-1] = slots[0]
    scatter[(MILLION,)](slots, ints(MILLION), ints(1), counts)
    assert kinds(found) == ["data-race"]
    assert [site.program[0] for site in found[0].sites] == [MILLION - 1, 0]


@pytest.mark.only("tsan")
def test_a_million_on_one_element(found):
    scatter[(MILLION,)](ints(MILLION), ints(1), ints(1), True)
    assert [(finding.kind, finding.count) for finding in found] == [("data-race", MILLION - 1)]


@triton.jit
def last_one_sums(part_ptr, counter_ptr, total_ptr):
    pid, programs = tl.program_id(0), tl.num_programs(0)
    tl.store(part_ptr + pid, 1)
    if tl.atomic_add(counter_ptr, 1) == programs - 1:
        total = 0
        for start in range(0, programs, 1024):
            index = start + tl.arange(0, 1024)
            total += tl.sum(tl.load(part_ptr + index, mask=index < programs, other=0))
        tl.store(total_ptr, total)


def test_a_million_on_one_counter(found):
    total = ints(1)
    last_one_sums[(MILLION,)](ints(MILLION), ints(1), total)
    assert found == []
    assert total.item() == MILLION


@triton.jit
def two_separate_handovers(data_ptr, flag_ptr, out_ptr, apart):
    pid = tl.program_id(0)
    if pid == 0:
        tl.store(data_ptr, 1)
        tl.atomic_xchg(flag_ptr, 1, sem="release")
    if pid == 1:
        while tl.atomic_add(flag_ptr, 0, sem="acquire") == 0:
            pass
    if pid == 1 + apart:
        tl.atomic_xchg(flag_ptr + 1, 1, sem="release")
    if pid == 2 + apart:
        while tl.atomic_add(flag_ptr + 1, 0, sem="acquire") == 0:
            pass
        tl.store(out_ptr, tl.load(data_ptr))


@pytest.mark.only("tsan")
@pytest.mark.parametrize("apart", [64, 128, 256])
def test_unrelated_programs_lend_each_other_no_order(apart, found):
    """On a pool of TSan fibers, programs 1 and 1 + apart would share one, and so complete a chain."""
    two_separate_handovers[(apart + 3,)](ints(1), ints(2), ints(1), apart)
    assert kinds(found) == ["data-race"]
    assert "ThreadSanitizer: data race" in found[0].runtime_summary


@triton.jit
def stamp(out_ptr, past):
    tl.store(out_ptr + tl.program_id(0) * 64 + tl.arange(0, 64) + past, 1)


def test_stray_store_is_dropped_under_either_tool(found):
    out = ints(128)
    stamp[(2,)](out, 1 << 30)
    assert kinds(found) == ["out-of-bounds"]
    assert not out.any()


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.only("tsan")
def test_memory_stays_flat_over_many_launches(found):
    out, counter, total = ints(64), ints(1), ints(1)

    def launch(times):
        for _ in range(times):
            counter.zero_()
            last_one_sums[(64,)](out, counter, total)

    launch(2000)
    before = resident_bytes()
    launch(100_000)
    assert resident_bytes() - before < 4 << 20
    assert found == []


@triton.jit
def scatter_and_fill(index_ptr, out_ptr, start, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    targets = out_ptr + tl.load(index_ptr + lanes)
    tl.store(targets, tl.load(targets) + lanes + 1)
    if tl.program_id(0) == 0:
        tl.store(out_ptr.to(tl.pointer_type(tl.int8)) + start + tl.arange(0, 2), 1)


@pytest.mark.only("tsan")
@pytest.mark.parametrize("rival", [None, "lane", "bytes"])
def test_one_shared_element_in_a_large_scatter_is_found(rival, found):
    index = torch.randperm(1 << 16, generator=torch.Generator().manual_seed(0))
    shared = int(index[40_000])
    if rival == "lane":
        index[777] = shared
    scatter_and_fill[(256,)](index, ints(1 + (1 << 16)), 4 * (shared if rival == "bytes" else 1 << 16) + 2, 256)
    assert set(kinds(found)) == ({"data-race"} if rival else set())
    for finding in found:
        assert {site.program[0] for site in finding.sites} == {40_000 // 256, 3 if rival == "lane" else 0}
        assert any(site.lanes == [[40_000 % 256] * 2] for site in finding.sites)


@triton.jit
def all_store_one_row(x_ptr, out_ptr, STEP: tl.constexpr):
    lanes = tl.arange(0, 16)
    tl.device_print("ran")
    tl.store(out_ptr + lanes, tl.load(x_ptr + lanes) + STEP * tl.program_id(0))


@pytest.mark.only("tsan")
@pytest.mark.parametrize(("step", "kind"), [(0, "same-value-race"), (1, "data-race")])
def test_a_launch_that_is_repeated_for_its_values_shows_everything_once(step, kind, found, capfd):
    out = ints(16)
    all_store_one_row[(2,)](torch.arange(16, dtype=torch.int32), out, step)
    assert kinds(found) == [kind]
    assert capfd.readouterr().out.count("ran") == 2
    assert out.tolist() == list(range(step, 16 + step))


@pytest.mark.only("tsan")
def test_a_launch_that_reads_what_it_writes_runs_once(found):
    x = ints(16)
    all_store_one_row[(2,)](x, x, 1)
    assert "data-race" in kinds(found)
    assert x.tolist() == [1] * 16
