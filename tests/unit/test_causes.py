"""How findings are grouped by cause and ranked."""

from dataclasses import replace

from triton_san.diagnosis.facts import LaunchFacts
from triton_san.report import explored
from triton_san.report.causes import by_cause
from triton_san.report.finding import Finding, Frame, Invented, Site


def at(line, argument="x", access="read", column=5, source=""):
    return Site(access, argument, [0, 0, 0], [Frame("kernel", "ops.py", line, column, source=source)])


def finding(kind, *sites, distance=None, kernel="kernel"):
    invented = None if distance is None else Invented(f"n={distance}", "", "", distance)
    return Finding(kind, kernel, kind, list(sites), invented=invented)


def groups(*findings):
    return [[findings.index(one) for one in cause.findings] for cause in by_cause(findings)]


def test_a_near_warning_outranks_a_far_error_and_the_tests_own_input_outranks_both():
    far, near = finding("integer-overflow", at(1), distance=20), finding("nan-origin", at(2), distance=1)
    assert groups(far, near, finding("false-hint", at(3)), finding("assertion", at(4))) == [[3], [2], [1], [0]]


def test_an_access_is_listed_beneath_the_error_that_derails_it():
    division = finding("division-by-zero", at(3, access=None), at(5))
    assert groups(finding("out-of-bounds", at(5)), division, finding("out-of-bounds", at(6))) == [[1, 0], [2]]


def test_a_fault_at_the_tests_own_input_is_not_hidden_beneath_an_invented_one():
    wrap = finding("integer-overflow", at(3, access=None), at(5), distance=20)
    assert groups(wrap, finding("out-of-bounds", at(5))) == [[1], [0]]


def test_one_line_is_one_cause_whatever_the_argument_or_kernel():
    same = [finding("out-of-bounds", at(5, "q")), finding("out-of-bounds", at(5, "k"), kernel="other")]
    assert groups(*same, finding("outside-view", at(5))) == [[0, 1], [2]]


def test_races_on_one_write_are_one_cause():
    write, other = at(5, access="write"), at(9, access="write")
    races = [finding("data-race", *pair) for pair in ((at(4), write), (write, write), (at(4), other))]
    assert groups(*races) == [[0, 1], [2]]


def test_a_spoilt_result_follows_an_error_of_its_own_kernel_and_test():
    error, result = finding("out-of-bounds", at(5)), finding("unwritten-output", at(40))
    assert groups(result, error) == [[1, 0]]
    assert groups(replace(result, tests=["test_other"]), error) == [[1], [0]]


def test_a_fault_lists_every_access_that_it_reaches():
    first, second = (finding("integer-overflow", at(3, access=None), at(line)) for line in (5, 6))
    assert first.with_derailed([first, second, finding("integer-overflow", at(4), at(7))]).derails == [at(6)]


def test_many_constants_are_cut_to_those_that_matter():
    constants = {f"USE_FEATURE_{number}": "False" for number in range(40)} | {"SCALE": "2", "BLOCK": "64"}
    text = LaunchFacts(None, (1, 1, 1), [], constants).describe_constants([at(1, source="tl.arange(0, BLOCK)")])
    assert text.startswith("BLOCK=64, SCALE=2, USE_FEATURE_0=False") and text.endswith("and 37 more")


def test_no_input_is_both_tried_and_not_reached():
    first = {"function": "test", "tried": ["n=1"], "not_reached": ["n=1", "n=2", "n=3"]}
    entries = explored.SECTION.join([[first], [{"function": "test", "tried": ["n=2"]}]])
    assert entries[0]["not_reached"] == ["n=2", "n=3"]
    assert explored.SECTION.lines(entries)[0].endswith("not reached in the budget: n=3")
