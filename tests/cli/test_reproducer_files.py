"""`--reproducers` from the command line. tests/kernels/test_reproducers.py has what the scripts hold."""

import shlex
from pathlib import Path

from triton_san.cli.reproducers import deliver
from triton_san.report.finding import Finding, Report

TEST = """
import pytest, torch, triton, triton.language as tl

@triton.jit
def fill(out_ptr):
    tl.store(out_ptr + tl.program_id(0) * 64 + tl.arange(0, 64), 1.0)

def filled(n):
    fill[(triton.cdiv(n, 64),)](torch.zeros(n, device="cuda"))

@pytest.mark.parametrize("n", [64])
def test_fill(n):
    filled(n)
"""


def test_an_invented_inputs_reproducer_runs_by_the_command_at_its_top(san, folder):
    (folder / "test_fill.py").write_text(TEST)
    run = san("asan", "--reproducers", "out/new", "--input", "n=65", "pytest", "-p", "no:cacheprovider", "test_fill.py")
    (finding,) = run.report["findings"]
    script = Path(finding["reproducer"])
    assert f"reproducer: {script}\n" in run.err and list(Path("out/new").iterdir()) == [script]
    _, _, *arguments = shlex.split(script.read_text().splitlines()[1])
    assert san(*arguments, cwd=script.parent).report["findings"][0]["message"] == finding["message"]


def test_a_file_is_refused_as_the_folder(san, folder):
    before = (folder / "pretend.py").read_text()
    run = san("asan", "--reproducers", "pretend.py", "true", report=False)
    assert run.status == 2 and "it is a file" in run.err and (folder / "pretend.py").read_text() == before


def test_an_edited_reproducer_and_a_link_are_left_alone(tmp_path):
    (tmp_path / "reproducers").mkdir()
    (tmp_path / "reproducers/a.py").write_text("script")
    (out := tmp_path / "out").mkdir()

    def hand_over():
        report = Report("asan", findings=[Finding("assertion", "kernel", "", [], reproducer="a.py")])
        return Path(deliver(report, tmp_path, out).findings[0].reproducer).name

    assert [hand_over(), hand_over()] == ["a.py", "a.py"]
    (out / "a.py").write_text("edited")
    (out / "a-2.py").symlink_to(tmp_path / "absent")
    assert hand_over() == "a-3.py" and (out / "a.py").read_text() == "edited" and not (tmp_path / "absent").exists()
