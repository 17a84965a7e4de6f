"""The index of checks, and what follows from it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from triton_san.cli.main import main
from triton_san.report.kinds import KINDS

FINDINGS = (Path(__file__).parents[2] / "docs/findings.md").read_text(encoding="utf-8")


def test_kinds_load_without_the_heavy_libraries():
    code = "import sys, triton_san.checks; sys.exit(bool({'torch', 'triton', 'llvmlite'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))
def test_manual_and_help_agree_with_each_kind(kind, capsys):
    row = re.search(rf"^\| \[`{kind.name}`\]\(#{kind.name}\) \| ([^|]*) \| ([^|]*) \|", FINDINGS, re.MULTILINE)
    assert row[1].startswith(kind.severity) and re.findall("[at]san", row[2]) == [*kind.sought_by, *kind.also_seen_by]
    assert f"\n## {kind.name}\n" in FINDINGS
    for tool in ("asan", "tsan"):
        with pytest.raises(SystemExit):
            main([tool, "--help"])
        assert (f"\n  {kind.name} " in capsys.readouterr().out) == (tool in kind.tools)
