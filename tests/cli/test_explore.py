"""--explore and --input, from the command line to the report. tests/unit/test_explore_search.py has the search."""

import re
import shlex

import pytest

PYTEST = ("python", "-m", "pytest", "-rA", "-Werror", "-p", "no:cacheprovider", "explorable.py")
PATIENT = ("--explore", "--explore-budget", "3000")  # so that every search ends by itself, on any machine
PROJECT = """
[tool.triton-san.explore.tests."test_limited_*"]
contiguous = true
limits = { n = { multiple = 64, max = 128 }, "@random" = "fixed" }
"""
SCRIPT_PROJECT = """
[tool.triton-san.explore]
contiguous = true
limits = { LENGTH = { min = 64, max = 65 }, "@context" = "fixed" }
"""


def by_function(entries, key):
    return {re.search(r"::test_(\w+)", key(entry))[1]: entry for entry in entries}


def test_exploring_finds_what_the_tests_hide_and_nothing_else(san, folder):
    (folder / "pyproject.toml").write_text(PROJECT)
    run = san("asan", "--full", *PATIENT, *PYTEST, "-k", "not racy")
    assert run.status == 1, run.out + run.err
    assert run.report["unchecked"] == [
        "other sizes for the tests that have no size which --explore can vary",
        "some invented inputs of explorable.py::test_we_fail, as its block below says",
    ], run.err
    found = {
        (test.partition("::test_")[2].partition("[")[0], finding["kind"]): finding["invented"]
        for finding in run.report["findings"]
        for test in finding["tests"]
    }
    assert {key: invented["input"] for key, invented in found.items()} == {
        ("faulty_size_from_a_fixture", "out-of-bounds"): "shape[1]=65",
        ("faulty_input", "outside-view"): "@input2=sliced",
        ("faulty_gradient_past_an_assert", "outside-view"): "@input2=sliced",  # one line, reported once
        ("faulty_before_its_reference_fails", "out-of-bounds"): "n=65",
        ("faulty_scale", "nan-origin"): "scale=128.0",
        ("faulty_config", "out-of-bounds"): "n=80",
        ("faulty_grids", "launch-limit"): "n=65536,@dry",
        ("faulty_wrap_behind_a_slow_reference", "integer-overflow"): f"rows={2**21 + 8},@dry",
    }, run.err
    failed = set(re.findall(r"^FAILED explorable.py::test_(\w+)", run.out, re.M))
    assert failed == {test for test, kind in found if kind not in ("outside-view", "nan-origin")}
    assert run.kinds.count("launch-limit") == 2, "the first refused launch must not hide the second"
    assert "with an invented input: `second` at explorable.py:" in run.err

    explored = by_function(run.report["explored"], lambda entry: entry["function"])
    assert explored["faulty_size_from_a_fixture"]["not_varied"] == ["shape[0]", "seed", "tolerance"]
    assert explored["own_launch"]["left_alone"] == "it launches its kernels itself"
    assert explored["nothing_is_left_behind"]["left_alone"] == "it launched no kernel"
    assert "n=128" in explored["limited_by_the_project"]["tried"]
    reasons = {
        (test, case["input"]): case["reason"]
        for test, entry in explored.items()
        for case in entry.get("refused", []) + entry.get("stopped", [])
    }
    assert reasons["refusals", "n=63"] == "Skipped: too short"
    assert reasons["refusals", "n=65"].startswith("RuntimeError: shape")
    assert reasons["crashes", "n=63"] == "it crashed (Segmentation fault)"
    assert reasons["crashes", "n=65"] == "it exited with status 3" and "n=66" in explored["crashes"]["tried"]
    assert re.search(r"explored explorable.py::test_refusals: 1 parameter set, \d+ s\n.*\n  refused 3: n=65", run.err)
    assert reasons["hangs", "n=65"] == "it took too long"
    assert reasons["we_fail", "n=65"].startswith("triton-san raised NotImplementedError")
    assert not explored["we_fail"]["refused"] and not explored["without_a_size"]["has_sizes"]

    program, *arguments = shlex.split(found["faulty_wrap_behind_a_slow_reference", "integer-overflow"]["command"])
    again = san(*arguments)
    assert program == "triton-san" and "--explore" not in arguments
    assert (again.status, set(again.kinds)) == (1, {"integer-overflow"})


def test_exploring_under_tsan_and_xdist(san):
    run = san("tsan", "--strict", *PATIENT, *PYTEST, "-n", "1", "-k", "racy")
    (finding,) = run.report["findings"]
    assert (finding["kind"], finding["invented"]["input"]) == ("same-value-race", "n=2")
    assert "FAILED explorable.py::test_racy" in run.out and " -n " not in finding["invented"]["command"]


def test_sizes_are_found_wherever_they_are_written(san):
    run = san("asan", *PATIENT, *PYTEST[:-1], "styles.py")
    tried = {
        name: entry.get("tried") for name, entry in by_function(run.report["explored"], lambda e: e["test"]).items()
    }
    subjects = dict.fromkeys(["local", "default", "dataclass", "expanded", "set_up"], "n")
    subjects |= {"literal": "literal[64]", "loop": "shape[0]", "constant": "WIDTH", "dataclass_parameter": "config[n]"}
    assert tried == {name: [f"{subject}=65", "@dry"] for name, subject in subjects.items()}, run.err
    assert run.out.count("\nFAILED ") == len(subjects) and set(run.kinds) == {"out-of-bounds"}


def test_each_family_finds_its_fault(san):
    run = san("asan", "--full", *PATIENT, *PYTEST[:-1], "families.py")
    found = {
        re.search(r"::test_(\w+)", test)[1]: (finding["kind"], finding["invented"]["input"])
        for finding in run.report["findings"]
        for test in finding["tests"]
    }
    assert found == {
        "keyword": ("out-of-bounds", "@keyword[shift]=True"),
        "type": ("crash", "@dtype=float16"),
        "one": ("crash", "n=1"),
        "flags": ("crash", "residual=True"),
        "axis": ("crash", "@axis=negative"),
        "empty": ("crash", "rows=0"),
        "table": ("out-of-bounds", "@table=sparse"),
        "values": ("nan-origin", "@values=constants"),
        "wrong_at_a_limit": ("wrong-result", "@values=constants"),
        "wrong_at_an_index": ("wrong-result", "@table=sparse"),
        "gradient": ("crash", "@gradient=random"),
        "second_call": ("out-of-bounds", "@context=again,n=32"),
        "overflow": ("float-overflow", "@random=16.0"),
        "narrow_sum": ("lost-precision", "@dtype=float16"),
        "second_launch": ("unwritten-output", f"n={17 * 4096}"),
    }, run.err
    assert not run.report["unchecked"][1:] and "tl.sqrt(tl.abs(x))" in run.err


def test_a_script_is_explored_and_its_finding_is_remembered(san, folder):
    (folder / "pyproject.toml").write_text(SCRIPT_PROJECT)
    first = san("asan", *PATIENT, "python", "plain_script.py", "length.txt")
    (command,) = {finding["invented"]["command"] for finding in first.report["findings"]}
    assert command.endswith("--input LENGTH=65 python plain_script.py length.txt")
    assert (first.status, (folder / "length.txt").read_text()) == (1, "64")
    hurried = san("asan", "--explore", "--explore-budget", "0.01", "python", "plain_script.py", "length.txt")
    assert (
        hurried.report["explored"][0]["tried"] == ["LENGTH=65"]
        and hurried.kinds == first.kinds == ["out-of-bounds"] * 2
    )


def test_a_command_with_no_pytest_test_says_so(san):
    run = san("asan", "--explore", "--strict", "python", "-c", "import pretend; pretend.launch()")
    assert run.status == 1 and "the command ran no pytest test" in run.err


@pytest.mark.parametrize(
    ("table", "options", "complaint"),
    [
        ("limits = { n = { most = 3 } }", (), "unknown field `most`"),
        ("", ("--input", "n=many"), "n needs a finite number"),
        ("", ("--explore-budget", "0"), "a number of seconds above 0"),
    ],
)
def test_wrong_settings_are_refused_before_the_run(san, folder, table, options, complaint):
    (folder / "pyproject.toml").write_text(f"[tool.triton-san.explore]\n{table}\n")
    run = san("asan", "--explore", *options, "python", "pretend.py", report=False)
    assert run.status == 2 and complaint in run.err and not run.out


def test_a_test_whose_twins_outgrow_their_memory_is_still_explored(san, folder):
    (folder / "conftest.py").write_text(
        "from triton_san.explore.runners import exploration\nexploration.MOST_MEMORY = -(1 << 40)\n"
    )
    run = san("asan", *PATIENT, *PYTEST, "-k", "faulty_size_from_a_fixture")
    (gap,) = run.report["unchecked"]
    assert "as written: in float64 it took over" in gap and set(run.kinds) == {"out-of-bounds"}
