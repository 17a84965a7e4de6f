"""docs/guarantees.md: each promise has a test, and what it says can be missed is indeed missed."""

import re
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import triton_san

TESTS = Path(__file__).parents[1]
PAGE = " ".join((TESTS.parent / "docs/guarantees.md").read_text(encoding="utf-8").split())

PROMISES = {
    "says if no kernel ran": "cli/test_processes.py::test_python_without_site_is_not_called_clean",
    "or if one could not be checked": "cli/test_processes.py::test_process_that_loses_the_runtime_is_not_called_clean",
    "how much ran": "cli/test_coverage.py::test_two_runs_and_their_merge",
    "stayed inside the view": "kernels/test_bounds_property.py::test_faulty_lanes_match_the_model",
    "and was aligned": "cases/asan/misaligned_payload_after_header.py",
    "no signed arithmetic wrapped": "kernels/test_wraps.py::test_wrap_is_blamed_where_it_happens",
    "no division by zero": "kernels/test_values.py::test_division",
    "no shift out of range": "cases/asan/shift_radix_pass_counted_early.py",
    "no value that nothing wrote": "kernels/test_values.py::test_relatives_of_empty",
    "every assertion held": "cases/asan/assert_index_in_range.py",
    "every hint did": "kernels/test_values.py::test_hints",
    "for any grid size": "kernels/test_scheduling.py::test_one_pair_among_a_million",
    "a chain of release and acquire": "kernels/test_race_property.py::test_races_match_the_model",
    "no store had conflicting lanes": "cases/tsan/lane_conflict_duplicate_indices.py",
    "without a barrier": "kernels/test_race_property.py::test_missing_barriers_match_the_model",
    "every program finished": "kernels/test_scheduling.py::test_endless_wait_is_a_deadlock",
    "holds for every schedule": "kernels/test_guarantees.py::test_atomics_that_nobody_looks_at_order_nothing",
    "in one repeatable order": "kernels/test_guarantees.py::test_programs_take_turns_in_one_order",
    "waits for another launch": "kernels/test_guarantees.py::test_wait_for_a_later_launch_is_a_deadlock",
    "Repeating an access adds nothing": "kernels/test_memory.py::test_repeats_are_counted_not_kept",
    "is kept for reuse": "kernels/test_scheduling.py::test_memory_stays_flat_over_many_launches",
}


@pytest.mark.parametrize("promise", PROMISES)
def test_promise_is_made_and_its_test_exists(promise):
    file, _, name = PROMISES[promise].partition("::")
    assert promise in PAGE
    assert re.search(rf"^def {name}\(" if name else "# finding: ", (TESTS / file).read_text(), re.MULTILINE)


@triton.jit
def hand_over(x_ptr, flag_ptr):
    if tl.program_id(0) == 0:
        tl.store(x_ptr, 1)
    tl.atomic_add(flag_ptr, 1)
    if tl.program_id(0) == 1:
        tl.store(x_ptr + 1, tl.load(x_ptr))


@pytest.mark.only("tsan")
def test_atomics_that_nobody_looks_at_order_nothing(found):
    hand_over[(2,)](torch.zeros(2), torch.zeros(1))
    assert [one.kind for one in found] == ["data-race"]


@triton.jit
def take_tickets(counter_ptr, tickets_ptr):
    for turn in range(3):
        tl.store(tickets_ptr + tl.program_id(0) * 3 + turn, tl.atomic_add(counter_ptr, 1))


def test_programs_take_turns_in_one_order():
    first, second = torch.zeros(2, 8, 3, dtype=torch.int32)
    for tickets in (first, second):
        take_tickets[(8,)](torch.zeros(1, dtype=torch.int32), tickets)
    assert (
        first.equal(second) and first[0].tolist() == {"asan": [0, 8, 16], "tsan": [0, 4, 8]}[triton_san.active_tool()]
    )


@triton.jit
def wait(flag_ptr):
    while tl.load(flag_ptr, volatile=True) == 0:
        pass


def test_wait_for_a_later_launch_is_a_deadlock(found):
    wait[(1,)](torch.zeros(1))
    assert [one.kind for one in found] == ["deadlock"]


@triton.jit
def wrap_unseen(x_ptr, narrow, wide):
    tl.atomic_add(x_ptr + wide * 4, 1)
    tl.atomic_add(x_ptr + wide, 1)
    tl.atomic_add(x_ptr + wide.to(tl.int32), 1)
    tl.atomic_add(x_ptr + (narrow * 4).to(tl.float32).to(tl.int32), 1)
    tl.atomic_add(x_ptr + narrow * 4 % 1000, 1)
    tl.atomic_add(x_ptr + (narrow * 4 & 0x7FFFFFFF), 1)
    tl.atomic_add(x_ptr + tl.max(narrow * 4 + tl.arange(0, 2) - 1, 0, return_indices=True)[0], 1)


@pytest.mark.only("asan")
def test_wraps_that_are_listed_as_missed(found):
    wrap_unseen[(1,)](x := torch.zeros(1), 2**30, 2**62)
    assert found == [] and x.item() == 7


@triton.jit
def clash_unseen(words_ptr):
    tl.atomic_add(words_ptr, 1, scope="cta")
    tl.atomic_add(words_ptr.to(tl.pointer_type(tl.int32)) + 1, 1)


@pytest.mark.only("tsan")
def test_atomics_that_are_listed_as_missed(found):
    clash_unseen[(2,)](words := torch.zeros(1, dtype=torch.int64))
    assert found == [] and words.item() == 2 + (2 << 32)
