"""Results that an H100 gives, where the obvious answer differs; and words for what is no ordinary fault."""

import math

import pytest
import torch
import triton
import triton.language as tl
from torch._subclasses import FakeTensorMode

from triton_san.report.recorder import recorder


@triton.jit
def oddities(x_ptr, out_ptr, narrow: tl.bfloat16):
    i = tl.arange(0, 2)
    x = tl.load(x_ptr + i)
    tl.store(out_ptr + i, x % 3.0)
    tl.store(out_ptr + 2 + i, tl.clamp(x, -2.0, 2.0))
    tl.store(out_ptr + 4 + i, tl.clamp(x, -1.0, 2.0))
    tl.store(out_ptr + 6, narrow)


def test_remainder_clamp_and_bfloat16_scalar():
    out = torch.zeros(7)
    oddities[(1,)](torch.tensor([1e10, math.nan]), out, 0.1)
    assert out[0] == 256 and out[2:].tolist() == [2, 2, 2, -1, 0.099609375]


@triton.jit
def clear(x_ptr):
    tl.store(x_ptr + tl.arange(0, 4), 0)


@pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")
@pytest.mark.parametrize("kind", ["meta", "fake"])
def test_tensor_with_no_memory_is_called_what_it_is(found, kind):
    x = torch.zeros(8, device="meta") if kind == "meta" else FakeTensorMode().from_tensor(torch.zeros(8))
    clear[(1,)](x[4:])
    assert [one.kind for one in found] == ["out-of-bounds"] and f"a {kind} tensor" in found[0].message


class Shifted:
    """As libraries wrap a tensor, to give it an offset or strides of their own."""

    def __init__(self, tensor, offset):
        self._held, self.dtype, self._address = tensor, tensor.dtype, tensor.data_ptr() + offset * tensor.itemsize

    def data_ptr(self):
        return self._address


def test_wrapped_tensor_has_the_bounds_of_its_storage(found):
    x = torch.ones(8)
    clear[(1,)](Shifted(x[:2], 4))
    assert found == [] and x.tolist() == [1] * 4 + [0] * 4
    clear[(1,)](Shifted(x, 5))
    assert [one.message for one in found] == ["store runs 1 element past the end of `x_ptr`"]


@triton.jit
def look_back(state_ptr, ATOMIC: tl.constexpr):
    block = tl.program_id(0)
    before = tl.zeros([], tl.int32)
    while before < block:
        before = tl.load(state_ptr + block - 1, volatile=True)
    if ATOMIC:
        tl.atomic_xchg(state_ptr + block, before + 1, sem="relaxed")
    else:
        tl.store(state_ptr + block, before + 1)


@pytest.mark.only("tsan")
def test_look_back_is_told_which_atomic_to_use(found):
    look_back[(4,)](torch.zeros(4, dtype=torch.int32), True)
    assert found == []
    look_back[(4,)](torch.zeros(4, dtype=torch.int32), False)
    assert [one.kind for one in found] == ["data-race"]
    assert "look-back" in found[0].notes[1] and "tl.atomic_xchg" in found[0].help


@triton.jit
def far_apart(x_ptr, flags_ptr, out_ptr):
    """Programs 0, 1 and 2 store one value in no order. 3 waits for 2 alone, and reads it."""
    me = tl.program_id(0)
    if me == 2:
        for _ in range(2000):
            tl.store(out_ptr + 1, tl.atomic_add(flags_ptr + 1, 1))
    if me < 3:
        tl.store(x_ptr, 1)
        tl.atomic_add(flags_ptr + 2 * (me < 2), 1)
    else:
        while tl.atomic_add(flags_ptr, 0) == 0:
            pass
        tl.store(out_ptr, tl.load(x_ptr))


@pytest.mark.only("tsan")
def test_search_that_gives_up_says_so_and_hides_no_other_race(found, monkeypatch):
    reasons = []
    monkeypatch.setattr(recorder, "note_unchecked", reasons.append)
    far_apart[(4,)](*(torch.zeros(3, dtype=torch.int32) for _ in range(3)))
    assert "data-race" in {one.kind for one in found} and "the search gave up" in reasons[0]
