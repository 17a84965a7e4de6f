"""The kinds that take --enable."""

from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl

from triton_san import settings


@pytest.fixture
def enabled(monkeypatch):
    """A kernel's backend reads the settings at its first launch."""
    chosen = replace(settings.current(), enabled=["padding-in-reduction", "order-dependent-atomic"])
    monkeypatch.setattr(settings, "current", lambda: chosen)


def fold(x_ptr, out_ptr, n, HOW: tl.constexpr):
    lane = tl.arange(0, 16)
    live = lane < n
    x = tl.load(x_ptr + lane, mask=live, other=0.0)
    if HOW == "maximum":
        result = tl.max(x)
    elif HOW == "argmin":
        result = tl.argmin(x, 0)
    elif HOW == "exponentials":
        result = tl.sum(tl.exp(x))
    elif HOW == "scores":
        keys = x[None, :] + tl.zeros((16, 16), tl.float32)
        result = tl.max(tl.sum(tl.exp(tl.dot(tl.full((16, 16), 1.0, tl.float32), keys)), 1))
    elif HOW == "softmax":
        scores = tl.load(x_ptr + lane, mask=live, other=-1e9)
        result = tl.sum(tl.exp(scores - tl.max(scores)))
    elif HOW == "largest magnitude":
        result = tl.max(tl.abs(x))
    elif HOW == "selected":
        result = tl.sum(tl.where(live, x - 1, 0.0)) + tl.min(tl.where(live, x, float("inf")))
    elif HOW == "weighted":
        result = tl.sum((x - 1) * live)
    elif HOW == "not stored":
        result = tl.where(n > 16, tl.sum(x + 1), 0.0)
    elif HOW == "rows of padding":
        result = tl.sum(tl.where(live, tl.sum(x[:, None] + lane[None, :], 1), 0.0))
    else:
        total = tl.zeros((16,), tl.float32)
        for start in range(0, 16 + n, 16):
            part = tl.load(x_ptr + start + lane, mask=start + lane < 16 + n, other=0.0)
            total += part * part if HOW == "squares in a loop" else part - 2
        result = tl.sum(total)
    tl.store(out_ptr, result)


@pytest.mark.only("asan")
@pytest.mark.parametrize(
    ("how", "line"),
    [
        ("maximum", "tl.max(x)"),
        ("argmin", "tl.argmin(x, 0)"),
        ("exponentials", "tl.sum(tl.exp(x))"),
        ("scores", "tl.dot("),
        ("differences in a loop", "tl.sum(total)"),
        *((how, None) for how in ("softmax", "largest magnitude", "selected", "weighted", "not stored")),
        *((how, None) for how in ("rows of padding", "squares in a loop")),
    ],
)
def test_padding(how, line, enabled, found):
    kernel = triton.jit(fold)
    kernel[(1,)](torch.ones(32), torch.zeros(1), 16, how)
    assert found == []
    kernel[(1,)](torch.ones(32), torch.zeros(1), 11, how)
    assert [finding.kind for finding in found] == ["padding-in-reduction"] * bool(line)
    assert not line or line in found[0].sites[0].stack[0].source


def add_up(x_ptr, out_ptr, stride):
    lane, program = tl.arange(0, 4), tl.program_id(0)
    tl.atomic_add(out_ptr + program * stride + lane // 2, tl.load(x_ptr + program * 4 + lane))


@pytest.mark.only("tsan")
@pytest.mark.parametrize(
    ("x", "stride", "depends"),
    [
        (torch.ones(3, 4), 0, True),
        (torch.ones(3, 4, dtype=torch.bfloat16), 1, True),
        (torch.ones(3, 4), 2, False),
        (torch.ones(3, 4, dtype=torch.int32), 0, False),
        (torch.tensor([[1.0] * 4, [0] * 4, [0] * 4]), 0, False),
    ],
)
def test_order_of_atomics(x, stride, depends, enabled, found):
    triton.jit(add_up)[(3,)](x, x.new_zeros(8), stride)
    assert [finding.kind for finding in found] == ["order-dependent-atomic"] * depends


def test_both_are_off_by_default(found):
    triton.jit(fold)[(1,)](torch.ones(32), torch.zeros(1), 11, "maximum")
    triton.jit(add_up)[(3,)](torch.ones(3, 4), torch.zeros(8), 0)
    assert found == []
