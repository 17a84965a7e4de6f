"""What goes unchecked is said, and one fault is one finding."""

import io
import os
import runpy
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl

from triton_san import settings
from triton_san.host.dry import dry_run
from triton_san.report import baseline
from triton_san.report.recorder import SetAside, recorder

asan = pytest.mark.only("asan")


@pytest.fixture
def unchecked(monkeypatch):
    monkeypatch.setattr(recorder, "note_unchecked", (reasons := []).append)
    return reasons


@triton.jit(repr=lambda specialization: f"sized_{specialization.constants['BLOCK']}")
def fill(out_ptr, BLOCK: tl.constexpr):
    tl.store(
        out_ptr + tl.arange(0, BLOCK),  # wrapped, as by a formatter
        1.0,
    )


def test_repr_does_not_split_a_finding_and_a_wrapped_call_is_known_whole(found):
    for block in (16, 32):
        fill[(1,)](torch.zeros(10, device="cuda"), block)
    (finding,) = found
    assert (finding.kernel, finding.kernel_repr) == ("fill", "sized_16")
    entry = baseline.entry_for(finding)
    for code, matches in [
        ("tl.store(out_ptr+tl.arange(0, BLOCK), 1.0)", True),
        ("tl.store(", True),
        ("tl.store(out_ptr, 1.0)", False),
    ]:
        place = baseline.ListedSite(entry.sites[0].file, "fill", code, "out_ptr")
        assert bool(baseline.Ledger([baseline.Entry(entry.kind, "sized_64", (place,))]).entries_of(finding)) == matches


@pytest.mark.parametrize(("name", "block"), [("fill", 64), ("sized_128", 128)])
def test_kernel_is_chosen_by_either_name(name, block, found, monkeypatch):
    chosen = replace(settings.current(), kernel_names=[name])
    monkeypatch.setattr(settings, "current", lambda: chosen)
    triton.jit(fill.fn, repr=fill._repr)[(1,)](torch.zeros(10, device="cuda"), block)
    assert [finding.kind for finding in found] == ["out-of-bounds"]


def test_finding_that_is_set_aside_is_counted(found, monkeypatch):
    monkeypatch.setattr(recorder, "rewriters", [lambda finding: SetAside("it is a habit")])
    monkeypatch.setattr(recorder, "add_fact", (facts := {}).__setitem__)
    fill[(1,)](torch.zeros(10, device="cuda"), 16)
    assert not found and facts["set_aside"] == [{"kind": "out-of-bounds", "kernel": "fill", "reason": "it is a habit"}]


@asan
def test_sources_past_the_taint_bits_are_said(unchecked, found, tmp_path):
    loads = "".join(f"    total += tl.load(x_ptr + i + {n}, mask=i < n)\n" for n in range(66))
    (path := tmp_path / "many.py").write_text(
        "import triton\nimport triton.language as tl\n"
        "@triton.jit\ndef many(x_ptr, out_ptr, n):\n    i = tl.arange(0, 4)\n"
        f"    total = i * 0.0\n{loads}    tl.store(out_ptr + i, total)\n"
    )
    runpy.run_path(str(path))["many"][(1,)](torch.ones(80, device="cuda"), torch.ones(4, device="cuda"), 4)
    assert len(unchecked) == 1 and "`many` has 66 operations" in unchecked[0]


DECISIONS = {
    "int": lambda x: int(x.sum()),
    "item": lambda x: (x > 0).sum().item(),
    "if": lambda x: 1 if x.any() else 2,
    "compared float": lambda x: x.max().item() * 2 > 1,
    "tolist": lambda x: x[:2, 0].tolist(),
    "mask": lambda x: len(x[x[:, 0] > 0]),
}


@asan
@pytest.mark.parametrize("name", DECISIONS)
def test_decision_on_hollow_data_is_said(name, unchecked):
    with dry_run():
        DECISIONS[name](torch.randn(4096, 1024, device="cuda"))
    assert unchecked and all("test_nothing_unsaid.py" in reason for reason in unchecked)


@asan
def test_hollow_data_that_is_only_shown_decides_nothing(unchecked):
    with dry_run():
        loss = torch.randn(4096, 1024, device="cuda").sum()
        total = f"{round(loss.item() / 2 + 1, 3):.2f}"
        assert torch.isfinite(loss) and total
        print(int(loss), torch.arange(4).sum().item())
    assert unchecked == []


@asan
def test_dry_block_changes_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "add_fact", (facts := {}).__setitem__)
    (path := tmp_path / "model.pt").write_text("real")
    with dry_run():
        torch.save(torch.ones(4096, 1024, device="cuda"), path)
        assert os.path.getsize(path) > 1 << 24
    assert path.read_text() == "real" and facts["unsaved"] == [{"file": str(path), "change": "changed"}]
    path.write_text("later")
    assert path.read_text() == "later"


@pytest.mark.only("tsan")
@pytest.mark.parametrize("waits", [False, True])
def test_saving_reads_the_tensor(waits, found):
    out, side = torch.zeros(16, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        fill[(1,)](out, 16)
    if waits:
        side.synchronize()
    torch.save({"out": out}, io.BytesIO())
    torch.cuda.synchronize()
    assert [finding.kind for finding in found] == ["stream-race"] * (not waits)


@pytest.mark.parametrize("convert", [torch.as_tensor, torch.asarray])
def test_conversions_follow_the_default_device(convert):
    torch.set_default_device("cuda")
    try:
        made = convert([1, 2])
        assert made.is_cuda and convert(made).data_ptr() == made.data_ptr() and convert([1], device="cpu").is_cpu
    finally:
        torch.set_default_device(None)


@asan
def test_graph_break_under_fullgraph_raises():
    def broken(x):
        torch._dynamo.graph_break()
        return x + 1

    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(broken, fullgraph=True)(torch.ones(4, device="cuda"))
