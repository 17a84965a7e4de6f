"""What the terminal shows of many findings."""

SUITE = """
import pytest
from triton_san.report.finding import Finding, Frame, Invented, Site
from triton_san.report.recorder import recorder

@pytest.mark.parametrize("number", range(30))
def test_kernel(number):
    recorder.count_launch(f"kernel_{number}")
    kind, distance = ("nan-origin", 1) if number == 17 else ("integer-overflow", 20)
    site = Site("write", "out_ptr", [0, 0, 0], [Frame(f"kernel_{number}", __file__, number + 1, 5, 9, "    code")])
    invented = Invented(f"n={distance}", "", "", distance)
    notes = ["a note"] * 5
    recorder.submit(Finding(kind, f"kernel_{number}", f"fault {number}", [site], notes=notes, invented=invented))
"""


def test_thirty_findings_fit_in_150_lines_with_the_likeliest_first(san, folder):
    (folder / "test_many.py").write_text(SUITE)
    run = san("asan", "pytest", "-q", "-p", "no:cacheprovider", "test_many.py")
    assert len((run.out + run.err).splitlines()) < 150 and len(run.report["findings"]) == 30
    assert run.err.startswith("warning[nan-origin]: fault 17\n")
    assert all(f"fault {number}\n" in run.err or f"fault {number} (with n=20)" in run.err for number in range(30))
    (folder / "report.json").rename(folder / "many.json")
    assert san("merge", "--full", "many.json").err.count("= a note") == 150
