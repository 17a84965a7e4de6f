"""The report's coverage, --coverage, and their merging."""

import json
import re


def missed(tracefile):
    return {int(line) for line in re.findall(r"^DA:(\d+),0$", tracefile.read_text(), re.MULTILINE)}


def test_two_runs_and_their_merge(san, folder):
    lines = (folder / "covered.py").read_text().splitlines()
    marked = {number for number, line in enumerate(lines, 1) if line.endswith("# missed")}

    first = san("asan", "--coverage", "first.info", "python", "covered.py")
    (folder / "report.json").rename("first.json")
    assert first.err.splitlines()[-3:-1] == [
        "never launched: covered.py:43 in forgotten",
        "coverage: ran 1 of 2 kernels, 9 of 15 lines, 2 of 3 autotune configs; 2 of 2 masks never false",
    ]
    assert missed(folder / "first.info") == marked
    records = set((folder / "first.info").read_text().splitlines())
    assert {"SF:covered.py", "FNDA:0,forgotten", "FNDA:1,larger", "BRDA:31,9,1,0", "LF:15", "LH:9"} <= records

    san("tsan", "--kernel-name-exclude", "forgotten", "python", "covered.py", "other")
    (folder / "report.json").rename("second.json")
    assert san("merge", "second.json").err.startswith("coverage: ran 1 of 1 kernel,")
    both = san("merge", "--coverage", "both.info", "first.json", "second.json")
    assert "1 of 2 kernels, 14 of 15 lines, 2 of 3 autotune configs; 1 of 2 masks" in both.err
    assert missed(folder / "both.info") == {max(marked)}


def test_script_that_is_also_imported_counts_once(san, folder):
    (folder / "twice.py").write_text((folder / "covered.py").read_text() + "import twice\n")
    assert "coverage: ran 1 of 2 kernels, 9 of 15 lines" in san("asan", "python", "./twice.py").err


def test_malformed_coverage_is_refused(san, folder):
    report = {"format": 1, "tool": "asan", "launches": 0, "findings": [], "coverage": [{"file": 3}]}
    (folder / "bad.json").write_text(json.dumps(report))
    run = san("merge", "bad.json", report=False)
    assert run.status == 2 and "coverage is malformed" in run.err


def test_run_with_no_kernel_writes_an_empty_tracefile(san, folder):
    run = san("asan", "--coverage", "out.info", "true")
    assert (folder / "out.info").read_text() == "" and "coverage" not in run.err
