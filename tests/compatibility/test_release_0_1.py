"""What release 0.1.0 offered and wrote. The files here are its own, but for their paths: never regenerate them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from triton_san.cli.main import main
from triton_san.report import json_format, suppressions

HERE = Path(__file__).parent
REPORTS = [HERE / f"{tool}-format-1.json" for tool in ("asan", "tsan")]
KINDS = (
    "out-of-bounds,outside-view,use-after-free,misaligned-access,integer-overflow,division-by-zero,uninitialized-value,"
    "false-hint,assertion,data-race,same-value-race,lane-conflict,missing-barrier,deadlock,sanitizer-report"
)


def holds(new, old):
    """Fields may have been added."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items() if name != "version")
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_report_opens_whole(path):
    assert holds(json.loads(json_format.render(json_format.parse(path.read_bytes()))), json.loads(path.read_bytes()))


def test_merge_takes_its_options_and_gives_its_statuses(tmp_path):
    files = [text for name in ("json", "sarif", "log-file") for text in (f"--{name}", str(tmp_path / name))]
    assert main(["merge", *files, "--raw", "--strict", *map(str, REPORTS)]) == 1
    merged = json.loads((tmp_path / "json").read_bytes())
    assert (merged["tool"], merged["launches"], len(merged["findings"])) == ("asan+tsan", 3, 4)
    assert main(["merge", str(REPORTS[1])]) == 66
    assert main(["merge", "--error-exitcode", "9", str(REPORTS[0])]) == 9


def test_suppressions_mean_what_they_did():
    read = suppressions.read(HERE / "suppressions.txt")
    assert read == [["outside-view", "total"], ["*", "vendor/kernels.py"], ["data-race", "ops/norm.py:112"]]
    findings = json_format.parse(REPORTS[0].read_bytes()).findings
    assert {one.kind: suppressions.is_suppressed(one, read) for one in findings} == {
        "out-of-bounds": False,
        "outside-view": True,
    }


@pytest.mark.parametrize("tool", ["asan", "tsan"])
def test_every_option_name_and_marker_still_works(tool, tmp_path):
    options = [
        *("--json", "json", "--sarif", "sarif", "--log-file", "log", "--raw", "--strict", "--error-exitcode", "9"),
        *("--disable", KINDS.partition(",")[2], "--suppressions", HERE / "suppressions.txt", "--halt"),
        *("--kernel-name", "over*", "--kernel-name-exclude", "other", "--autotune", "first", "--threads", "1"),
        *("--seed", "3", "--arch", "sm_80", "--no-cuda", "--instrument-all", "--debug"),
    ]
    command = [
        sys.executable,
        "-m",
        "triton_san",
        tool,
        *options,
        "pytest",
        "-p",
        "no:cacheprovider",
        HERE / "suite.py",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "3 passed" in done.stdout, done.stdout + done.stderr
    report = json.loads((tmp_path / "json").read_bytes())
    assert (report["format"], report["findings"], report["suppressed"], report["unchecked"]) == (1, [], 1, [])
    assert json.loads((tmp_path / "sarif").read_bytes())["version"] == "2.1.0" and (tmp_path / "log").read_text()
