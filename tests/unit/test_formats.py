"""The journal, and the JSON and SARIF reports."""

import json
from urllib.parse import unquote

import pytest

from triton_san.report import journal, json_format, lcov, sarif, text
from triton_san.report.finding import Finding, Frame, Report, Site


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inside, outside = Frame("k", str(tmp_path / 'a b:"é.py'), 3, 5, 9, "    x()"), Frame("h", "/lib/h.py", 8)
    sites = [
        Site("write", "p", [1, 0, 0], [inside], [[0, 3]], "first"),
        Site("read", "p", [0, 0, 0], [outside, inside]),
    ]
    findings = [
        Finding("data-race", "k", "a race", sites, count=4, launched_at=outside, tests=["t.py::a[0](x)"]),
        Finding("sanitizer-report", "", "in host code", []),
    ]
    return Report("tsan", 2, ["k"], findings, 1, ["j did not compile"])


def test_json_survives_a_round_trip(report):
    assert json_format.parse(json_format.render(report).encode()) == report


@pytest.mark.parametrize(
    "old, new, cause",
    [('"format": 1', '"format": 2', "format 2"), ("data-race", "new-kind", "new-kind"), ("{", "", "not a triton-san")],
)
def test_json_that_cannot_be_merged_says_why(report, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        json_format.parse(json_format.render(report).replace(old, new).encode())


def test_sarif_places_both_sides(report):
    (run,) = json.loads(sarif.render(report))["runs"]
    race, other = run["results"]
    first, second = (race[name][0]["physicalLocation"] for name in ("locations", "relatedLocations"))
    assert run["tool"]["driver"]["rules"][race["ruleIndex"]]["id"] == race["ruleId"] == "data-race"
    assert first["artifactLocation"]["uri"].isascii() and not set(' :"') & set(first["artifactLocation"]["uri"])
    assert unquote(first["artifactLocation"]["uri"]) == 'a b:"é.py'
    assert first["region"] == {"startLine": 3, "startColumn": 5, "endColumn": 9}
    assert second == {"artifactLocation": {"uri": "file:///lib/h.py"}, "region": {"startLine": 8}}
    assert "](" not in race["message"]["text"] and other["locations"][0]["physicalLocation"]["region"]
    assert not run["invocations"][0]["executionSuccessful"]


def test_journal_that_was_cut_short_keeps_the_rest_and_says_so(report, tmp_path):
    writer = journal.Journal(str(tmp_path))
    writer.set_count(journal.LAUNCHES, 1)
    for slot, finding in enumerate(report.findings, 1):
        writer.add(slot=slot, suppressed=False, finding=finding.to_json())
    (path,) = tmp_path.glob("*.jsonl")
    path.write_bytes(path.read_bytes()[:-9])
    gathered = journal.gather(tmp_path, "tsan")
    assert gathered.findings == report.findings[:1] and "may be lost" in gathered.unchecked[0]


def test_users_text_cannot_steer_a_terminal_or_a_workflow():
    bad = "\x1b[2J\r\n::warning::x\x9b\u202e##[error]"
    frame = Frame(bad, f"/{bad}.py", 1, source=f"x = 1  # {bad}")
    site = Site(None, None, [], [frame, frame], label=bad)
    finding = Finding("assertion", bad, bad, [site], notes=[bad], help=bad, tests=[bad], runtime_report=bad)
    explored = [{"function": bad, "left_alone": bad}]
    shown = text.render(
        Report("asan", findings=[finding], unchecked=[bad], sections={"explored": explored}), text.Style(raw=True)
    )
    assert shown.replace("\n", "").isprintable() and "##[" not in shown and "\\x1b[2J" in shown
    assert not [line for line in shown.splitlines() if line.lstrip().startswith("::")]


def test_sarif_rules_are_described_and_the_category_is_left_to_the_upload():
    (run,) = json.loads(sarif.render(Report("asan")))["runs"]
    assert "automationDetails" not in run
    assert all(
        rule["fullDescription"]["text"] and rule["id"] in rule["help"]["text"]
        for rule in run["tool"]["driver"]["rules"]
    )


def test_each_branch_of_a_tracefile_has_a_line():
    function = {"file": "k.py", "line": 1, "name": "k", "lines": [2], "lines_run": [2], "masks": [[3, 5]]}
    assert "\nDA:3,1\n" in lcov.render(Report("asan", sections={"coverage": [function]}))
