"""The text of each example's report, against its golden text in report/examples. UPDATE_GOLDEN=1 writes them again."""

import os
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from triton_san import settings
from triton_san.report import text

ROOT = Path(__file__).parents[2]
TOOL = re.compile(r"triton-san (asan|tsan)(?: --timeout (\S+))?(?: --enable (\S+))? python")
EXAMPLES = [
    pytest.param(path, id=path.stem, marks=pytest.mark.only(TOOL.search(path.read_text())[1]))
    for path in sorted(ROOT.glob("examples/*.py"))
    if path.stem != "wrong_result"  # it takes a second process; see tests/cli/test_wrong_results.py
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_report_matches_its_golden_text(example, found, monkeypatch):
    monkeypatch.chdir(ROOT)
    _, seconds, kind = TOOL.search(example.read_text()).groups()
    if seconds or kind:
        chosen = replace(settings.current(), timeout=seconds and float(seconds), enabled=[kind] if kind else [])
        monkeypatch.setattr(settings, "current", lambda: chosen)
    runpy.run_path(str(example), run_name="__main__")
    report = "\n".join(text.render_finding(replace(finding, tests=[])) for finding in found)
    report = re.sub(r"0x[0-9a-f]+", "0x…", report.replace(f"{ROOT}/", ""))
    golden = ROOT / "python/triton_san/report/examples" / f"{example.stem}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(report, encoding="utf-8")
    assert found and report == golden.read_text(encoding="utf-8")
