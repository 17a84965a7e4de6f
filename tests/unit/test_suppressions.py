"""Reading a suppressions file, and what its lines and comments match."""

import pytest

from triton_san.report import suppressions
from triton_san.report.finding import Finding, Frame, Site

TEXT = "# known, café\n\n  Data_Race : my_*  # for now\n\t*:lib/ops.py:12\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_file_is_read_however_it_was_saved(tmp_path, encoding, ending):
    (path := tmp_path / "known").write_bytes(TEXT.replace("\n", ending).encode(encoding))
    assert suppressions.read(path) == [["data-race", "my_*"], ["*", "lib/ops.py:12"]]


@pytest.mark.parametrize(
    "line, cause", [("race:k", "unknown kind 'race'"), ("data-race", "kind:pattern"), (":k", "kind")]
)
def test_wrong_line_is_named(tmp_path, line, cause):
    (path := tmp_path / "known").write_text(f"# first\n{line}\n")
    with pytest.raises(ValueError, match=f"known:2: .*{cause}"):
        suppressions.read(path)


def finding(source=""):
    stack = [Frame("helper", "/src/lib/ops.py", 12), Frame("my_kernel", "/src/[main].py", 30, source=source)]
    return Finding("data-race", "my_kernel", "", [Site("write", "p", [0, 0, 0], stack)])


@pytest.mark.parametrize("pattern", ["my_kernel", "MY_*", "helper", "ops.py", "lib/ops.py:12", "[main].py", "*"])
def test_patterns_that_match(pattern):
    assert suppressions.is_suppressed(finding(), [["data-race", pattern]])
    assert not suppressions.is_suppressed(finding(), [["deadlock", pattern]])


@pytest.mark.parametrize("pattern", ["kernel", "my", "ps.py", "ops.py:1", "ops.p."])
def test_patterns_that_do_not(pattern):
    assert not suppressions.is_suppressed(finding(), [["*", pattern]])


@pytest.mark.parametrize(
    "comment, applies",
    [
        ("triton-san: ignore[data-race]", True),
        ("noqa Triton-San:ignore[deadlock, Data_Race]", True),
        ("triton-san: ignore[deadlock]", False),
    ],
)
def test_comments(comment, applies):
    assert suppressions.is_suppressed(finding(f"helper(p)  # {comment}"), []) == applies
