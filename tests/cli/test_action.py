"""The steps of the GitHub Action, in the environment that a runner gives them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/action.sh"


@pytest.fixture
def step(folder):
    def run(name, **inputs):
        (outputs := folder / "outputs").write_text("")
        env = {f"TRITON_SAN_{key.upper()}": value for key, value in inputs.items()}
        env |= {"GITHUB_OUTPUT": str(outputs), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        done = subprocess.run([SCRIPT, name], env=os.environ | env, capture_output=True, text=True)
        return done, dict(line.split("=", 1) for line in outputs.read_text().splitlines())

    return run


def test_findings_fail_the_step_and_leave_sarif(step, folder):
    command = "echo first\npython pretend.py assertion false-hint"
    options = "--disable false-hint\n--json 'a $(b).json'"
    done, outputs = step("check", command=command, tool="all", options=options, sarif="my report.sarif")
    assert (done.returncode, outputs) == (1, {"status": "1", "has-sarif": "true"})
    assert len(json.loads((folder / "my report.sarif").read_text())["runs"][0]["results"]) == 1
    assert json.loads((folder / "a $(b).json").read_text())["tool"] == "asan+tsan"


def test_clean_run_passes_and_bad_inputs_upload_nothing(step):
    assert step("check", command="python pretend.py", tool="tsan", options="", sarif="one")[0].returncode == 0
    assert step("check", command="true", tool="msan", options="", sarif="two")[1] == {"status": "2"}
    assert "open quote" in step("check", command="true", tool="asan", options="'", sarif="two")[0].stderr


def test_cache_key_is_repeatable(step):
    first, second = (step("describe")[1]["key"] for _ in range(2))
    assert first == second and len(first) > 64


def test_empty_command_fails(step):
    done, outputs = step("check", command=" \n", tool="asan", options="", sarif="one")
    assert (done.returncode, outputs) == (2, {}) and "`command` is empty" in done.stderr


def test_what_the_command_prints_is_no_workflow_command(step):
    lines = step("check", command="echo ::warning::hi", tool="asan", options="", sarif="one")[0].stdout.split()
    assert lines == [lines[0], "::warning::hi", f"::{lines[0].removeprefix('::stop-commands::')}::"]
