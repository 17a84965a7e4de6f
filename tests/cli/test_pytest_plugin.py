"""pytest under the triton-san command."""

import re
import subprocess
import sys

import pytest

PYTEST = ("-m", "pytest", "-rA", "--strict-markers", "-Werror", "-p", "no:cacheprovider", "suite.py")


def outcomes(output):
    return {
        name: word.lower()
        for word, name in re.findall(r"^(PASSED|FAILED|ERROR) suite.py::(?:Case::)?(\w+)", output, re.M)
    }


@pytest.mark.parametrize("options", [(), ("-n", "2")], ids=["alone", "xdist"])
def test_each_test_answers_for_its_own_findings(san, options):
    run = san("asan", "python", *PYTEST, *options)
    seen = outcomes(run.out)
    assert run.status == 1 and len(seen) == 15, run.out + run.err
    assert seen == {name: name.split("_")[1] for name in seen}
    for text in ("error[out-of-bounds]", "error[misaligned-access]", "expected division-by-zero", "unknown kind"):
        assert text in run.out
    tests = {finding["kind"]: sorted(finding["tests"]) for finding in run.report["findings"]}
    assert tests["out-of-bounds"] == ["suite.py::test_failed_by_an_error", "suite.py::test_failed_by_the_same_error"]
    assert tests["use-after-free"] == ["suite.py::test_failed_by_a_child"]
    assert "division-by-zero" not in tests and "integer-overflow" not in tests


def test_excused_findings_leave_the_run_clean(san):
    assert san("asan", "--halt", "python", *PYTEST, "-k", "passed").status == 0


def test_strict_fails_a_test_on_a_warning(san):
    run = san("asan", "--strict", "python", *PYTEST, "-k", "warning")
    assert outcomes(run.out) == {"test_passed_with_a_warning": "failed"}


def test_without_the_command_the_markers_do_nothing(folder):
    (folder / "pretend.py").write_text("def launch(*kinds): pass")
    done = subprocess.run([sys.executable, *PYTEST, "-k", "without or marker"], capture_output=True, text=True)
    assert list(outcomes(done.stdout).values()) == ["passed", "passed"]
