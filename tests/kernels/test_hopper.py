"""Partitions, proxies and layouts: each fault is found on its lines, and its correct twin is right and silent."""

import linecache

import hopper_kernels
import pytest


def name_of(value):
    return getattr(value, "__name__", value if isinstance(value, str) else "")


def summarize(found):
    def comment(site):
        return linecache.getline(site.stack[0].file, site.stack[0].line).partition("# ")[2].strip()

    return {(finding.kind, *sorted(map(comment, finding.sites))) for finding in found}


@pytest.mark.parametrize(("run", "variant"), hopper_kernels.CORRECT, ids=name_of)
def test_correct_kernel_is_right_and_silent(run, variant, found):
    assert run(variant, 2)
    assert found == []


@pytest.mark.only("tsan")
@pytest.mark.parametrize(("run", "fault", "finding"), hopper_kernels.FAULTY, ids=name_of)
def test_fault_is_found_on_its_lines(run, fault, finding, found):
    run(fault, 2)
    assert summarize(found) == {finding}


@pytest.mark.only("asan")
def test_deadlock_says_what_each_barrier_lacks(found):
    hopper_kernels.run_ring("too many bytes", 1)
    (finding,) = found
    assert [site.label for site in finding.sites] == [
        "the default partition waits here",
        "worker partition 0 waits here",
    ]
    assert "`barriers` lacks 8192 bytes that no copy brings, in its phase 0" in finding.notes
