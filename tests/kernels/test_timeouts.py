"""A launch that runs past its limit is ended, and the report says where its programs stood."""

import pytest
import torch
import triton
import triton.language as tl

from triton_san.launch.supervision import time_limit
from triton_san.report.recorder import recorder


@pytest.fixture
def limited():
    token = time_limit.set(0.2)
    yield
    time_limit.reset(token)


@triton.jit
def churn(x, steps):
    for _ in range(steps):
        x = x * 3 + 1
    return x


@triton.jit
def nested(x_ptr, outer, inner):
    x = churn(tl.load(x_ptr + tl.program_id(0)), 100)
    for _ in range(outer):
        x = churn(x, inner)
    tl.store(x_ptr + tl.program_id(0), x)


@triton.jit
def count_for_ever(x_ptr):
    while tl.atomic_add(x_ptr, 2) != 1:
        pass


@triton.jit
def idle():
    pass


def sources(finding):
    return [frame.source.strip() for frame in finding.sites[0].stack]


@pytest.mark.parametrize(
    "outer, inner, lines",
    [
        (1 << 60, 63, ["for _ in range(outer):"]),
        (5, 1 << 60, ["for _ in range(steps):", "x = churn(x, inner)"]),
    ],
)
def test_the_loop_that_does_not_end_is_named(limited, found, outer, inner, lines):
    nested[(2,)](torch.zeros(2, dtype=torch.int32), outer, inner)
    assert [(one.kind, sources(one)) for one in found] == [("timeout", lines)]
    nested[(2,)](x := torch.zeros(2, dtype=torch.int32), 0, 0)
    assert found[0].count == 1 and x.all()


def test_programs_that_take_turns_are_named_together(limited, found):
    count_for_ever[(100,)](torch.zeros(1, dtype=torch.int64))
    assert [(one.kind, *sources(one)) for one in found] == [("timeout", "while tl.atomic_add(x_ptr, 2) != 1:")]
    assert found[0].sites[0].label.startswith("programs (0, 0, 0), (1, 0, 0)")


def test_launch_with_no_loop_is_named_by_its_first_line(limited, found):
    idle[(2**31 - 1, 65535)]()
    assert [(one.kind, *sources(one)) for one in found] == [("timeout", "def idle():")]


def test_interrupted_launch_says_where_it_stood(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    x, reasons = torch.zeros(1, dtype=torch.int32), []
    monkeypatch.setattr(recorder, "note_unchecked", reasons.append)
    monkeypatch.setattr("triton_san.process.progress.Progress.show", interrupt)
    with pytest.raises(KeyboardInterrupt):
        nested[(1,)](x, 1 << 60, 3)
    assert len(reasons) == 1 and "in nested, program (0, 0, 0) stands in this loop" in reasons[0]
