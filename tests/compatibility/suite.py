"""A test suite as a user of release 0.1.0 could write it, with every name of its API and every form of its marker."""

import dataclasses

import pytest
import torch
import triton
import triton.language as tl

import triton_san
from triton_san import Finding, Frame, Site, __version__, active_tool, capture


@triton.jit
def overrun(out_ptr):
    tl.store(out_ptr + tl.arange(0, 4) + 4 * tl.program_id(0), 1)


def launch():
    overrun[(2,)](torch.zeros(6, dtype=torch.int32))


def names(cls):
    return " ".join(field.name for field in dataclasses.fields(cls))


def test_api():
    with capture(suppress=True) as found:
        launch()
    (finding,) = found
    assert (finding.kind, finding.severity, finding.sites[0].argument) == ("out-of-bounds", "error", "out_ptr")
    assert Finding.from_json(finding.to_json()) == finding and finding.identity
    assert active_tool() == "tsan" or finding.runtime_summary.startswith("SUMMARY: AddressSanitizer")
    assert names(Frame).startswith("function file line column end_column source")
    assert names(Site).startswith("access argument program stack lanes label")
    assert names(Finding).startswith(
        "kind kernel message sites count notes lane_map help grid constants config launched_at tests runtime_report"
    )
    assert Finding("data-race", "k", "text", [Site(None, None, [0, 0, 0], [Frame("k", "k.py", 1)])]).severity == "error"
    assert isinstance(__version__, str) and {"Finding", "Frame", "Site", "capture"} <= set(triton_san.__all__)


@pytest.mark.triton_san(expect="out-of-bounds")
def test_kind_of_asan_is_not_expected_of_tsan():
    if active_tool() == "asan":
        with capture() as found:
            launch()
        assert len(found) == 1


@pytest.mark.triton_san(ignore=["outside-view", "out-of-bounds"])
class TestIgnoring:
    @pytest.mark.triton_san(expect=[], ignore="same-value-race,false_hint")
    def test_ignored(self):
        launch()
