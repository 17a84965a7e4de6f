"""What commit 2b1540a offered and wrote. The JSON in project/ is its own, but for paths: never regenerate it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_release_0_1 import holds

from triton_san.cli.main import main
from triton_san.report import json_format


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "project", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run(tool, *arguments):
    command = [sys.executable, "-m", "triton_san", tool, "--json", "out.json", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    return done, json.loads(Path("out.json").read_bytes())


@pytest.mark.parametrize("name", ["faults.json", "accepted.json", "explored.json"])
def test_report_opens_whole(name):
    data = Path(name).read_bytes()
    assert holds(json.loads(json_format.render(json_format.parse(data))), json.loads(data))


def test_baseline_accepts_the_reports_that_it_was_written_with():
    assert main(["merge", "faults.json", "accepted.json"]) == 0
    assert main(["merge", "--no-baseline", "--coverage", "lcov.info", "faults.json", "explored.json"]) == 1


def test_settings_and_baseline_still_accept_the_program_and_no_reason_is_lost():
    entries = json.loads(Path("baseline.json").read_bytes())["entries"]
    done, report = run("asan", "python", "faults.py")
    assert (done.returncode, report["findings"], report["baseline"]["unmatched"]) == (0, [], []), done.stderr
    assert sorted(one["kind"] for one in report["baseline"]["findings"]) == [
        "host-pointer",
        "integer-overflow",
        "out-of-bounds",
    ]
    run("asan", "--write-baseline", "baseline.json", "python", "faults.py")
    assert json.loads(Path("baseline.json").read_bytes())["entries"] == entries and len(entries) == 5


@pytest.mark.parametrize(
    "options", ["--explore --explore-budget 60 --config pyproject.toml", "--input width=65 --no-config --dry-run"]
)
def test_exploring_options_and_names(options):
    done, report = run("asan", *options.split(), "python", "-m", "pytest", "exploring.py")
    assert "1 failed, 1 passed" in done.stdout, done.stdout + done.stderr
    assert report["findings"][0]["invented"]["input"] == "width=65"
    old, new = json.loads(Path("explored.json").read_bytes())["explored"], report["explored"]
    assert all(before.keys() <= after.keys() for before, after in zip(old, new, strict=True))


def test_other_options_and_commands(capsys):
    options = "--no-strict --cuda --eager --fit sm_80,sm_90 --devices 1 --timeout 60 --coverage lcov.info"
    done, report = run("all", *options.split(), "--enable", "order-dependent-atomic", "python", "faults.py")
    assert (done.returncode, report["tool"]) == (0, "asan+tsan") and "SF:faults.py" in Path("lcov.info").read_text(), (
        done.stderr
    )
    assert main(["explain", "stream-race"]) == main(["explain"]) == main(["jupyter", "--prefix", "env"]) == 0
    assert "error[stream-race]" in capsys.readouterr().out
