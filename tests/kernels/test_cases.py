"""Runs the programs in tests/cases. A `# finding: KIND [ARGUMENT]` comment marks each faulty line."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from triton_san.report.kinds import KINDS

CASES = sorted(Path(__file__).parent.parent.glob("cases/*/*.py"))
MARKER = re.compile(r"# finding: ([a-z-]+)(?: (\w+))?\s*$")


def run(case, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [str(case), *arguments])
    runpy.run_path(str(case), run_name="__main__")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_correct_program_is_silent(case, found, monkeypatch):
    run(case, monkeypatch, "fixed")
    assert found == []


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, id=c.stem, marks=pytest.mark.only(c.parent.name)) for c in CASES if c.parent.name != "clean"],
)
def test_fault_is_found_on_its_line(case, found, monkeypatch):
    lines = enumerate(case.read_text().splitlines(), 1)
    marked = {number: match.groups() for number, line in lines if (match := MARKER.search(line))}
    run(case, monkeypatch)

    reported = set()
    for finding in found:
        two_sided = KINDS[finding.kind].two_sided
        assert not two_sided or len(finding.sites) == 2
        for site in finding.sites if two_sided else finding.sites[:1]:
            line = next(frame.line for frame in site.stack if frame.file == str(case))
            assert marked.get(line) in ((finding.kind, site.argument), (finding.kind, None)), finding.message
            reported.add(line)
        if finding.kind in ("data-race", "same-value-race"):
            assert finding.runtime_summary.startswith("SUMMARY: ThreadSanitizer: data race")
    required = {line for line, (kind, _) in marked.items() if not KINDS[kind].two_sided and kind != "deadlock"}
    assert reported and reported >= required
