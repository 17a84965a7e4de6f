"""What the hardware demands of tensor descriptors."""

import contextvars

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import triton_san
from triton_san.process.selection import selection


@triton.jit
def use(tiles, out_ptr, row, column, steps, HOW: tl.constexpr):
    for _ in range(steps):
        if HOW == "load":
            tl.store(out_ptr, tl.sum(tiles.load([row, column])))
        elif HOW == "store":
            tiles.store([row, column], tl.full([4, 8], 1, tl.float32))
        elif HOW == "add":
            tiles.atomic_add([row, column], tl.full([4, 8], 1, tl.float32))
        else:
            tiles.load([row, column])


@triton.jit(do_not_specialize=["rows", "columns", "stride", "row", "column", "steps"])
def make_and_use(x_ptr, out_ptr, rows, columns, stride, row, column, steps, HOW: tl.constexpr):
    tiles = tl.make_tensor_descriptor(x_ptr, [rows, columns], [stride, 1], [4, 8])
    use(tiles, out_ptr, row, column, steps, HOW)


def launch(how="load", start=0, shape=(4, 8), stride=8, at=(0, 0), steps=1, length=64, kernel=make_and_use):
    x = torch.zeros(length, device="cuda")[start:]
    kernel[(1,)](x, torch.zeros(1, device="cuda"), *shape, stride, *at, steps, how)


def launch_with_allocator(**options):
    def run():
        triton.set_allocator(lambda size, alignment, stream: sizes.append(size))
        launch(**options)

    sizes = []
    contextvars.Context().run(run)
    return sizes


FAULTS = {
    "base": ({"start": 1}, "misaligned-access", "make_tensor_descriptor"),
    "stride": ({"stride": 10}, "misaligned-access", "make_tensor_descriptor"),
    "empty": ({"shape": (0, 8)}, "out-of-bounds", "make_tensor_descriptor"),
    "offset of a load": ({"at": (0, 2)}, "misaligned-access", "tiles.load"),
    "offset outside the shape": ({"how": "store", "at": (8, 1)}, "misaligned-access", "tiles.store"),
    "negative store": ({"how": "store", "at": (-1, 0)}, "out-of-bounds", "tiles.store"),
    "negative add": ({"how": "add", "at": (0, -4)}, "out-of-bounds", "tiles.atomic_add"),
    "ragged at the end": ({"how": "store", "shape": (4, 5), "length": 29}, "out-of-bounds", "tiles.store"),
    "ragged": ({"how": "store", "shape": (4, 5)}, "outside-view", "tiles.store"),
}
CORRECT = {
    "aligned": {"start": 4, "stride": 12, "at": (1, 4)},
    "one row": {"shape": (1, 8), "stride": 10},
    "flawed and never used": {"start": 1, "shape": (0, 8), "stride": 10, "steps": 0},
    "result unused": {"how": "drop", "at": (0, 1)},
    "negative load": {"at": (-1, -4)},
    "ragged load": {"shape": (4, 5), "length": 29},
    "clipped store": {"how": "store", "shape": (3, 4), "at": (2, 0)},
    "store short of the ragged end": {"how": "store", "shape": (4, 9), "stride": 12},
    "store beyond the rows": {"how": "store", "shape": (4, 5), "at": (4, 0)},
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault(name, found):
    options, kind, line = FAULTS[name]
    launch_with_allocator(**options)
    is_sought = kind != "outside-view" or triton_san.active_tool() == "asan"
    assert [(one.kind, one.sites[0].argument) for one in found] == [(kind, "x_ptr")] * is_sought
    assert all(line in one.sites[0].stack[0].source for one in found)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_use(name, found):
    launch_with_allocator(**CORRECT[name])
    assert found == []


@pytest.mark.parametrize("column", [4, 2])
def test_a_descriptor_from_the_host(column, found):
    tiles = TensorDescriptor.from_tensor(torch.zeros(4, 8, device="cuda"), [4, 8])
    contextvars.Context().run(use[(1,)], tiles, torch.zeros(1, device="cuda"), 0, column, 1, "load")
    assert [(one.kind, one.sites[0].argument) for one in found] == [("misaligned-access", "tiles")] * (column == 2)


def test_making_one_in_a_kernel_needs_the_allocator():
    assert launch_with_allocator() == [128]
    with pytest.raises(RuntimeError, match="no allocator was set"):
        contextvars.Context().run(launch)
    contextvars.Context().run(launch, how="drop")


def test_an_older_card_uses_plain_pointers(found, monkeypatch):
    monkeypatch.setattr(selection, "arch", 80)
    fresh = triton.jit(make_and_use.fn)
    contextvars.Context().run(launch, stride=10, at=(0, 1), kernel=fresh)
    assert found == []
    with pytest.raises(ValueError, match="SM90"):
        fresh[(1,)](None, None, 1, 1, 1, 1, 1, 1, "load", num_ctas=2)


def test_gathering_needs_a_newer_card(monkeypatch):
    def gather(tiles, out_ptr):
        tl.store(out_ptr, tl.sum(tiles.gather(tl.arange(0, 8), 0)))

    monkeypatch.setattr("triton_san.report.recorder.recorder.note_unchecked", lambda reason: None)
    tiles = TensorDescriptor.from_tensor(torch.ones(8, 8, device="cuda"), [1, 8])
    with pytest.raises(triton.CompilationError, match="gather needs sm_100"):
        triton.jit(gather)[(1,)](tiles, torch.zeros(1, device="cuda"))
