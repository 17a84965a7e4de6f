"""Each reproducer gives its finding again, from a folder that holds nothing else."""

import collections
import contextlib
import re
import runpy
import types
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from test_reports import EXAMPLES, TOOL
from triton.tools.tensor_descriptor import TensorDescriptor

import triton_san
from triton_san import settings
from triton_san.cli.reproducers import deliver
from triton_san.host import reproducers
from triton_san.launch import events
from triton_san.process import state
from triton_san.report.finding import Report
from triton_san.report.recorder import recorder


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    """Runs some code, and then its first finding's reproducer. Returns the script and both findings."""
    monkeypatch.setattr(recorder, "rewriters", list(recorder.rewriters))
    monkeypatch.setattr(events.launch_asked, "listeners", [])
    reproducers.install()

    def run(code):
        with triton_san.capture(suppress=True) as found:
            code()
        first = deliver(Report("", findings=found), Path(settings.current().run_directory), tmp_path).findings[0]
        assert first.reproducer, first.notes
        state.reset()
        with triton_san.capture(suppress=True) as again, contextlib.suppress(RuntimeError):  # a refused launch raises
            runpy.run_path(first.reproducer, run_name="__main__")
        return Path(first.reproducer), first, next(one for one in again if one.kind == first.kind)

    yield run
    events.withdraw(reproducers._save_unasked)


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_examples_reproducer_gives_its_finding_again(example, reproduce, monkeypatch):
    _, seconds, kind = TOOL.search(example.read_text()).groups()
    chosen = replace(settings.current(), timeout=seconds and float(seconds), enabled=[kind] if kind else [])
    monkeypatch.setattr(settings, "current", lambda: chosen)
    script, first, again = reproduce(lambda: runpy.run_path(str(example), run_name="__main__"))
    lines = [[site.stack[0].source.strip() for site in one.sites if site.program] for one in (first, again)]
    assert lines[0] == lines[1] and first.kernel == again.kernel
    text = script.read_text()
    assert f"{TOOL.search(example.read_text())[0]} {script.name}" in text and len(text.splitlines()) < 50
    assert set(re.findall(r"^(?:from|import) (\w+)", text, re.MULTILINE)) == {"torch", "triton"}


STEP = tl.constexpr(2)
Pair = collections.namedtuple("Pair", "left right")


@triton.jit
def shift(x):
    return x + STEP


def from_another_module(tmp_path):
    """A module whose helper and constant have the names of this one's."""
    (file := tmp_path / "elsewhere.py").write_text(
        "import triton, triton.language as lang\nSTEP = lang.constexpr(3)\n"
        "@triton.jit\ndef shift(x):\n    return lang.maximum(x, 0) + STEP\n"
    )
    module = types.ModuleType("elsewhere")
    exec(compile(file.read_text(), str(file), "exec"), vars(module))
    return module


@pytest.mark.only("asan")
def test_helpers_constants_tuples_and_descriptors_are_kept(reproduce, tmp_path_factory):
    elsewhere = from_another_module(tmp_path_factory.mktemp("library"))

    @triton.jit
    def gather(pair, tiles, out_ptr, PICK: tl.constexpr, TYPE: tl.constexpr, LIMIT: tl.constexpr):
        index = PICK(elsewhere.shift(tl.load(pair.left)))
        tl.store(out_ptr + index, tl.minimum(tl.sum(tiles.load([0, 0])) * pair.right, LIMIT).to(TYPE))

    def launch():
        tiles = TensorDescriptor.from_tensor(torch.ones(8, 16, device="cuda"), [8, 16])
        pair = Pair(torch.tensor([4], device="cuda"), 2.5)
        gather[(1,)](pair, tiles, torch.zeros(8, device="cuda"), shift, tl.float16, float("inf"), num_warps=2)

    script, first, again = reproduce(launch)
    assert first.message == again.message == "store runs 2 elements past the end of `out_ptr`"
    assert "elsewhere" not in script.read_text() and "num_warps=2" in script.read_text()


@triton.jit
def copy_rows(x_ptr, y_ptr, rows_ptr, WIDTH: tl.constexpr):
    at = tl.load(rows_ptr + tl.program_id(0)) * WIDTH + tl.arange(0, WIDTH)
    tl.store(y_ptr + at, tl.load(x_ptr + at))
    tl.store(rows_ptr + tl.program_id(0), 0)


@pytest.mark.only("asan")
def test_strides_aliasing_and_overwritten_indices_are_kept_and_large_floats_are_made(reproduce):
    def launch():
        whole, rows = torch.randn(1024, 128, device="cuda"), torch.arange(40, device="cuda") * 4 + 1
        copy_rows[(40,)](whole[:, :64], whole[2:].view(torch.int32), rows, WIDTH=64)

    script, first, again = reproduce(launch)
    assert first.kind == "outside-view" and (first.notes[:2], first.count) == (again.notes[:2], again.count)
    assert script.with_suffix(".bin").stat().st_size == 40 * 8 and script.read_text().count("torch.rand(") == 1


@pytest.mark.only("asan")
def test_a_table_of_pointers_and_a_half_written_tensor_are_kept(reproduce):
    @triton.jit
    def total(table_ptr, out_ptr):
        row_ptr = tl.load(table_ptr + 1).to(tl.pointer_type(tl.float32))
        tl.store(out_ptr, tl.sum(tl.exp(tl.load(row_ptr + tl.arange(0, 32)))))

    @triton.jit
    def double(x_ptr):
        tl.store(x_ptr + tl.arange(0, 64), 2 * tl.load(x_ptr + tl.arange(0, 64)))

    def through_a_table():
        rows = torch.arange(128.0, device="cuda").view(4, 32)
        total[(1,)](torch.tensor([row.data_ptr() for row in rows[2:]], device="cuda"), torch.zeros(1, device="cuda"))

    def half_written():
        x = torch.empty(64, device="cuda")
        x[:40] = 1
        double[(1,)](x)

    _, first, again = reproduce(through_a_table)
    assert first.sites[0].label == again.sites[0].label == "in lane 0, exp(96) is inf in float32"
    _, first, again = reproduce(half_written)
    assert first.kind == "uninitialized-value" and first.sites[1].lanes == again.sites[1].lanes == [[40, 63]]
