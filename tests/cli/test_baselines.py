"""--write-baseline and --baseline, and the lists of entries and suppressions that no longer match."""

import json
import shutil
from pathlib import Path

import pytest

PROGRAM = """\
from marked import fault
def first():
    fault("out-of-bounds")
def second():
    fault("outside-view", "x_ptr")
first(), second()
"""
WRITE, USE = ("--write-baseline", "known.json"), ("--baseline", "known.json")


def entries():
    return json.loads(Path("known.json").read_text())["entries"]


@pytest.fixture
def program(san, folder):
    """A program with an error and a warning, which are in known.json."""
    (path := folder / "program.py").write_text(PROGRAM)
    run = san("asan", *WRITE, "--strict", "--halt", "python", path)
    assert (run.status, run.kinds) == (0, ["out-of-bounds", "outside-view"]) and "now accepts 2 findings" in run.err
    return path


def test_entries_survive_moved_lines_comments_and_another_checkout(san, folder, program):
    assert str(folder) not in Path("known.json").read_text()
    (other := folder / "another place").mkdir()
    shutil.copy("marked.py", other)
    (other / "program.py").write_text("\n\n" + PROGRAM.replace('")\n', '" )  # as before\n').replace("    ", "\t"))
    run = san("asan", *USE, "--strict", "--halt", "python", other / "program.py")
    assert (run.status, run.kinds) == (0, []) and "2 in the baseline" in run.summary and "pretended" not in run.err
    assert len(run.report["baseline"]["findings"]) == 2 and run.report["baseline"]["unmatched"] == []


def test_copy_of_an_old_fault_is_new_and_a_mended_one_is_listed(san, program):
    line = '    fault("out-of-bounds")\n'
    program.write_text(PROGRAM.replace(line, line * 2).replace('"outside-view", "x_ptr"', ""))
    run = san("asan", *USE, "python", program)
    assert (run.status, run.kinds) == (1, ["out-of-bounds"]) and "same code at another place" in run.err
    assert 'no longer matches: outside-view at `fault("outside-view", "x_ptr")` in program.py, second\n' in run.err


def test_each_tool_leaves_the_other_s_entries_and_people_s_reasons(san, folder, program):
    Path("known.json").write_text(Path("known.json").read_text().replace('"kernel"', '"reason": "why", "kernel"'))
    assert "no longer" not in san("tsan", *USE, "python", "pretend.py").err
    san("tsan", *WRITE, "python", "pretend.py", "data-race")
    program.write_text(PROGRAM.replace(", second()", ""))
    assert "(second did not run)" in san("asan", *USE, "python", program).err
    san("asan", *WRITE, "python", program)
    kept = {"data-race": None, "out-of-bounds": "why"}
    assert {one["kind"]: one.get("reason") for one in entries()} == kept | {"outside-view": "why"}
    program.write_text(PROGRAM.replace('"outside-view", "x_ptr"', ""))
    san("asan", *WRITE, "python", program)
    assert {one["kind"]: one.get("reason") for one in entries()} == kept
    assert not list(folder.glob(".triton-san*"))


def test_run_that_breaks_off_leaves_the_file(san, program):
    before = entries()
    for command in (["false"], ["no-such-command"], ["sh", "-c", "python pretend.py; kill -9 $$"]):
        run = san("asan", *WRITE, *command)
        assert run.status and "left as it was" in run.err and entries() == before


def test_shards_are_judged_together(san, program):
    for shard in ("first", "second"):
        program.write_text(PROGRAM.replace("first(), second()", f"{shard}()"))
        assert len(san("asan", *USE, "python", program).report["baseline"]["unmatched"]) == 1
        shutil.copy("report.json", shard)
    for options in ((), USE):
        run = san("merge", *options, "first", "second")
        assert run.status == 0 and "no longer" not in run.err and "2 in the baseline" in run.summary
    san("merge", *WRITE, "first")
    assert [one["kernel"] for one in entries()] == ["first", "second"]


def test_only_a_new_finding_fails_a_test(san, folder):
    suite = "from marked import fault\ndef test_old():\n    fault('out-of-bounds')\n"
    (folder / "test_it.py").write_text(suite)
    command = "python", "-m", "pytest", "-qx", "-p", "no:xdist", "test_it.py"
    assert san("asan", *WRITE, *command).status == 0
    (folder / "test_it.py").write_text(suite + "def test_new():\n    fault('out-of-bounds')\n")
    (folder / "pyproject.toml").write_text("[tool.triton-san]\nbaseline = 'known.json'")
    run = san("asan", *command)
    assert "1 failed, 1 passed" in run.out and [one["kernel"] for one in run.report["findings"]] == ["test_new"]


def test_fault_in_host_code_can_be_accepted(san):
    code = "from ctypes import *; c = CDLL(None); c.malloc.restype = c_void_p; memset(c.malloc(8), 0, 9)"
    assert san("asan", *WRITE, "python", "-c", code).kinds == ["sanitizer-report"]
    assert "/" not in entries()[0]["message"] and san("asan", *USE, "python", "-c", code).status == 0


@pytest.mark.parametrize(
    "content, cause",
    [
        (None, "No such file"),
        (" \n", "it is empty"),
        ('{"format": 1, "entries": [{"kind"', "damaged"),
        ('{"format": 1, "findings": []}', "missing required field `entries`"),
        ('{"format": 2}', "format 2"),
        ('{"format": 1, "entries": [{"kind": "deadlock", "kernel": 3, "sites": []}]}', "$.entries[0].kernel"),
        ('{"format": 1, "entries": [{"kind": "races", "kernel": "k", "sites": []}]}', "doesn't know: races"),
        ("{\n<<<<<<< HEAD\n", "merge conflict"),
        ("[" * 100_000, "damaged"),
    ],
    ids=lambda text: str(text)[-20:],
)
def test_damaged_file_stops_the_run(san, folder, content, cause):
    if content:
        (folder / "known.json").write_text(content)
    run = san("asan", *USE, "echo", "ran")
    assert (run.status, run.out) == (2, "") and "the baseline known.json" in run.err and cause in run.err
    if content:
        assert san("asan", *WRITE, "echo", "ran").status == 2 and (folder / "known.json").read_text() == content


def test_file_is_read_however_it_was_saved_and_is_not_overwritten(san, program):
    text = Path("known.json").read_text().replace('"format": 1', '"format": 1.0').replace("\n", "\r\n")
    Path("known.json").write_text(text, encoding="utf-16")
    assert san("asan", *USE, "--sarif", "known.json", "true").status == 2
    assert san("asan", *USE, "python", program).status == 0
    assert san("asan", "--write-baseline", "absent/known.json", "echo", "ran").out == ""


def test_unused_suppressions_are_listed(san, folder):
    (folder / "program.py").write_text(
        PROGRAM.replace('bounds")', 'bounds")  # triton-san: ignore[out-of-bounds, false-hint, data-race]')
    )
    (folder / "list").write_text("outside-view:second\noutside-view:third\ndata-race:fourth\n")
    run = san("asan", "--suppressions", "list", "--disable", "assertion", "python", "program.py")
    unmatched = ["outside-view:third", "ignore[false-hint] at program.py:3 in first"]
    assert (run.status, run.report["suppressions"]["unmatched"]) == (0, unmatched)
    assert "suppression no longer matches: outside-view:third\n" in run.err


def test_suppressions_file_may_be_large(san, folder):
    lines = [f"out-of-bounds:some/long/path/to/kernel_{number}_*" for number in range(20_000)]
    (folder / "list").write_text("\n".join([*lines, "out-of-bounds:fill"]))
    run = san("asan", "--suppressions", "list", "python", "pretend.py", "out-of-bounds", "outside-view")
    assert (run.status, run.kinds, run.report["suppressed"]) == (0, ["outside-view"], 1) and len(run.err) < 5000
